"""Checks stated errors against the ground truth on fresh simulated benches.

    python -m benchmarks.uncertainty [--benches N] [--backend NAME] [--scenes DIRECTORY]

Each bench is calibrated from its frames and gets a default white reference. Lamps alternate. The
scenes are the colour chart, a chart with repeated materials, and one cube file from `--scenes` (or
a generated scene if there is none). The exit status is 1 if a figure misses its limit.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from pathlib import Path

import numpy as np

from benchmarks.bench_truth import find_chart_patches
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.acquisition.series import Observer
from instrument.core.cube import Cube
from instrument.core.spectrum import compare_regions
from instrument.core.target_error import ErrorTarget
from instrument.errors import InstrumentError
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.workflows.capture import acquire_unsaved
from instrument.workflows.capture_options import CaptureOptions
from instrument.workflows.cubes import Method
from instrument.workflows.progressive import TargetErrorRule
from instrument.workflows.simulated_bench import SelfCalibratedBench
from recon.training.spectral_augmentation import GRID_NM
from recon.uncertainty.error_model import COVERAGE_FACTOR
from recon.uncertainty.scenes import draw_object_scene

FIRST_SEED = 52_000
SHOT_COUNTS = 1, 2, 8, 24
REGION_COUNT, TARGET_REGION_COUNT, MATERIAL_COUNT = 40, 3, 8
COVERAGE_LIMITS, MAX_RMS_RATIO = (0.9, 0.98), 1.5
MAX_FALSE_DIFFERENCE_RATE, MIN_TARGET_RATE = 0.07, 0.9

Box = tuple[slice, slice]


@dataclass
class Results:
    """Lists that grow with each bench."""

    intervals: dict = field(default_factory=lambda: defaultdict(list))
    """(shots, scene kind, lamp) to arrays (2, bands) of a region's error and its `std_error`."""
    differences: dict = field(default_factory=lambda: defaultdict(list))
    """(shots, whether the material is the same) to `is_different`."""
    targets: dict = field(default_factory=lambda: defaultdict(list))
    """Scene kind to (shots, reported as met, truly met)."""
    refusal_count: int = 0


def create_repeated_chart() -> scenes.Scene:
    """Return the chart with patch n in the material of patch 3 * (n % MATERIAL_COUNT)."""
    chart, labels = scenes.create_chart(), scenes.get_chart_labels()
    weights = np.array([chart.images[labels == label][0] for label in (*range(25), -1)])
    return replace(chart, images=weights[np.where(labels < 0, -1, labels % MATERIAL_COUNT * 3)])


def draw_boxes(rng: np.random.Generator, shape: tuple[int, ...], count: int) -> Iterator[Box]:
    for size in rng.integers(5, 41, count):
        top, left = rng.integers(np.array(shape[:2]) - size + 1)
        yield np.s_[top : top + size, left : left + size]


def compute_region_error(cube: Cube, truth: np.ndarray, box: Box) -> np.ndarray:
    """Return the error (bands,) of the mean over the valid voxels; NaN for a band without any."""
    return np.ma.masked_invalid(cube.values[box] - truth[box]).mean((0, 1)).filled(np.nan)


class BenchTrial:
    """One calibrated bench with its white."""

    def __init__(self, seed: int, method: Method, results: Results) -> None:
        self.lamp, self.method, self.results = ("halogen", "led")[seed % 2], method, results
        self.bench = SelfCalibratedBench(Bench.from_preset("crooked", seed, lamp=self.lamp))
        self.white, self.rng = self.bench.acquire_white(method), np.random.default_rng(seed)
        patches = find_chart_patches(self.bench.bench, self.bench.calibration)
        self.patches = [tuple(slice(axis.min(), axis.max() + 1) for axis in p) for p in patches]

    def reconstruct_cube(self, measurement) -> Cube:
        return self.method.cube(replace(measurement, white=self.white), self.bench.calibration)

    def score_scene(self, kind: str, scene: scenes.Scene, truth: np.ndarray, shots: int) -> None:
        cube = self.reconstruct_cube(self.bench.acquire_measurement(scene, ShotPlan(shots), None))
        if kind == "repeated":
            self.score_differences(cube, truth, shots)
            return
        boxes = list(draw_boxes(self.rng, truth.shape, REGION_COUNT))
        groups = {kind: boxes} | ({"patch interiors": self.patches} if kind == "chart" else {})
        for name, group in groups.items():
            self.results.intervals[shots, name, self.lamp] += [
                (compute_region_error(cube, truth, box), cube.compute_spectrum(box).std_error)
                for box in group
            ]

    def score_differences(self, cube: Cube, truth: np.ndarray, shots: int) -> None:
        patches = [box for box in self.patches if np.isfinite(cube.values[box]).any()]
        for first, second in combinations(patches, 2):
            is_same = np.allclose(truth[first].mean((0, 1)), truth[second].mean((0, 1)), atol=1e-3)
            if is_same or self.rng.random() < 0.05:
                is_different = compare_regions(cube, first, second).is_different
                self.results.differences[shots, is_same].append(is_different)

    def score_target(
        self, kind: str, scene: scenes.Scene, truth: np.ndarray, target_error: float
    ) -> None:
        boxes = list(draw_boxes(self.rng, truth.shape, TARGET_REGION_COUNT))
        target, plan = ErrorTarget(target_error, boxes), CaptureOptions(target_error=target_error)
        rule = TargetErrorRule(target, self.reconstruct_cube, lambda cube, status: None)
        self.bench.bench.scene = scene
        acquirer = Acquirer(self.bench.rig, self.bench.calibration, plan.to_shot_plan())
        shot_count, cube = len(acquire_unsaved(acquirer, Observer(), rule).shots), rule.final_cube
        errors = [np.sqrt(np.nanmean(compute_region_error(cube, truth, b) ** 2)) for b in boxes]
        is_met = target.evaluate(cube, shot_count).is_met
        self.results.targets[kind].append((shot_count, is_met, max(errors) <= target_error))


def run_bench(trial: BenchTrial, cube_scene: scenes.Scene, options: argparse.Namespace) -> None:
    named_scenes = {
        "chart": scenes.create_chart(),
        "cube file": cube_scene,
        "repeated": create_repeated_chart(),
        "plain": scenes.create_tile(0.5),
    }
    truths = {kind: trial.bench.compute_truth(scene) for kind, scene in named_scenes.items()}
    tasks = [
        (trial.score_scene, kind, shots)
        for shots in options.shots
        for kind in ("chart", "cube file", "repeated")
    ]
    if options.target:
        tasks += [(trial.score_target, k, options.target) for k in ("plain", "cube file", "chart")]
    for score, kind, argument in tasks:
        try:
            score(kind, named_scenes[kind], truths[kind], argument)
        except InstrumentError as error:
            trial.results.refusal_count += 1
            print(f"Refused: {kind}, {argument}: {error}", file=sys.stderr)


def print_intervals(results: Results) -> bool:
    print("| Shots | Regions | Coverage | RMS error | RMS std_error / RMS error | |")
    print("|---|---|---|---|---|---|")
    verdicts = []
    for shots in sorted({key[0] for key in results.intervals}):
        for subset in ("all", "chart", "cube file", "patch interiors", "halogen", "led"):
            rows = [
                row
                for key, group in results.intervals.items()
                if key[0] == shots and subset in ("all", *key)
                for row in group
            ]
            if not rows:
                continue
            pairs = np.concatenate(rows, axis=1)
            errors, std_errors = pairs[:, np.isfinite(pairs).all(0)]
            coverage = np.mean(abs(errors) <= COVERAGE_FACTOR * std_errors)
            rms_error = np.sqrt(np.mean(errors**2))
            ratio = np.sqrt(np.mean(std_errors**2)) / rms_error
            is_met = COVERAGE_LIMITS[0] <= coverage <= COVERAGE_LIMITS[1] and ratio <= MAX_RMS_RATIO
            verdicts.append(is_met or subset != "all")
            verdict = "" if is_met else "MISSED" if subset == "all" else "(outside)"
            figures = f"{coverage:.3f} | {rms_error:.4f} | {ratio:.2f}"
            print(f"| {shots} | {subset} | {figures} | {verdict} |")
    return all(verdicts)


def print_differences(results: Results) -> bool:
    print("\n| Shots | One material called different | Two materials called different | |")
    print("|---|---|---|---|")
    verdicts = []
    for shots in sorted({key[0] for key in results.differences}):
        same, different = (results.differences[shots, is_same] for is_same in (True, False))
        verdicts.append(np.mean(same) <= MAX_FALSE_DIFFERENCE_RATE)
        rates = " | ".join(f"{np.mean(tests):.1%} of {len(tests)}" for tests in (same, different))
        print(f"| {shots} | {rates} | {'' if verdicts[-1] else 'MISSED'} |")
    return all(verdicts)


def print_targets(results: Results) -> bool:
    if not results.targets:
        return True
    print("\n| Scene | Runs | Mean shots | Reported as met | Met against the truth |")
    print("|---|---|---|---|---|")
    runs = {kind: np.array(rows) for kind, rows in results.targets.items()}
    runs["all"] = np.concatenate(list(runs.values()))
    for kind, rows in runs.items():
        shots, reported, met = rows.mean(0)
        print(f"| {kind} | {len(rows)} | {shots:.1f} | {reported:.0%} | {met:.0%} |")
    is_adaptive = runs["plain"][:, 0].mean() < runs["chart"][:, 0].mean()
    return is_adaptive and runs["all"][:, 2].mean() >= MIN_TARGET_RATE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    parser.add_argument("--benches", type=int, default=20)
    parser.add_argument("--backend")
    parser.add_argument("--shots", type=int, nargs="*", default=SHOT_COUNTS)
    parser.add_argument("--target", type=float, default=0.02, help="0 skips these runs")
    parser.add_argument("--scenes", type=Path, default=Path("../shared/data/cave-val"))
    options = parser.parse_args()
    paths, results = sorted(options.scenes.glob("*.mat")), Results()
    for seed in range(options.first, options.first + options.benches):
        trial = BenchTrial(seed, Method(options.backend), results)
        if paths:
            scene = scenes.load_scene(str(paths[seed % len(paths)]))
        else:
            cube = draw_object_scene(trial.rng, (256, 256), len(GRID_NM))
            scene = scenes.create_cube_scene("objects", cube, GRID_NM)
        run_bench(trial, scene, options)
        print(f"Seed {seed}: cube {trial.bench.calibration.cube_shape}", file=sys.stderr)
    verdicts = [report(results) for report in (print_intervals, print_differences, print_targets)]
    print(f"\nRefused measurements: {results.refusal_count}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())

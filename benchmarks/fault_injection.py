"""Injects accidents of random size on fresh simulated benches, and checks every returned cube.

    python -m benchmarks.fault_injection [--first SEED] [--benches N] [--scenes DIRECTORY]

A cube passes if its RMSE against the true reflectance is at most twice that of its undisturbed
control; the control of a moving scene is its newest shot alone. A refusal also passes. Of the
undisturbed captures, at most 2 in 500 may be refused. `--scenes` adds cube files to the generated
scenes.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.calibration_accuracy import CalibratedBench
from instrument.core.cube import Cube
from instrument.core.measurement import Measurement
from instrument.formats.cubes.readers import read_cube
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.rectified import RectifiedWhite
from instrument.pipeline.rectify import rectify_measurement
from instrument.pipeline.reflectance import select_white_shots
from instrument.simulator import light, scenes
from instrument.simulator.bench import Bench
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.cubes import Method
from tests.support import faults
from tests.support.calibrating import use_virtual_time

SENSOR_SHAPE, MIRROR_SHAPE = (192, 192), (320, 352)
CAPTURES_PER_BENCH = 25
MAX_RMSE_RATIO = 2.0
MAX_REFUSED_FRACTION = 2 / 500


@dataclass
class FaultTrial:
    """One undisturbed capture. Each `inject_*` method returns the cube after one accident."""

    station: CalibratedBench
    scene: scenes.Scene
    measurement: Measurement
    control: Cube
    rng: np.random.Generator
    magnitude: float = 0.0

    def inject_hot_pixels(self) -> Cube:
        sensor = self.station.bench.sensor
        hot_fraction = sensor.hot_fraction + self._draw_magnitude(5e-5, 3e-3)
        self.station.bench.sensor = replace(sensor, hot_fraction=hot_fraction)
        return self._reconstruct_scenes()

    def inject_overexposure(self) -> Cube:
        return self._reconstruct_scenes(exposure_ratio=self._draw_magnitude(1.3, 4))

    def inject_underexposure(self) -> Cube:
        return self._reconstruct_scenes(exposure_ratio=self._draw_magnitude(0.005, 0.5))

    def inject_flicker(self) -> Cube:
        """Vary the gains about a mean of 1: frames cannot reveal a gain that all shots share."""
        gains = self.rng.permutation(np.linspace(-1, 1, len(self.measurement.shots)))
        gains = 1 + self._draw_magnitude(0.01, 0.3) * gains
        return self._reconstruct_scenes([faults.scale_scene(self.scene, gain) for gain in gains])

    def inject_motion(self) -> Cube:
        velocity = self._draw_magnitude(1, 15) * np.exp(2j * np.pi * self.rng.random())
        side = len(self.scene.images)
        top, left = self.rng.integers(side // 5, side // 2, 2)
        box = np.s_[top : top + side // 3, left : left + side // 3]
        box = box if self.rng.random() < 0.6 else np.s_[:, :]
        ages = range(len(self.measurement.shots) - 1, 0, -1)
        shifts = [(round(age * velocity.imag), round(age * velocity.real)) for age in ages]
        self.control = self._reconstruct_measurement(
            replace(self.measurement, shots=self.measurement.shots[-1:])
        )
        moved = [faults.shift_scene(self.scene, shift, box) for shift in shifts]
        return self._reconstruct_scenes([*moved, None])

    def inject_swapped_tile(self) -> Cube:
        white = self.measurement.white
        count = len(white.measurement.shots)
        kept_count = self.rng.integers(1, count)
        other = scenes.create_tile(1 - self._draw_magnitude(0.05, 0.9))
        other = other if self.rng.random() < 0.7 else self.scene
        return self._replace_white([None] * kept_count + [other] * (count - kept_count))

    def inject_scene_as_white(self) -> Cube:
        return self._replace_white([self.scene] * len(self.measurement.white.measurement.shots))

    def inject_drift_along(self) -> Cube:
        self.station.bench.drift(0, self._draw_magnitude(0.1, 4) * self.rng.choice([-1, 1]))
        return self._reconstruct_scenes()

    def inject_drift_across(self) -> Cube:
        self.station.bench.drift(self._draw_magnitude(0.1, 4) * self.rng.choice([-1, 1]))
        return self._reconstruct_scenes()

    def inject_other_lamp(self) -> Cube:
        bench = self.station.bench
        spectra = map(light.compute_lamp_spectrum, light.LAMPS)
        bench.lamp = next(lamp for lamp in spectra if not np.allclose(lamp, bench.lamp))
        return self._reconstruct_scenes()

    def inject_removed_filter(self) -> Cube:
        self.station.bench.filter_fitted = False
        return self._reconstruct_scenes()

    def inject_imported_hot_pixels(self) -> Cube:
        def add_hot_pixels(frames: np.ndarray) -> np.ndarray:
            count, frames = round(self._draw_magnitude(1, 40)), frames.copy()
            pixels = frames.reshape(len(frames), -1)
            indices = self.rng.choice(pixels.shape[1], count)
            pixels[:, indices] += np.nanmax(frames) * self.rng.uniform(0.2, 4, count)
            return frames

        return self._import_frames(add_hot_pixels)

    def inject_imported_clipping(self) -> Cube:
        """Clip frames before a dark correction, and in half the cases a flat-field correction."""

        def clip_frames(frames: np.ndarray) -> np.ndarray:
            rows, columns = np.meshgrid(*map(partial(np.linspace, -1, 1), frames.shape[1:]))
            vignetting = 1 - self.rng.uniform(0, 0.15) * (rows**2 + columns**2).T
            flat = vignetting * self.rng.normal(1, 0.01, frames.shape[1:])
            flat = flat if self.rng.random() < 0.5 else 1
            level = np.nanquantile(frames * flat, 1 - self._draw_magnitude(0.005, 0.5))
            return np.minimum(frames, level * self.rng.normal(1, 0.002, frames.shape[1:]) / flat)

        return self._import_frames(clip_frames)

    def _draw_magnitude(self, low: float, high: float) -> float:
        self.magnitude = float(np.exp(self.rng.uniform(np.log(low), np.log(high))))
        return self.magnitude

    def _reconstruct_measurement(self, measurement: Measurement) -> Cube:
        return self.station.method.cube(measurement, self.station.calibration)

    def _reconstruct_scenes(self, shot_scenes: list | None = None, **keywords: float) -> Cube:
        shot_scenes = shot_scenes or [self.scene] * len(self.measurement.shots)
        rendered = faults.render_again(
            self.station.bench, self.measurement, shot_scenes, **keywords
        )
        return self._reconstruct_measurement(rendered)

    def _replace_white(self, shot_scenes: list) -> Cube:
        white = self.measurement.white
        rendered = faults.render_again(self.station.bench, white.measurement, shot_scenes)
        white = replace(white, measurement=rendered)
        return self._reconstruct_measurement(replace(self.measurement, white=white))

    def _import_frames(self, corrupt_frames: Callable[[np.ndarray], np.ndarray]) -> Cube:
        calibration, white = self.station.calibration, self.measurement.white
        bands = (calibration.wavelengths_nm, calibration.step)
        scene = rectify_measurement(self.measurement, calibration)
        tile = rectify_measurement(white.measurement, calibration).select_shots(
            select_white_shots(white, self.measurement)
        )
        return self.station.method.reconstruct_cube(
            faults.import_frames(corrupt_frames(scene.frames), scene.masks, *bands),
            RectifiedWhite(faults.import_frames(tile.frames, tile.masks, *bands)),
        )


FAULTS = [name.removeprefix("inject_") for name in vars(FaultTrial) if name.startswith("inject_")]
MULTI_SHOT_FAULTS = ("flicker", "motion")


def compute_rmse_ratio(cube: Cube, control: Cube, truth: np.ndarray) -> float:
    """Return the RMSE of `cube` over that of `control`, where both have values."""
    valid = np.isfinite(cube.values) & np.isfinite(control.values)
    errors = [np.linalg.norm((result.values - truth)[valid]) for result in (cube, control)]
    return float(errors[0] / errors[1])


def run_bench(
    seed: int, method: Method, file_scenes: list[scenes.Scene], fault_names: list[str], count: int
) -> dict[str, list[float]]:
    """Return the RMSE ratios of each fault and of `count` undisturbed captures; NaN is refused."""
    rng, ratios = np.random.default_rng(seed), defaultdict(list)
    bench = Bench.from_preset("crooked", seed, sensor_shape=SENSOR_SHAPE, mirror_shape=MIRROR_SHAPE)
    with tempfile.TemporaryDirectory() as directory:
        station = CalibratedBench(bench, method, Path(directory))
        white = station.acquire_white()
    station.rig.calibration = station.calibration
    generated = [
        scenes.create_chart(),
        faults.create_still_discs(),
        faults.create_textured_scene(seed),
    ]
    for fault in [*fault_names, *[None] * count][:count]:
        pool = file_scenes if file_scenes and rng.random() < 0.5 else generated
        scene = pool[rng.integers(len(pool))]
        shot_count = int(rng.choice([2, 2, 4] if fault in MULTI_SHOT_FAULTS else [1, 1, 2, 2, 4]))
        measurement = faults.acquire_measurement(station.rig, scene, white, shots=shot_count)
        label = f"seed {seed}, {scene.name}, {shot_count} shots"
        try:
            control = method.cube(measurement, station.calibration)
        except UnusableMeasurementError as error:
            print(f"{label}: refused although undisturbed. {error}", file=sys.stderr)
            ratios["undisturbed"].append(np.nan)
            continue
        ratios["undisturbed"].append(1.0)
        if control.provenance.warnings:
            print(f"{label}: undisturbed, but: {control.provenance.warnings}", file=sys.stderr)
        if fault is None:
            continue
        trial = FaultTrial(station, scene, measurement, control, rng)
        truth = compute_true_reflectance(bench, station.calibration, scene)
        try:
            with faults.restore_bench(bench):
                cube = getattr(trial, f"inject_{fault}")()
            ratio, outcome = (
                compute_rmse_ratio(cube, trial.control, truth),
                cube.provenance.warnings,
            )
        except UnusableMeasurementError as error:
            ratio, outcome = np.nan, (str(error),)
        summary = "; ".join(text[:60] for text in outcome)
        print(f"{label}, {fault} {trial.magnitude:.3g}: {ratio:.2f} {summary}", file=sys.stderr)
        ratios[fault].append(ratio)
    return ratios


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=9000, help="the first bench's seed")
    parser.add_argument("--benches", type=int, default=20)
    parser.add_argument("--captures", type=int, default=CAPTURES_PER_BENCH, help="for each bench")
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=FAULTS)
    parser.add_argument("--scenes", type=Path, help="a directory of cube files from 450 to 650 nm")
    parser.add_argument("--backend", default="ann")
    arguments = parser.parse_args()
    file_scenes = []
    for path in sorted(arguments.scenes.iterdir()) if arguments.scenes else ():
        cube = read_cube(path, wavelengths="450:650")
        file_scenes.append(scenes.create_cube_scene(path.stem, cube.values, cube.wavelengths_nm))

    method, ratios = Method(arguments.backend, with_std=False), defaultdict(list)
    for seed in range(arguments.first, arguments.first + arguments.benches):
        with use_virtual_time():
            results = run_bench(seed, method, file_scenes, arguments.faults, arguments.captures)
        for fault, values in results.items():
            ratios[fault] += values
    undisturbed = np.array(ratios.pop("undisturbed"))
    print("| Fault | Trials | Refused | Median RMSE ratio | Worst | Above 2 |\n" + "|---" * 6 + "|")
    failure_count = 0
    for fault, values in ratios.items():
        returned = [value for value in values if not np.isnan(value)]
        excess_count = sum(value > MAX_RMSE_RATIO for value in returned)
        failure_count += excess_count
        figures = f"{np.median(returned):.2f} | {max(returned):.2f}" if returned else " | "
        refused_count = len(values) - len(returned)
        print(f"| {fault} | {len(values)} | {refused_count} | {figures} | {excess_count} |")
    print(f"\nUndisturbed captures refused: {np.isnan(undisturbed).sum()} of {len(undisturbed)}")
    return int(failure_count > 0 or np.isnan(undisturbed).mean() > MAX_REFUSED_FRACTION)


if __name__ == "__main__":
    sys.exit(main())

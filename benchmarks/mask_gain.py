"""Score the mask designs through a calibration, a white and a two-shot capture.

    python -m benchmarks.mask_gain SCENE_DIRECTORY [SEED ...]

Each seed is a simulated crooked bench. On each scene, every design gets the exposure that was found
automatically for random masks.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.calibration_accuracy import CalibratedBench
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.simulator.presets import DEFAULT_SEED
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.cubes import Method
from recon.metrics import psnr
from tests.support.calibrating import use_virtual_time

DESIGNS = ("random", "complementary", "learned", "adaptive")


def compute_mean_scores(calibrated: CalibratedBench, test_scenes: list[scenes.Scene]) -> np.ndarray:
    """Return the mean PSNR of each design's reflectance. NaN counts as 0."""
    whites, scores = {design: calibrated.acquire_white(design=design) for design in DESIGNS}, []
    for scene in test_scenes:
        truth = compute_true_reflectance(calibrated.bench, calibrated.calibration, scene)
        exposure_us = calibrated.acquire_measurement(scene, design="random").shots[0].exposure_us
        for design, white in whites.items():
            measurement = calibrated.acquire_measurement(
                scene, white, design=design, exposure_us=exposure_us
            )
            cube = calibrated.method.cube(measurement, calibrated.calibration)
            scores.append(psnr(np.nan_to_num(cube.values), truth))
    return np.reshape(scores, (-1, len(DESIGNS))).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", type=Path, help="a directory of .mat cubes")
    parser.add_argument("seeds", type=int, nargs="*", default=[DEFAULT_SEED, *range(9201, 9206)])
    parser.add_argument("--backend", default="ann")
    options = parser.parse_args()
    test_scenes = [scenes.load_scene(str(path)) for path in sorted(options.scenes.glob("*.mat"))]
    if not test_scenes:
        parser.error(f"There are no .mat cubes in {options.scenes}.")

    print(f"{'seed':>6} {'degrees':>7}", *(f"{design:>13}" for design in DESIGNS))
    rows = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as directory:
            calibrated = CalibratedBench(
                Bench.from_preset("crooked", seed),
                Method(options.backend, with_std=False),
                Path(directory),
            )
            with use_virtual_time():
                rows.append(compute_mean_scores(calibrated, test_scenes))
        print(
            f"{seed:6} {calibrated.bench.optics.rotation_deg:7.0f}",
            *(f"{x:13.2f}" for x in rows[-1]),
        )
    print(f"{'mean':>6} {'':7}", *(f"{score:13.2f}" for score in np.mean(rows, 0)))


if __name__ == "__main__":
    main()

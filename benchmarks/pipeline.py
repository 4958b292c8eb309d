"""Times of the steps around a reconstruction. Each pair is the time and its lower bound."""

import gc
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.recording import create_aligned_measurement, write_synced
from benchmarks.timing import measure_median_s
from instrument.acquisition.plan import ShotPlan
from instrument.core.cube import Cube, Provenance
from instrument.pipeline.rectify import rectify_measurement
from instrument.pipeline.threads import limit_blas_threads
from instrument.reports.export import export_cube
from instrument.simulator import scenes
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.cubes import Method
from instrument.workflows.white import acquire_white
from tests.support.cubes import make_blob_cube, make_wavelengths
from tests.support.faults import acquire_measurement, render_again
from tests.support.rigs import DirectRig


def time_sensor_to_cube(side: int) -> tuple[float, float]:
    """Time a raw frame to a validated cube, and the reconstruction alone."""
    calibration, measurement = create_aligned_measurement(side)[1:]
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Reset the peak memory of the simulator.
    rectified = rectify_measurement(measurement, calibration)
    reconstruct = partial(
        Method().get_reconstructor(calibration), rectified.frames, rectified.masks
    )
    return measure_median_s(
        partial(Method(with_std=False).cube, measurement, calibration)
    ), measure_median_s(reconstruct)


def time_calibration() -> float:
    from benchmarks.calibration_accuracy import measure_computing_time

    return next(measure_computing_time(8000, Path("calibration")))[1]


def time_export(suffix: str, side: int) -> tuple[float, float]:
    """Time an export, and a synced write of the cube's bytes."""
    values = np.tile(make_blob_cube(256, 256, 28), (side // 256, side // 256, 1))
    values += np.random.default_rng(0).normal(0, 0.01, values.shape).astype(np.float32)
    cube = Cube(values, make_wavelengths(28), "reflectance", Provenance(source="benchmark"))
    export_s = measure_median_s(partial(export_cube, cube, Path(f"cube{suffix}"), overwrite=True))
    return export_s, measure_median_s(partial(write_synced, Path("cube.raw"), values))


def time_checks(shot_count: int) -> tuple[float, float]:
    """Time a 256 x 256 reflectance cube with all checks, and rectification and backend alone."""
    rig, method = DirectRig(side=256), Method("ann", with_std=False)
    calibration = rig.calibration
    white = acquire_white(rig, calibration, method, ShotPlan(shots=shot_count)).white
    measurement = acquire_measurement(rig, scenes.create_chart(), white, shots=shot_count)
    masks = rectify_measurement(measurement, calibration).masks

    @limit_blas_threads()
    def reconstruct_unchecked() -> None:
        frames = [calibration.rectify(s.frame, s.exposure_us, s.gain_db) for s in measurement.shots]
        method.get_reconstructor(calibration)(np.stack(frames), masks)

    checked_s = measure_median_s(partial(method.cube, measurement, calibration))
    return checked_s, measure_median_s(reconstruct_unchecked)


def score_sliding_window(interval_s: float) -> dict[str, tuple[float, float, float]]:
    """Return the PSNR of one shot, a moving window of four, and four still shots, by region.

    The window's shots of the `moving` scene are `interval_s` apart.
    """
    rig, method = DirectRig(side=256), Method("ann", with_std=False)
    bench, calibration = rig.bench, rig.calibration
    white = acquire_white(rig, calibration, method, ShotPlan(4, "random")).white
    poses = [scenes.freeze_scene(scenes.create_moving_discs(), -n * interval_s) for n in range(5)]
    still = acquire_measurement(rig, poses[0], white, shots=4, design="random")
    *older, previous = render_again(bench, still, [poses[n] for n in (3, 2, 1, 4)]).shots
    window = replace(still, shots=(*older, still.shots[-1]), previous_shot=previous)
    truth, first_truth = (compute_true_reflectance(bench, calibration, poses[n]) for n in (0, 4))
    discs, first_discs = (np.ptp(cube, axis=2) > 0.03 for cube in (truth, first_truth))
    swept, dispersion_px = discs | first_discs, calibration.frame_shape[1] - truth.shape[1]
    regions = {
        "discs": discs,
        "background": ~swept,
        "background beyond the dispersion": ~ndimage.maximum_filter(swept, (9, 2 * dispersion_px)),
    }
    measurements = (replace(still, shots=still.shots[-1:]), window, still)
    errors = [np.square(method.cube(m, calibration).values - truth) for m in measurements]
    return {
        name: tuple(float(-10 * np.log10(np.nanmean(error[mask]))) for error in errors)
        for name, mask in regions.items()
    }


def main() -> None:
    for shot_count in (1, 2, 8):
        checked_s, unchecked_s = time_checks(shot_count)
        print(f"Checks on {shot_count} shots add {checked_s / unchecked_s - 1:.0%}")
    for name, scores in score_sliding_window(0.05).items():
        print(
            "{}: one shot {:.1f}, window {:.1f}, four still shots {:.1f} dB".format(name, *scores)
        )


if __name__ == "__main__":
    main()

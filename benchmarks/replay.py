"""What a batch replay costs beyond the reconstruction itself.

It replays measurements of 256 x 256 x 28 from disk to fsynced cubes, with every
check, and sets that beside a bare loop of `Reconstructor` calls on the same arrays in memory.
Importing torch is in neither. The best of three alternating rounds counts.
"""

import shutil
from functools import partial
from pathlib import Path

from scipy.io import savemat

from benchmarks.timing import time_call
from instrument.pipeline.rectify import load_recorded_calibration, rectify_measurement
from instrument.recording import Recording
from instrument.workflows.cubes import Method
from tests.support.cli import run_cli


def run_successfully(*arguments: object) -> None:
    result = run_cli(*arguments)
    assert result.status == 0, result.err


def measure_replay_time(shot_count: int, count: int) -> tuple[float, float]:
    """Return the seconds per cube of replay and of its reconstruction alone.

    One shot is replayed from .mat files, and two from the recording.
    """
    directory = Path.cwd()
    series, output_directory = directory / "series", directory / "out"
    run_successfully(
        "capture", "--rig", "simulated", "--shots", shot_count, "--count", count, "--out", series
    )
    recording = Recording(series)
    calibration = load_recorded_calibration(recording)
    measurements = map(recording.read_measurement, recording.numbers)
    rectified = [rectify_measurement(measurement, calibration) for measurement in measurements]
    arrays = [(measurement.frames, measurement.masks) for measurement in rectified]
    inputs: list[object] = [series]
    if shot_count == 1:
        (directory / "frames").mkdir()
        for number, (frames, _) in enumerate(arrays):
            savemat(
                directory / "frames" / f"{number}.mat", {"meas": frames[0]}, do_compression=True
            )
        bench = {"mask": arrays[0][1][0], "wavelengths_nm": calibration.wavelengths_nm}
        savemat(directory / "mask.mat", bench)
        inputs = [directory / "frames", "--mask", directory / "mask.mat"]

    reconstruct = Method().get_reconstructor(calibration)

    def reconstruct_all() -> None:
        for pair in arrays:
            reconstruct(*pair, return_std=True)

    timings = []
    for _ in range(3):
        timings.append(
            (
                time_call(reconstruct_all),
                time_call(partial(run_successfully, "replay", *inputs, "--out", output_directory)),
            )
        )
        shutil.rmtree(output_directory)
    baseline_s, replay_s = map(min, zip(*timings, strict=True))
    return replay_s / count, baseline_s / count

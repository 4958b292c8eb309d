"""A recording made by release 0.1.0. Every later release must open these very files."""

from pathlib import Path

import numpy as np
import pytest

from instrument.pipeline.rectify import load_recorded_calibration, rectify_measurement
from instrument.recording import Recording
from instrument.recording.white_file import read_white
from instrument.workflows.cubes import Method, recorded_cube
from instrument.workflows.info import summarize_recording

RECORDING_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "recording-format-1"
RESULTS_PATH = RECORDING_DIRECTORY.with_name("recording-format-1-results.npz")
"""What that release computed from measurement 3 and its white, subsampled."""


def test_released_recording_verifies():
    summary = summarize_recording(RECORDING_DIRECTORY)
    assert (summary["measurements"], summary["incomplete"], summary["damaged"]) == (2, [2], [])
    assert summary["notes"] == '5 µm "pixels"\nsecond line'
    assert [gap["cause"] for gap in summary["gaps"]] == ["The camera was unplugged."]
    assert summary["ended"] == "Finished."


def test_released_shots_and_calibration_keep_their_values():
    recording = Recording(RECORDING_DIRECTORY)
    shot, calibration = recording.read_measurement(3).shots[1], load_recorded_calibration(recording)
    assert (shot.frame.sum(), shot.pattern.sum(), shot.exposure_us) == (5858321, 1274, 17564)
    assert calibration.wavelengths_nm[[0, 13, 27]] == pytest.approx([450, 519.862, 650], abs=1e-3)
    assert calibration.rectify(shot.frame, 17564, 0).mean() == pytest.approx(62.55, rel=0.002)


def test_replays_to_the_reflectance_of_its_grey_tile():
    cube = recorded_cube(Recording(RECORDING_DIRECTORY), 3, Method("tv"))
    assert (cube.unit, cube.provenance.sample) == ("reflectance", "Grey tile, 40 %")
    assert np.nanmedian(cube.values) == pytest.approx(0.4, abs=0.02)
    with np.load(RESULTS_PATH) as released:
        released_cube = released["cube"].astype(np.float32)
    values = cube.values[::2, ::2]
    released_error = np.linalg.norm(released_cube - 0.4)
    assert np.linalg.norm(values - 0.4) <= released_error
    assert np.linalg.norm(values - released_cube) < released_error / 2


def test_released_recording_and_white_rectify_to_the_same_arrays():
    recording = Recording(RECORDING_DIRECTORY)
    calibration, white = (
        load_recorded_calibration(recording),
        read_white(RECORDING_DIRECTORY / "white.zip"),
    )
    scene = rectify_measurement(recording.read_measurement(3), calibration)
    tile = rectify_measurement(white.measurement, calibration)
    with np.load(RESULTS_PATH) as released:
        np.testing.assert_allclose(scene.frames[:, ::4], released["frames"], atol=1e-3)
        np.testing.assert_allclose(scene.masks[:, ::4], released["masks"], atol=1e-5)
        np.testing.assert_allclose(tile.frames[:, ::8], released["white_frames"], atol=1e-3)

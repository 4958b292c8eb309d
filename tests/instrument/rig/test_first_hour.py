"""From no rig file to a replayed cube, through each aperture's driver."""

import numpy as np
import pytest

from instrument.formats.cubes.readers import read_cube
from instrument.simulator.bench import Bench
from tests.support.calibrating import use_virtual_time
from tests.support.cli import run_cli


def run_successfully(*arguments):
    result = run_cli(*arguments)
    assert result.status == 0, result.err


@pytest.mark.parametrize(
    "aperture",
    [["serial", "--baud", 10**9], ["dlpc900"], ["fixed"]],
    ids=lambda arguments: arguments[0],
)
def test_init_calibrate_capture_and_replay(tmp_path, aperture):
    small_sensor = ["--set", "simulation.sensor_shape=[136, 200]"] * (aperture != ["fixed"])
    run_successfully("init", "--simulated", *small_sensor, "--aperture", *aperture)
    with use_virtual_time():
        run_successfully("calibrate", "--field", "96x96")
        run_successfully("capture", "--backend", "tv", "--out", tmp_path / "first")
    run_successfully(
        "replay", tmp_path / "first", "--backend", "tv", "--out", tmp_path / "again.npz"
    )
    captured, replayed = (read_cube(tmp_path / name) for name in ("first/cube.npz", "again.npz"))
    assert captured.values.shape == (96, 96, 28) and captured.values.mean() > 1
    assert np.array_equal(captured.values, replayed.values)
    if aperture == ["fixed"]:
        assert "single-shot only" in run_cli("capture", "--shots", 2, "--out", tmp_path / "two").err
    if aperture == ["dlpc900"]:
        assert_stuck_startup_pattern_is_detected(tmp_path)


def assert_stuck_startup_pattern_is_detected(directory):
    stripes = np.indices((1080, 1920))[0] // 16 % 2 == 0
    with pytest.MonkeyPatch.context() as patch:
        show_pattern = Bench.show
        patch.setattr(Bench, "show", lambda bench, pattern: show_pattern(bench, stripes))
        result = run_cli("capture", "--backend", "tv", "--out", directory / "stale")
    assert result.status == 1 and "mask" in result.err
    assert not (directory / "stale/cube.npz").exists()

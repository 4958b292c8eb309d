from pathlib import Path

import numpy as np
import pytest

from instrument.formats.cubes.readers import read_cube
from tests.support.cli import run_cli
from tests.support.rigs import write_rig_file


@pytest.fixture(scope="module")
def rig_with_white(tmp_path_factory):
    """Create a rig that looks at the grey tile, and has a white."""
    directory = tmp_path_factory.mktemp("rig_with_white")
    rig = write_rig_file(directory, scene="grey", preset="crooked")
    assert run_cli("capture", "--rig", rig, "--out", directory / "before", "--no-cube").status == 0
    white = Path(run_cli("white", "--rig", rig, "--json").json["white"])
    return directory, rig, white


def replay_recording(recording, out, *options):
    result = run_cli("replay", recording, "--out", out, *options)
    assert result.status == 0, result.err
    return read_cube(out)


def test_a_capture_is_reflectance_and_carries_its_white(rig_with_white, tmp_path):
    _, rig, _ = rig_with_white
    captured = read_cube(
        Path(run_cli("capture", "--rig", rig, "--out", tmp_path / "r", "--json").json["cube"])
    )
    assert captured.unit == "reflectance"
    assert captured.values.mean() == pytest.approx(0.12, rel=0.03)
    np.testing.assert_array_equal(
        replay_recording(tmp_path / "r", tmp_path / "a.npz").values, captured.values
    )
    assert replay_recording(tmp_path / "r", tmp_path / "b.npz", "--no-white").unit == "counts/ms"


def test_replay_accepts_a_later_white(rig_with_white, tmp_path):
    directory, _, white = rig_with_white
    cube = replay_recording(directory / "before", tmp_path / "a.npz", "--white", white)
    assert cube.values.mean() == pytest.approx(0.12, rel=0.03)


@pytest.mark.parametrize("position", [0.001, 0.5, 0.99999])
def test_damaged_white_is_reported_and_can_be_omitted(rig_with_white, tmp_path, position):
    content = bytearray(rig_with_white[2].read_bytes())
    content = content[:-30] if position > 0.9 else content
    content[int(position * len(content))] ^= 4
    rig = write_rig_file(tmp_path, preset="crooked")
    (tmp_path / "bench.calibrations").mkdir()
    (tmp_path / "bench.calibrations" / rig_with_white[2].name).write_bytes(content)
    capture = ("capture", "--rig", rig, "--out", tmp_path / "r", "--no-cube")
    assert "is damaged. Run `instrument white`" in run_cli(*capture).err
    assert run_cli(*capture, "--no-white").status == 0


def test_the_shipped_calibration_passes_the_check(rig_with_white):
    result = run_cli("check", "--rig", rig_with_white[1], "--line", 590, "--json")
    assert (result.status, result.json["holds"]) == (0, True)
    assert abs(result.json["along"]["mean_px"]) < 0.1


@pytest.mark.parametrize("command", ["white", "check"])
def test_command_requires_a_calibration(tmp_path, command):
    rig = write_rig_file(tmp_path, preset="crooked")
    rig.write_text(rig.read_text() + "seed = 3\n")
    result = run_cli(command, "--rig", rig)
    assert result.status == 1
    assert "Run `instrument calibrate`" in result.err

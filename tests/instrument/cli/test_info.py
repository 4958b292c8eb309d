import os
import subprocess
import sys

from instrument.recording.layout import ShotIndex
from tests.support.cli import run_cli
from tests.support.recordings import SETUP, write_recording


def test_incomplete_measurement_is_listed_and_is_no_damage(tmp_path):
    write_recording(tmp_path)
    ShotIndex(3, 2, 2).get_path(tmp_path).unlink()
    (tmp_path / "events" / "000001.json").unlink()
    (tmp_path / "shots" / "000" / ".partial-0123456789ab.npz").write_bytes(b"PK")
    result = run_cli("info", tmp_path)
    assert result.status == 0
    assert "Measurements  2 verified" in result.out
    assert "Incomplete    measurement 3" in result.out
    assert "Cut off" in result.out


def test_damage_is_named_and_fails(tmp_path):
    path = ShotIndex(2, 1, 2).get_path(write_recording(tmp_path).resolve())
    path.write_bytes(path.read_bytes()[:500])
    result = run_cli("info", tmp_path, "--json")
    assert (result.status, result.json["measurements"]) == (1, 2)
    assert [damage["file"] for damage in result.json["damaged"]] == [str(path)]
    assert path.name in result.err


def test_other_directory_is_not_a_recording(tmp_path):
    assert "not a recording" in run_cli("info", tmp_path).err
    assert "does not exist" in run_cli("info", tmp_path / "typo").err


def test_text_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    write_recording(tmp_path, setup=SETUP.model_copy(update={"sample": "ΔE"}))
    command = [sys.executable, "-m", "instrument", "info", str(tmp_path)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"\u0394E" in output

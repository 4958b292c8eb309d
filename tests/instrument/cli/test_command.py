from types import SimpleNamespace

import pytest

from instrument.cli.spelling import spell_options, use_command_options
from instrument.system import get_config_directory
from tests.support.calibrated_rigs import write_calibrated_rig
from tests.support.cli import run_cli


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `overwrite=True`.", "Set --overwrite."),
        ('Use `rig="simulated"`.', "Use --rig simulated."),
        ("Change `output_path` or `interval_s`.", "Change --out or --interval."),
        ("Run `instrument check` with `line_nm`.", "Run `instrument check` with `line_nm`."),
    ],
)
def test_parameters_are_spelled_only_as_options_of_the_command(message, expected):
    names = ("overwrite", "rig", "out", "interval")
    with use_command_options(SimpleNamespace(name=name, opts=[f"--{name}"]) for name in names):
        assert spell_options(message) == expected


@pytest.mark.parametrize(
    "command", [["capture"], ["capture", "--verbose"], ["--verbose", "capture"]]
)
def test_device_commands_are_logged_and_verbose_prints_them(tmp_path, command):
    rig_path = write_calibrated_rig(tmp_path)
    result = run_cli(*command, "--rig", rig_path, "--no-cube", "--out", tmp_path / "run")
    log_text = (get_config_directory() / "instrument.log").read_text(encoding="utf-8")
    assert result.status == 0 and "DEBUG instrument.devices.serial" in log_text
    assert ("instrument.devices.serial" in result.err) == ("--verbose" in command)

from pathlib import Path

import pytest

from calibration import store
from instrument.errors import InstrumentError
from instrument.rig import find_rig
from instrument.rig.find import get_user_rig_path
from instrument.rig.writing import format_rig

FORMAT_1 = """\
format = 1
[camera]
driver = "basler"
serial = 21234567
transport = "usb"
bit_depth = 8
binning = 2
width = 640
height = 480
offset_x = 16
offset_y = 8
black_level = 2
[aperture]
driver = "serial"
port = "COM12"
baud = 115200
"""
SIMULATED = "[camera]\n[aperture]\n[simulation]\n"
MICRO_MANAGER = """\
[camera]
driver = "micro-manager"
config_file = "lab.cfg"
[aperture]
driver = "micro-manager"
[light_source]
device = "Wheel"
lines_nm = [450, 532]
positions = [1, "Green"]
"""


@pytest.fixture
def write_toml(tmp_path):
    def write_text(text, name="bench.toml", **options):
        (tmp_path / name).write_text(text, **{"encoding": "utf-8"} | options)
        return tmp_path / name

    return write_text


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_format_1_reads(write_toml, options):
    config = find_rig(write_toml(FORMAT_1, **options))
    camera = config.camera.settings
    assert (camera.serial, camera.width, camera.offset_y, camera.bit_depth) == (
        "21234567",
        640,
        8,
        8,
    )
    assert config.aperture.settings.model_dump() == {"port": "COM12", "baud": 115200}
    assert (config.name, config.simulated, config.active_calibration_path) == ("bench", False, None)


@pytest.mark.parametrize(
    ("name", "driver", "settings"),
    [
        ("serial", "serial", {"port": "COM7", "baud": 115200}),
        ("display", "display", {"screen": "HDMI-1", "refreshes": 3}),
        ("simulated", "dlpc900", {}),
    ],
)
def test_rig_file_of_first_release_loads(name, driver, settings):
    """The fixtures were written by `instrument init` and must never be regenerated."""
    config = find_rig(Path(__file__).parent / "fixtures" / f"format-1-{name}.toml")
    assert (config.aperture.name, config.simulated) == (driver, name == "simulated")
    assert settings.items() <= config.aperture.settings.model_dump().items()
    assert config.camera.settings.serial == (None if config.simulated else "21234567")


@pytest.mark.parametrize("text", [FORMAT_1, SIMULATED + "scene = 'Proben\\\\größe \"1\".hdr'"])
def test_formatted_rig_round_trips(write_toml, text):
    config = find_rig(write_toml(text))
    assert find_rig(write_toml(format_rig(config))) == config


def test_every_commented_default_is_valid(write_toml):
    text = format_rig(find_rig(write_toml("[camera]\n[aperture]\nport = 'COM1'")))
    lines = [line.removeprefix("# ") if " = " in line else line for line in text.splitlines()]
    assert find_rig(write_toml("\n".join(lines))).camera.settings.width == 1024


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FORMAT_1.replace("baud", "Baudrate"), r"\[aperture\] Unknown key 'Baudrate'.*'baud'"),
        (FORMAT_1.replace("[camera]", "[Camera]"), r"(?s)'Camera'.*'camera'.*headed \[camera\]"),
        (FORMAT_1.replace("640", "-1").replace("\nport =", "\n#"), r"(?s)width = -1.*key 'port'"),
        (FORMAT_1.replace('"serial"', '"vialux"'), r"no aperture driver 'vialux'.*dlpc900"),
        (FORMAT_1.replace("COM12", "spy://x?file=y"), "device name or socket"),
        (FORMAT_1.replace("format = 1", "format = 2"), "format is 2.*Upgrade"),
        (FORMAT_1.replace('"COM12"', "COM12"), r"not valid TOML.*line 15"),
        (FORMAT_1 + "[simulation]", "port names a real device"),
        (SIMULATED + "preset = 'fixed'", "go together"),
        (SIMULATED.replace("[sim", "driver = 'display'\n[sim"), "has no 'display'"),
        (MICRO_MANAGER.replace("1, ", ""), r"\[light_source\].*one position for each line"),
        (MICRO_MANAGER.replace("config_file", "#"), "Add the key 'config_file'"),
        (SIMULATED + "[light_source]", "names real devices"),
        ("", r"headed \[camera\]"),
    ],
)
def test_error_names_invalid_key(write_toml, text, message):
    with pytest.raises(InstrumentError, match=message):
        find_rig(write_toml(text))


def test_find_rig_precedence(write_toml, monkeypatch):
    assert find_rig().simulated and find_rig().is_default
    get_user_rig_path().write_text(FORMAT_1, encoding="utf-8")
    assert find_rig().name == "rig"
    monkeypatch.setenv("INSTRUMENT_RIG", str(write_toml(FORMAT_1, "second.toml")))
    assert find_rig().name == "second"
    assert find_rig(write_toml(FORMAT_1, "first.toml")).name == "first"
    assert find_rig("simulated").simulated and not find_rig("simulated").is_default


def test_a_missing_rig_never_falls_back(tmp_path, monkeypatch):
    for name in (tmp_path / "gone.toml", tmp_path, ""):
        with pytest.raises(InstrumentError, match="no rig file"):
            find_rig(name)
    monkeypatch.setenv("INSTRUMENT_RIG", "gone.toml")
    with pytest.raises(InstrumentError, match="from INSTRUMENT_RIG"):
        find_rig()


def test_scene_path_is_relative_to_rig_file(write_toml, tmp_path):
    config = find_rig(write_toml(SIMULATED + "scene = 'leaf.hdr'"))
    assert config.simulation.scene == str(tmp_path / "leaf.hdr")


def test_micro_manager_tables_share_a_configuration_relative_to_the_rig_file(write_toml, tmp_path):
    config = find_rig(write_toml(MICRO_MANAGER))
    tables = config.camera.settings, config.aperture.settings, config.light_source
    assert {settings.config_file for settings in tables} == {tmp_path / "lab.cfg"}
    assert config.light_source.positions == ("1", "Green")
    assert find_rig(write_toml(format_rig(config))) == config


def test_shipped_calibration_is_fallback_for_default_seed(write_toml):
    assert find_rig(write_toml(SIMULATED + "seed = 1")).active_calibration_path is None
    assert (
        find_rig(write_toml(SIMULATED + "sensor_shape = [96, 96]")).active_calibration_path is None
    )
    wired = find_rig(write_toml(SIMULATED.replace("[aperture]", "trigger = 'Line3'\n[aperture]")))
    assert wired.active_calibration_path == store.get_shipped_path("crooked")
    config = find_rig("simulated")
    assert config.active_calibration_path == store.get_shipped_path(config.simulation.preset)
    config.calibration_directory.mkdir()
    own_path = config.calibration_directory / "calibration-0001.json"
    own_path.touch()
    assert config.active_calibration_path == own_path

import io
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gui.projector.driver import DRIVER
from instrument.devices.drivers import Candidate
from instrument.rig import find_rig
from instrument.rig.find import get_user_rig_path
from tests.support.cli import run_cli
from tests.support.fake_camera import attach_cameras


@pytest.fixture(autouse=True)
def attached_devices(monkeypatch):
    """One camera, one port and one screen, none of which may be opened."""
    port = SimpleNamespace(device="COM7", description="FT232R")
    screen = Candidate("screen HDMI-1", {"screen": "HDMI-1"})
    monkeypatch.setattr("serial.tools.list_ports.comports", lambda: [port])
    monkeypatch.setattr("hid.enumerate", lambda vendor, product: [])
    monkeypatch.setattr("gui.projector.driver.DRIVER", replace(DRIVER, discover=lambda: [screen]))
    bus = attach_cameras(monkeypatch, "2100")
    yield
    assert not bus.cameras["2100"].is_open


def test_listing_writes_nothing():
    result = run_cli("init", "--list")
    assert all(word in result.out for word in ("serial 2100", "COM7 (FT232R)", "screen HDMI-1"))
    assert not get_user_rig_path().exists()


def test_init_writes_default_rig_without_overwriting():
    assert (
        run_cli("init", "--port", "COM7", "--baud", 115200, "--set", "camera.bit_depth=8").status
        == 0
    )
    assert "already exists" in run_cli("init", "--screen", "HDMI-1").err
    config = find_rig()
    assert (config.camera.settings.serial, config.camera.settings.bit_depth) == ("2100", 8)
    assert config.aperture.settings.model_dump() == {"port": "COM7", "baud": 115200}
    assert "# Sum this many pixels each way.\n# binning = 1" in config.path.read_text("utf-8")
    assert run_cli("init", "--screen", "HDMI-1", "--overwrite").status == 0
    assert find_rig().aperture.name == "display"


def test_init_prompts_on_terminal(monkeypatch):
    keyboard = io.StringIO("9\n3\n")
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    assert run_cli("init").status == 0
    assert find_rig().aperture.settings.port == "COM7"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Specify which aperture"),
        (["--aperture", "serial"], "--port PORT"),
        (["--aperture", "display"], "--screen NAME"),
        (["--aperture", "vialux"], "no aperture driver 'vialux'"),
        (["--port", "loop://"], "device name or socket"),
        (["--port", "COM7", "--set", "camera.exposure=3"], "Unknown key 'exposure'"),
    ],
)
def test_ambiguous_or_invalid_options_write_no_file(arguments, message):
    result = run_cli("init", *arguments)
    assert result.status == 1 and message in result.err
    assert not get_user_rig_path().exists()

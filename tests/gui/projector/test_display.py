import subprocess
import sys
import time
from contextlib import closing, contextmanager

import numpy as np
import pytest

from gui.projector.driver import DRIVER, DisplayAperture, DisplaySettings
from instrument.devices.contract import ApertureContract
from instrument.devices.serial.driver import SerialAperture
from instrument.devices.serial.port import SerialSettings
from instrument.errors import DeviceError
from tests.support.apertures import generate_patterns, open_null_modem
from tests.support.desktop import MONITOR_SHAPE, PRIMARY_COLUMNS, start_virtual_desktop

WHITE = np.ones(MONITOR_SHAPE, bool)


@pytest.fixture
def desktop(tmp_path):
    with start_virtual_desktop(tmp_path) as desktop:
        yield desktop


@pytest.fixture
def aperture(desktop):
    with closing(DisplayAperture(DisplaySettings(screen="dmd", refreshes=0))) as aperture:
        yield aperture


@contextmanager
def connect_through_bridge():
    """Yield a serial aperture served by `instrument bridge`, with no wait for refreshes."""
    with open_null_modem() as (host_port, device_port):
        options = ["--screen", "dmd", "--set", "refreshes=0", "--port", device_port]
        command = [sys.executable, "-m", "instrument", "bridge", "display", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as bridge:
            try:
                assert bridge.stderr.readline().startswith("Serving")
                with closing(SerialAperture(SerialSettings(port=host_port))) as aperture:
                    yield aperture
            finally:
                bridge.terminate()
        assert bridge.returncode == 0


class TestContract(ApertureContract):
    @pytest.fixture
    def shown(self, desktop):
        return lambda: desktop.read_pixels()[:, PRIMARY_COLUMNS:] == 0xFFFFFF


@pytest.mark.parametrize("scale", [1.0, 1.5])
def test_200_patterns_are_on_the_screen_when_acknowledged(tmp_path, scale):
    with start_virtual_desktop(tmp_path, scale) as desktop, connect_through_bridge() as aperture:
        assert aperture.info.shape == MONITOR_SHAPE
        for index, pattern in enumerate(generate_patterns(200, MONITOR_SHAPE)):
            aperture.show(pattern)
            assert desktop.displays_pattern(pattern), index


def test_qt_scaling_variables_are_overridden(desktop, monkeypatch):
    monkeypatch.setenv("QT_SCALE_FACTOR", "1.5")
    monkeypatch.setenv("QT_SCREEN_SCALE_FACTORS", "dmd=1.25")
    (pattern,) = generate_patterns(1, MONITOR_SHAPE)
    with closing(DisplayAperture(DisplaySettings(screen="dmd"))) as aperture:
        aperture.show(pattern)
        assert desktop.displays_pattern(pattern)


def test_unplugged_screen_raises_until_reconnected(desktop):
    with connect_through_bridge() as aperture:
        aperture.show(WHITE)
        desktop.disconnect_monitor()
        for message in ("Screen dmd was unplugged", "no screen named 'dmd'; found 'desk'"):
            with pytest.raises(DeviceError, match=message):
                aperture.show(WHITE)
            assert not desktop.read_pixels()[:, :PRIMARY_COLUMNS].any()
        desktop.connect_monitor()
        aperture.show(WHITE)
        assert desktop.displays_pattern(WHITE)


def test_terminated_desktop_session_raises(desktop, aperture):
    desktop.stop_server()
    with pytest.raises(DeviceError, match="desktop session ended"):
        aperture.show(WHITE)


def test_pattern_window_is_raised_above_covering_window(desktop, aperture):
    with closing(DisplayAperture(DisplaySettings(screen="dmd"))) as covering_aperture:
        started = time.monotonic()
        covering_aperture.show(~WHITE)
        assert time.monotonic() - started >= 3 / 60
        aperture.show(WHITE)
        assert desktop.displays_pattern(WHITE)


def test_screens_are_listed_by_name(desktop):
    assert [candidate.settings for candidate in DRIVER.discover()] == [
        {"screen": "desk"},
        {"screen": "dmd"},
    ]


def test_frame_period_follows_refresh_rate(aperture):
    assert aperture.frame_period_us == pytest.approx(1e6 / 60, rel=0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a desktop")
def test_no_desktop_is_explained(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(DeviceError, match=r"Qt cannot start.*(set DISPLAY|apt install)"):
        DisplayAperture(DisplaySettings(screen="dmd"))

import pytest

from instrument.devices.basler import driver
from instrument.devices.basler.settings import BaslerSettings
from instrument.errors import DeviceError
from tests.support.fake_camera import attach_cameras


@pytest.mark.parametrize(
    ("attached", "serial", "message"),
    [
        ([], None, r"No Basler camera was found on USB.*cable"),
        (["1"], "7", "Camera 7 is not attached; found 1"),
        (["1", "2"], None, r"Several cameras.*Set serial"),
    ],
)
def test_open_requires_exactly_one_match(monkeypatch, attached, serial, message):
    attach_cameras(monkeypatch, *attached)
    with pytest.raises(DeviceError, match=message):
        driver.open_camera(BaslerSettings(serial=serial))


def test_camera_is_selected_by_serial_on_usb_only(monkeypatch):
    bus = attach_cameras(monkeypatch, "1", "2")
    assert driver.open_camera(BaslerSettings(serial=2)).info.serial == "2"
    assert bus.layers_searched == ["BaslerUsb"]

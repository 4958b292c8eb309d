"""The constraints of real cameras that pylon's emulator lacks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from instrument import system
from instrument.devices.basler import camera as camera_module
from instrument.devices.basler.camera import BaslerCamera
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.contract import CameraContract
from instrument.errors import DeviceError
from tests.support.fake_camera import FakeCamera, FakeNode

SCENE = np.random.default_rng(0).integers(0, 4096, (64, 128))


@pytest.fixture
def device():
    return FakeCamera(SCENE)


@pytest.fixture
def camera(device):
    return BaslerCamera(device, BaslerSettings())


class TestFakeCameraContract(CameraContract):
    @pytest.fixture
    def illuminate(self, device):
        return lambda level: setattr(device, "scene", np.full(SCENE.shape, level * 4095))


@given(st.data())
def test_any_region_is_exact_despite_coarse_increments(data):
    top, left = (data.draw(st.integers(0, size - 1)) for size in SCENE.shape)
    height = data.draw(st.none() | st.integers(1, 64 - top))
    width = data.draw(st.none() | st.integers(1, 128 - left))
    device = FakeCamera(SCENE)
    settings = BaslerSettings(offset_y=top, offset_x=left, height=height, width=width)
    camera = BaslerCamera(device, settings)
    expected = SCENE[top:, left:][:height, :width]
    assert np.array_equal(camera.grab(), expected)
    assert (camera.info.shape, camera.info.offset) == (expected.shape, (top, left))
    assert (device.PixelFormat.Value, camera.info.bit_depth) == ("Mono12p", 12)


def test_eight_bit_counts_stay_in_the_low_bits(device):
    camera = BaslerCamera(device, BaslerSettings(bit_depth=8))
    frame = camera.grab()
    assert (frame.dtype, camera.info.bit_depth) == (np.uint16, 8)
    assert np.array_equal(frame, SCENE >> 4)


def test_configure_returns_read_back_values(camera):
    applied = camera.configure(1000.7, 1.1)
    assert (applied.exposure_us, applied.gain_db) == (1000.0, 1.0)


def test_older_node_names_give_fixed_gain():
    class OlderCamera(FakeCamera):
        def render_frame(self):
            return (self.scene * (self.GainRaw.Value == 36)).astype(np.uint16)

    device = OlderCamera(SCENE)
    device.ExposureTimeAbs, device.GainRaw = device.ExposureTime, FakeNode(300, 36, 512)
    del device.ExposureTime, device.Gain
    camera = BaslerCamera(device, BaslerSettings())
    assert vars(camera.configure(2000, 6)) == {"exposure_us": 2000.0, "gain_db": 0.0}
    assert np.array_equal(camera.grab(), SCENE)


def test_binning_needs_no_mode_nodes(device):
    device.BinningHorizontal, device.BinningVertical = FakeNode(4, 1, 4), FakeNode(4, 1, 4)
    assert BaslerCamera(device, BaslerSettings(binning=2)).info.binning == 2
    assert (device.BinningHorizontal.Value, device.BinningVertical.Value) == (2, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"width": 129}, "128 columns"),
        ({"offset_y": 64}, "64 rows"),
        ({"binning": 2}, "bins 1 pixels at most"),
    ],
)
def test_invalid_settings_raise_and_release_camera(device, settings, message):
    with pytest.raises(DeviceError, match=message):
        BaslerCamera(device, BaslerSettings(**settings))
    assert not device.is_open


def test_camera_in_use_is_reported(device):
    device.is_in_use = True
    with pytest.raises(DeviceError, match=r"in use by another program.*pylon Viewer"):
        BaslerCamera(device, BaslerSettings())


def test_failed_frames_are_retried_and_never_returned(device, camera):
    device.injected_faults = ["Payload data has been discarded", "The buffer was cancelled"]
    assert np.array_equal(camera.grab(), SCENE)
    device.injected_faults = ["Payload data has been discarded"] * camera_module.MAX_ATTEMPTS
    with pytest.raises(DeviceError, match="Payload data has been discarded"):
        camera.grab()
    assert np.array_equal(camera.grab(), SCENE)


def test_late_frame_is_discarded(device, camera, monkeypatch):
    monkeypatch.setattr(camera_module, "READOUT_TIMEOUT_S", 0.0)
    device.injected_faults = ["late"]
    camera.grab()
    device.scene = SCENE // 2
    assert np.array_equal(camera.grab(), SCENE // 2)


def test_frame_after_keyboard_interrupt_is_discarded(device, camera, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(device, "RetrieveResult", raise_interrupt)
        camera.grab()
    device.scene = SCENE // 2
    assert np.array_equal(camera.grab(), SCENE // 2)


def test_unplug_interrupts_long_exposure(device, camera):
    camera.configure(1e7, 0)
    device.injected_faults = ["removed"]
    with pytest.raises(DeviceError, match="unplugged"):
        camera.grab()
    assert device.timeouts_ms == [100]


def test_low_usb_memory_limit_is_reported(device, camera, monkeypatch):
    monkeypatch.setattr(system, "read_usb_memory_mb", lambda: 16)
    device.injected_faults = [
        "Failed to submit transfer status=3792764924"
    ] * camera_module.MAX_ATTEMPTS
    with pytest.raises(DeviceError, match=r"only 16 MB.*usbfs_memory_mb"):
        camera.grab()

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from instrument.devices.basler.emulator import EmulatedCamera
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.contract import CameraContract
from instrument.devices.serial.driver import SerialAperture
from instrument.devices.serial.port import SerialSettings
from instrument.devices.serial.server import ApertureServer
from instrument.errors import DeviceError
from tests.support.apertures import MemoryDisplay, generate_patterns, needs_pty, serve_on_pty

SHAPE = (40, 52)


@pytest.fixture
def signal():
    return np.zeros(SHAPE, np.uint16)


@pytest.fixture(params=[8, 12])
def camera(request, signal):
    settings = BaslerSettings(height=SHAPE[0], width=SHAPE[1], bit_depth=request.param)
    with closing(EmulatedCamera(settings, lambda applied: signal)) as camera:
        yield camera


class TestEmulatedCameraContract(CameraContract):
    @pytest.fixture
    def illuminate(self, signal, camera):
        return lambda level: signal.fill(int(level * (2**camera.info.bit_depth - 1)))


@needs_pty
def test_frames_match_masks_despite_failed_buffers():
    display = MemoryDisplay(SHAPE)
    counts = np.random.default_rng(1).integers(1, 4096, SHAPE, np.uint16)
    settings = BaslerSettings(height=SHAPE[0], width=SHAPE[1])
    with (
        serve_on_pty(ApertureServer(display).handle_bytes) as port,
        closing(SerialAperture(SerialSettings(port=port))) as aperture,
        closing(EmulatedCamera(settings, lambda applied: counts * display.pattern)) as camera,
    ):
        for index, mask in enumerate(generate_patterns(60, SHAPE)):
            aperture.show(mask)
            if index % 20 == 7:
                camera.fail_grabs(2)
            assert np.array_equal(camera.grab(), counts * mask), index


def test_grab_works_from_another_thread(camera, signal):
    signal.fill(77)
    with ThreadPoolExecutor(1) as pool:
        assert (pool.submit(camera.grab).result() == 77).all()


def test_persistent_failed_buffers_are_reported(camera):
    camera.fail_grabs(100)
    with pytest.raises(DeviceError, match=r"frames in a row were lost.*incompletely grabbed"):
        camera.grab()


@pytest.mark.parametrize("prior_frame_count", [0, 1])
def test_frames_after_unplug_are_rejected(camera, prior_frame_count):
    for _ in range(prior_frame_count):
        camera.grab()
    camera.unplug()
    with pytest.raises(DeviceError, match="unplugged"):
        camera.grab()
    with pytest.raises(DeviceError, match="unplugged"):
        camera.configure(1000, 0)

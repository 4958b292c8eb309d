import time
from contextlib import closing

import numpy as np
import pytest

from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.serial.driver import SerialAperture, SerialSettings
from instrument.errors import DeviceError
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.simulator.device_emulator import DeviceEmulator

SHAPE = (48, 64)
PATTERN = np.kron(np.random.default_rng(0).random((6, 8)) < 0.5, np.ones((8, 8), bool))


@pytest.fixture
def station():
    bench = Bench.from_preset("aligned", sensor_shape=SHAPE)
    bench.scene = scenes.laser(550)
    with closing(DeviceEmulator(bench)) as station:
        yield station


def grab_frame(station, exposure_us, **settings):
    with closing(station.open_camera(BaslerSettings(**settings))) as camera:
        camera.configure(exposure_us, 0.0)
        return camera.grab()


def test_camera_sees_pattern_sent_over_noisy_link(station):
    with closing(SerialAperture(SerialSettings(port=station.port))) as aperture:
        assert aperture.info.serial == station.bench.name
        station.garbled_requests = station.garbled_replies = 1
        aperture.show(PATTERN)
        assert station.garbled_requests == station.garbled_replies == 0
        assert ((grab_frame(station, 5000) > 1500) == PATTERN).all()


def test_region_binning_and_depth_are_applied(station):
    station.aperture.show(PATTERN)
    frame = grab_frame(station, 1000, binning=2, offset_x=4, offset_y=8, height=12, bit_depth=8)
    assert ((frame > 80) == PATTERN[::2, ::2][8:20, 4:]).all()
    assert frame.max() == pytest.approx(4 * (600 + 32) / 16, rel=0.05)


def test_region_beyond_sensor_is_rejected(station):
    with pytest.raises(DeviceError, match="48 rows and 64 columns"):
        station.open_camera(BaslerSettings(offset_x=8, width=64))


def test_link_is_limited_by_baud_rate():
    noise = np.random.default_rng(0).random(SHAPE) < 0.5
    with (
        closing(DeviceEmulator(Bench.from_preset("aligned", sensor_shape=SHAPE), 38400)) as station,
        closing(SerialAperture(SerialSettings(port=station.port))) as aperture,
    ):
        start = time.perf_counter()
        aperture.show(noise)
        assert time.perf_counter() - start > noise.size / 8 * 10 / 38400

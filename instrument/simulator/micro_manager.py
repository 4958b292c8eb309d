"""A simulated bench as Python devices of the real Micro-Manager core. Needs pymmcore-plus."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import DTypeLike
from pymmcore_plus.experimental.unicore import SimpleCameraDevice, SLMDevice
from typing_extensions import override

from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectCamera


class BenchCameraDevice(SimpleCameraDevice):
    """The bench's sensor, with 12 significant bits in 16 and a Gain property in dB."""

    def __init__(self, bench: Bench) -> None:
        self._camera = DirectCamera(bench)
        self._settings = self._camera.configure(5000, 0)
        super().__init__()
        min_us, max_us = self._camera.info.exposure_range_us
        self.set_property_limits("Exposure", (min_us / 1000, max_us / 1000))
        self.set_property_limits("Gain", self._camera.info.gain_range_db)

    def get_camera_id(self) -> str:
        """Return the bench's name, as the serial number."""
        return self._camera.info.serial

    def get_gain(self) -> float:
        """Return the gain in dB."""
        return self._settings.gain_db

    def set_gain(self, gain_db: float) -> None:
        """Set the gain in dB."""
        self._settings = self._camera.configure(self._settings.exposure_us, gain_db)

    @override
    def get_exposure(self) -> float:
        return self._settings.exposure_us / 1000

    @override
    def set_exposure(self, exposure: float) -> None:
        self._settings = self._camera.configure(1000 * exposure, self._settings.gain_db)

    @override
    def sensor_shape(self) -> tuple[int, int]:
        return self._camera.info.shape

    @override
    def dtype(self) -> DTypeLike:
        return np.uint16

    @override
    def snap(self, buffer: np.ndarray) -> Mapping:
        buffer[:] = self._camera.grab()
        return {}


class BenchSlmDevice(SLMDevice):
    """The bench's aperture. A loaded image takes effect when it is displayed."""

    def __init__(self, bench: Bench) -> None:
        super().__init__()
        self._bench, self._pattern = bench, bench.pattern
        self.register_property("SerialNumber", default_value=bench.name, is_read_only=True)

    @override
    def shape(self) -> tuple[int, ...]:
        return self._bench.optics.mirror_shape

    @override
    def dtype(self) -> DTypeLike:
        return np.uint8

    @override
    def set_image(self, pixels: np.ndarray) -> None:
        self._pattern = pixels >= 128

    @override
    def display_image(self) -> None:
        self._bench.show(self._pattern)

    @override
    def set_exposure(self, interval_ms: float) -> None:
        """Ignore the interval: the pattern stays until the next."""

    @override
    def get_exposure(self) -> float:
        return 0.0

"""The smallest plug-in: a camera and an aperture in memory."""

import numpy as np
from pydantic import Field

from instrument.devices.drivers import Candidate, Driver, Settings
from instrument.devices.interfaces import ApertureInfo, CameraInfo, CameraSettings
from instrument.errors import DeviceError


class ToySettings(Settings):
    size: int = Field(default=32, ge=2, description="Rows and columns.")


class ToyCamera:
    def __init__(self, settings):
        shape = (settings.size, settings.size)
        self.info = CameraInfo("Toy camera", "1", shape, (0, 0), 1, 10, (10.0, 1e6), (0.0, 0.0))
        self.light, self._exposure_us, self._is_open = 0.5, 1000.0, True

    def configure(self, exposure_us, gain_db):
        self._exposure_us = float(np.clip(exposure_us, *self.info.exposure_range_us))
        return CameraSettings(self._exposure_us, 0.0)

    def grab(self):
        if not self._is_open:
            raise DeviceError("The toy camera is closed. Reconnect it.")
        fill_fraction = min(1, self.light * self._exposure_us / 1000)
        frame = np.full(self.info.shape, round(1023 * fill_fraction), np.uint16)
        frame[0] = 0  # a masked row, as many sensors have
        return frame

    def close(self):
        self._is_open = False


class ToyAperture:
    def __init__(self, settings):
        self.info = ApertureInfo("Toy aperture", "1", (settings.size, settings.size))
        self.mirrors, self._is_open = None, True

    def preload(self, patterns):
        """Do nothing: this device has no pattern memory."""

    def show(self, pattern):
        if not self._is_open or pattern.shape != self.info.shape:
            raise DeviceError("The toy aperture is closed, or the pattern does not fit it.")
        self.mirrors = pattern.copy()

    def close(self):
        self._is_open = False


CAMERA = Driver("a toy camera", ToySettings, ToyCamera, lambda: [Candidate("Toy camera", {})])
APERTURE = Driver("a toy aperture", ToySettings, ToyAperture)

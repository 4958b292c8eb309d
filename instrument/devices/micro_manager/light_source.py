"""A filter wheel or a monochromator, and a shutter, of a Micro-Manager configuration."""

import math
import time

from instrument.devices.micro_manager.core import CoreDevice, open_core
from instrument.devices.micro_manager.settings import LightSourceSettings
from instrument.errors import DeviceError

_MOVE_TIMEOUT_MS = 60_000
_WAVELENGTH_TOLERANCE_NM = 0.5


class LightSource(CoreDevice):
    """Selects the light that reaches the tile. Failures raise `DeviceError`.

    While it is open, the core's automatic shutter is off. Closing selects the lamp, or else the
    original position, and restores the shutter.
    """

    def __init__(self, settings: LightSourceSettings) -> None:
        self.settings = settings
        super().__init__(open_core(settings))

    def get_line_position(self, wavelength_nm: float) -> str | None:
        """Return the position that gives `wavelength_nm`, or None if no filter does."""
        if not self.settings.positions:
            return f"{wavelength_nm:g}"
        positions = dict(zip(self.settings.lines_nm, self.settings.positions, strict=True))
        return positions.get(wavelength_nm)

    def select_position(self, position: str) -> None:
        """Move to `position`, verify it by reading it back, and open the shutter."""
        device, name = self.settings.device, self.settings.property
        with self._guard_call(f"set {device}'s {name} to {position}"):
            self._move_device(position)
            actual = str(self._core.getProperty(device, name))
            self._set_shutter(True)
        if actual != position and not self._is_same_wavelength(actual, position):
            raise DeviceError(
                f"{device}'s {name} is {actual} after it was set to {position}. Check its range, "
                "and that it can move."
            )
        time.sleep(self.settings.settle_s)

    def close_shutter(self) -> None:
        """Close the shutter, if there is one."""
        with self._guard_call("close the shutter"):
            self._set_shutter(False)
        time.sleep(self.settings.settle_s)

    def _is_same_wavelength(self, actual: str, requested: str) -> bool:
        tolerance_nm = 0 if self.settings.positions else _WAVELENGTH_TOLERANCE_NM
        try:
            return math.isclose(float(actual), float(requested), abs_tol=tolerance_nm)
        except ValueError:
            return False

    def _move_device(self, position: str) -> None:
        device, name = self.settings.device, self.settings.property
        # Devices that are written in Python do not convert text to the property's type.
        value_type = self._core.getPropertyType(device, name).to_python() or str
        self._core.setProperty(device, name, value_type(position))
        self._core.waitForDevice(device)

    def _set_shutter(self, is_open: bool) -> None:
        if shutter := self.settings.shutter:
            self._core.setShutterOpen(shutter, is_open)
            self._core.waitForDevice(shutter)

    def _initialize(self) -> None:
        core, settings = self._core, self.settings
        self._original_position = str(core.getProperty(settings.device, settings.property))
        allowed = core.getAllowedPropertyValues(settings.device, settings.property)
        for position in filter(None, (*settings.positions, settings.lamp_position)):
            if allowed and position not in map(str, allowed):
                raise DeviceError(
                    f"{settings.device} has no position '{position}'. In the rig file, choose "
                    f"from {', '.join(map(str, allowed))}."
                )
        self._was_automatic, self._original_timeout_ms = core.getAutoShutter(), core.getTimeoutMs()
        self._was_shutter_open = False
        if settings.shutter:
            self._select_label(settings.shutter, "", "Shutter")
            self._was_shutter_open = core.getShutterOpen(settings.shutter)
            core.setAutoShutter(self._was_automatic and core.getShutterDevice() != settings.shutter)
        core.setTimeoutMs(max(self._original_timeout_ms, _MOVE_TIMEOUT_MS))

    def _shut_down(self) -> None:
        self._core.setAutoShutter(self._was_automatic)
        self._set_shutter(self._was_shutter_open)
        self._move_device(self.settings.lamp_position or self._original_position)
        self._core.setTimeoutMs(self._original_timeout_ms)

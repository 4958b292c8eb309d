"""An open rig."""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, Self

from instrument.devices.interfaces import Aperture, Camera
from instrument.devices.triggering import is_triggered, require_sequence_support
from instrument.errors import DeviceError
from instrument.locking import acquire_machine_lock
from instrument.rig.config import RigConfig
from instrument.rig.simulated import SimulatedDevices
from instrument.simulator.bench import Bench


class Rig:
    """Both devices, open and locked for this process. `simulator` is None on a real bench."""

    camera: Camera
    aperture: Aperture

    def __init__(self, config: RigConfig) -> None:
        self.config = config
        self.simulator: SimulatedDevices | None = None
        self._device_stack = ExitStack()
        with ExitStack() as stack:
            if config.simulation is not None:
                simulator = SimulatedDevices(config, config.simulation)
                self.simulator = stack.enter_context(closing(simulator))
            else:
                stack.enter_context(
                    acquire_machine_lock(_get_lock_name(config), f"The rig {config.name}")
                )
            stack.callback(self._device_stack.close)
            self.camera, self.aperture = self._connect_devices()
            if is_triggered(self.camera):
                require_sequence_support(self.aperture)
            self._exit_stack = stack.pop_all()

    @property
    def simulated(self) -> bool:
        """Whether the devices are simulated."""
        return self.config.simulated

    @property
    def bench(self) -> Bench | None:
        """The simulated bench, or None for real devices."""
        return self.simulator.bench if self.simulator else None

    def reconnect(self) -> None:
        """Reopen both devices, which resets their settings and stored patterns.

        Raises `DeviceError` if one fails to open or is another device; the call may be retried.
        """
        self._device_stack.close()
        camera, aperture = self._connect_devices()
        for old, new in ((self.camera.info, camera.info), (self.aperture.info, aperture.info)):
            if (old.model, old.serial, old.shape) != (new.model, new.serial, new.shape):
                self._device_stack.close()
                raise DeviceError(
                    f"Expected {old.model} {old.serial}, but {new.model} {new.serial} is "
                    "connected. Reconnect the original device, or open the rig again."
                )
        self.camera, self.aperture = camera, aperture

    def close(self) -> None:
        """Park the mirrors and release the devices and the lock. Closing twice is safe."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect_devices(self) -> list[Any]:
        devices, failures = [], []
        for opener in self._get_openers():
            try:
                devices.append(self._device_stack.enter_context(closing(opener())))
            except DeviceError as error:
                failures.append(error)
        if failures:
            self._device_stack.close()
            raise DeviceError("\n".join(map(str, failures))) from failures[0]
        return devices

    def _get_openers(self) -> tuple[Callable[[], Any], Callable[[], Any]]:
        if self.simulator:
            return self.simulator.open_camera, self.simulator.open_aperture
        return self.config.camera.open, self.config.aperture.open


def open_rig(config: RigConfig) -> Rig:
    """Open both devices, or raise one error that lists each that failed."""
    return Rig(config)


def _get_lock_name(config: RigConfig) -> str:
    """Return a name that is the same for every path to one rig file."""
    identity = bytes(config.path.resolve()) if config.path else b""
    return hashlib.sha256(identity).hexdigest()[:16]

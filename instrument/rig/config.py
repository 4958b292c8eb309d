"""The contents of a rig file, and the locations of the files that belong to the rig."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibration import store
from instrument.devices.basler.settings import BaslerSettings
from instrument.devices.drivers import Driver
from instrument.devices.micro_manager.settings import LightSourceSettings
from instrument.simulator.presets import DEFAULT_SEED
from instrument.simulator.settings import SimulationSettings
from instrument.system import get_config_directory


@dataclass(frozen=True)
class DeviceConfig:
    """One device table of a rig file: the driver's name, the driver and its validated settings."""

    name: str
    driver: Driver[Any, Any]
    settings: Any

    def open(self) -> Any:
        """Open the device. Raises `DeviceError` on failure."""
        return self.driver.open(self.settings)


@dataclass(frozen=True)
class RigConfig:
    """A validated rig file.

    `path` is None for the built-in simulated bench, and `is_default` is True if that bench is used
    because no rig was named or configured.
    """

    path: Path | None
    camera: DeviceConfig
    aperture: DeviceConfig
    simulation: SimulationSettings | None
    is_default: bool = False
    light_source: LightSourceSettings | None = None

    @property
    def name(self) -> str:
        """The stem of the rig file, or "simulated"."""
        return self.path.stem if self.path else "simulated"

    @property
    def simulated(self) -> bool:
        """Whether the devices are simulated."""
        return self.simulation is not None

    @property
    def calibration_directory(self) -> Path:
        """The directory of the rig's calibrations. It may not exist yet."""
        return (
            self.path.parent if self.path else get_config_directory()
        ) / f"{self.name}.calibrations"

    @property
    def active_calibration_path(self) -> Path | None:
        """The rig's latest calibration file, or else the one shipped for this simulated bench."""
        return (
            store.find_latest_path(self.calibration_directory) or self._find_shipped_calibration()
        )

    def _find_shipped_calibration(self) -> Path | None:
        simulation, camera = self.simulation, self.camera.settings
        if simulation is None or simulation.seed != DEFAULT_SEED or simulation.sensor_shape:
            return None
        # The trigger wire changes no device's identity or geometry.
        if (
            self.aperture.name != "serial"
            or camera.model_copy(update={"trigger": None}).model_dump()
            != BaslerSettings().model_dump()
        ):
            return None
        shipped_path = store.get_shipped_path(simulation.preset)
        return shipped_path if shipped_path.exists() else None

"""Connection of the drivers that a rig file names to a simulated bench."""

from instrument.devices.dlpc900.aperture import Dlpc900
from instrument.devices.fixed import FixedMask, FixedSettings
from instrument.devices.interfaces import Aperture, Camera
from instrument.devices.micro_manager.camera import MicroManagerCamera
from instrument.devices.micro_manager.slm import MicroManagerSlm
from instrument.devices.serial.driver import SerialAperture
from instrument.rig.config import RigConfig
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.simulator.device_emulator import BAUD_RATE, DeviceEmulator
from instrument.simulator.dlpc900.controller import (
    DLP6500,
    DLP6500_SHAPE,
    DLP9000,
    DLP9000_SHAPE,
    Dlpc900Emulator,
)
from instrument.simulator.dlpc900.usb import EmulatedHid
from instrument.simulator.sensor import BIT_DEPTH
from instrument.simulator.settings import SimulationSettings

_DMD_MODELS = {"DLP6500": (DLP6500, DLP6500_SHAPE), "DLP9000": (DLP9000, DLP9000_SHAPE)}


class SimulatedDevices:
    """The simulated hardware of a rig. Like real hardware, it persists across reconnections."""

    def __init__(self, config: RigConfig, simulation: SimulationSettings) -> None:
        self._config = config
        dmd, dmd_shape = _DMD_MODELS[simulation.dmd]
        self.bench = Bench.from_preset(
            simulation.preset,
            simulation.seed,
            sensor_shape=simulation.sensor_shape,
            mirror_shape=dmd_shape if config.aperture.name == "dlpc900" else None,
            lamp=simulation.lamp,
        )
        is_wired = getattr(config.camera.settings, "trigger", None) is not None
        self.bench.real_time = is_wired if simulation.real_time is None else simulation.real_time
        self.bench.prerendered = simulation.prerendered
        self._dlpc900 = Dlpc900Emulator(self.bench.show, self.bench)
        self._dlpc900.dmd = dmd
        if simulation.scene != self.bench.scene.name:
            self.bench.scene = scenes.load_scene(simulation.scene)
        self.station = DeviceEmulator(
            self.bench, getattr(config.aperture.settings, "baud", BAUD_RATE)
        )

    def open_camera(self) -> Camera:
        """Open the rig's camera driver on the simulated bench."""
        camera = self._config.camera
        if camera.name == "micro-manager":
            from instrument.simulator.micro_manager_core import open_bench_core

            bit_depth = camera.settings.bit_depth or BIT_DEPTH
            settings = camera.settings.model_copy(update={"bit_depth": bit_depth})
            return MicroManagerCamera(settings, open_bench_core(self.bench))
        return self.station.open_camera(camera.settings)

    def open_aperture(self) -> Aperture:
        """Open the rig's aperture driver on the simulated bench."""
        aperture = self._config.aperture
        if aperture.name == "micro-manager":
            from instrument.simulator.micro_manager_core import open_bench_core

            return MicroManagerSlm(aperture.settings, open_bench_core(self.bench))
        if aperture.name == "fixed":
            return FixedMask(FixedSettings(label=self.bench.name))
        if aperture.name == "dlpc900":
            return Dlpc900(EmulatedHid(self._dlpc900), self.bench.name)
        return SerialAperture(aperture.settings.model_copy(update={"port": self.station.port}))

    def close(self) -> None:
        """Stop the device emulator."""
        self.station.close()

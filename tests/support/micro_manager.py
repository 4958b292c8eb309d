"""A simulated bench with a light source, as the devices of a Micro-Manager configuration file."""

import mm_test_adapters
from pymmcore_plus.experimental.unicore import GenericDevice, ShutterDevice, StateDevice

from instrument.simulator import scenes
from instrument.simulator.micro_manager import BenchCameraDevice, BenchSlmDevice

ADAPTER_DIRECTORY = mm_test_adapters.device_adapter_path()
FILTERS_NM = {"Open": 0, "Blue": 450, "Green": 532, "Amber": 590, "Red": 635}


class LabHardware:
    """The state that outlives a core. `current` is the one that new devices attach to."""

    current = None

    def __init__(self, bench):
        self.bench, self.sample = bench, scenes.create_white_tile()
        self.wavelength_nm, self.is_shutter_open, self.is_jammed = 0, True, False
        self.load_count = 0
        self.update_scene()

    def move_to(self, wavelength_nm):
        if not self.is_jammed:
            self.wavelength_nm = wavelength_nm
            self.update_scene()

    def update_scene(self):
        lit_scene = scenes.laser(self.wavelength_nm) if self.wavelength_nm else self.sample
        self.bench.scene = lit_scene if self.is_shutter_open else scenes.cap()


class LabCamera(BenchCameraDevice):
    def __init__(self):
        LabHardware.current.load_count += 1
        super().__init__(LabHardware.current.bench)


class LabSlm(BenchSlmDevice):
    def __init__(self):
        super().__init__(LabHardware.current.bench)


class LabShutter(ShutterDevice):
    def get_open(self):
        return LabHardware.current.is_shutter_open

    def set_open(self, open):
        LabHardware.current.is_shutter_open = open
        LabHardware.current.update_scene()


class LabWheel(StateDevice):
    def __init__(self):
        super().__init__(enumerate(FILTERS_NM))

    def get_state(self):
        return list(FILTERS_NM.values()).index(LabHardware.current.wavelength_nm)

    def set_state(self, position):
        LabHardware.current.move_to(list(FILTERS_NM.values())[position])


class LabMonochromator(GenericDevice):
    def __init__(self):
        super().__init__()
        self.register_property(
            "Wavelength",
            property_type=float,
            getter=lambda device: LabHardware.current.wavelength_nm,
            setter=lambda device, nm: LabHardware.current.move_to(nm),
        )


def write_lab_configuration(directory, selector="Wheel"):
    """Write lab.cfg, with `selector` ("Wheel" or "Monochromator") in front of the lamp."""
    labels = ("Camera", "Slm", "Shutter", selector)
    lines = [f"#py pyDevice,{label},{__name__},Lab{label}" for label in labels]
    lines += ["Property,Core,Initialize,1", "#py Property,Core,Camera,Camera"]
    path = directory / "lab.cfg"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path

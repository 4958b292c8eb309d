"""The commands on a rig whose devices come from a Micro-Manager configuration file."""

import builtins
from pathlib import Path

import numpy as np
import pytest

from calibration import Calibration
from instrument import read_cube
from instrument.rig import find_rig, open_rig
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from tests.support.calibrating import use_virtual_time
from tests.support.cli import run_cli
from tests.support.micro_manager import ADAPTER_DIRECTORY, LabHardware, write_lab_configuration

WHEEL = {
    "device": "Wheel",
    "lines_nm": "[450, 532, 590, 635]",
    "positions": '["Blue", "Green", "Amber", "Red"]',
    "lamp_position": "Open",
    "shutter": "Shutter",
}
MONOCHROMATOR = {"device": "Monochromator", "property": "Wavelength", "lamp_position": 0}


@pytest.fixture
def hardware(monkeypatch):
    bench = Bench.from_preset("crooked", sensor_shape=(104, 168), mirror_shape=(200, 224))
    monkeypatch.setattr(LabHardware, "current", LabHardware(bench))
    monkeypatch.setattr(builtins, "input", lambda: pytest.fail("an operator was prompted"))
    monkeypatch.setattr("instrument.workflows.calibrate.write_report", lambda path, _: path)
    with use_virtual_time():
        yield LabHardware.current


def run_successfully(*arguments):
    result = run_cli(*arguments)
    assert result.status == 0, result.err
    return result


def initialize_rig(directory, light_source):
    keys = {f"light_source.{key}": value for key, value in light_source.items()}
    keys |= {"light_source.settle_s": 0, "camera.bit_depth": 12}
    keys |= {"camera.adapter_directory": ADAPTER_DIRECTORY}
    if light_source is WHEEL:  # the other rigs have a fixed gain
        keys["camera.gain_property"] = "Gain"
    path = write_lab_configuration(directory, light_source["device"])
    run_successfully(
        "init", "--micro-manager", path, *(f"--set={key}={value}" for key, value in keys.items())
    )


def test_unattended_calibration_white_and_capture(hardware, tmp_path, monkeypatch):
    initialize_rig(tmp_path, WHEEL)
    monkeypatch.setattr("instrument.system.probe_qt_failure", lambda: None)
    findings = {item["subject"]: item for item in run_cli("doctor", "--json").json["findings"]}
    subjects = ("Micro-Manager", "Camera", "Aperture", "Light source")
    assert [findings[subject]["status"] for subject in subjects] == ["ok"] * 4

    hardware.load_count = 0
    steps = run_successfully("calibrate", "--json").json["steps"]
    assert [step["verdict"] for step in steps] == ["pass"] * 8
    assert hardware.load_count == 1
    assert (hardware.wavelength_nm, hardware.is_shutter_open) == (0, True)

    run_successfully("white", "--backend", "tv")
    hardware.sample = scenes.create_tile(0.4)
    hardware.update_scene()
    run_successfully("capture", "--backend", "tv", "--out", tmp_path / "grey")
    cube = read_cube(tmp_path / "grey" / "cube.npz")
    assert cube.unit == "reflectance" and not cube.provenance.simulated
    assert np.nanmean(cube.values) == pytest.approx(0.4, abs=0.01)


def test_monochromator_sweep_prompts_only_for_cap_without_shutter(hardware, tmp_path, monkeypatch):
    initialize_rig(tmp_path, MONOCHROMATOR)
    prompted_nm = []

    def toggle_lens_cap():
        prompted_nm.append(hardware.wavelength_nm)
        hardware.is_shutter_open = not hardware.is_shutter_open
        hardware.update_scene()
        return ""

    monkeypatch.setattr(builtins, "input", toggle_lens_cap)
    path = run_successfully("calibrate", "--lines", "450:650:50", "--json").json["calibration"]
    assert prompted_nm == [0, 550]
    curve = Calibration.load(Path(path)).geometry.curve
    true_span_px = np.ptp(hardware.bench.optics.compute_shift_px(np.array([450, 650])))
    assert np.ptp(curve.compute_shift_px([450, 650])) == pytest.approx(true_span_px, abs=0.1)


def test_jammed_monochromator_stops_calibration(hardware, tmp_path):
    initialize_rig(tmp_path, MONOCHROMATOR | {"shutter": "Shutter"})
    hardware.is_jammed = True
    result = run_cli("calibrate", "--lines", "450,532,635")
    assert result.status == 1 and "after it was set to 532" in result.err
    assert find_rig().active_calibration_path is None


def test_reconnect_loads_configuration_again(hardware, tmp_path):
    initialize_rig(tmp_path, WHEEL)
    with open_rig(find_rig()) as rig:
        rig.reconnect()
        assert rig.camera.grab().shape == (104, 168) and hardware.load_count == 2


def test_simulated_rig_can_use_both_drivers():
    run_successfully(
        "init", "--simulated", "--aperture", "micro-manager", "--set", "camera.driver=micro-manager"
    )
    with open_rig(find_rig()) as rig:
        rig.camera.configure(1000, 0)
        rig.bench.settle_s, closed_mean = 0, rig.camera.grab().mean()
        rig.aperture.show(np.full(rig.aperture.info.shape, not rig.bench.optics.inverted))
        assert rig.camera.info.bit_depth == 12 and rig.camera.grab().mean() > 2 * closed_mean

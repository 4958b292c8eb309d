"""The drivers on the real MMCore: with its C++ demo adapter, and with Python devices."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from instrument.devices.contract import ApertureContract, CameraContract
from instrument.devices.micro_manager.camera import MicroManagerCamera
from instrument.devices.micro_manager.core import open_core
from instrument.devices.micro_manager.light_source import LightSource
from instrument.devices.micro_manager.settings import (
    LightSourceSettings,
    MicroManagerCameraSettings,
    MicroManagerSlmSettings,
)
from instrument.devices.micro_manager.slm import MicroManagerSlm
from instrument.errors import DeviceError
from instrument.simulator.bench import Bench
from instrument.simulator.micro_manager import BenchCameraDevice
from instrument.simulator.micro_manager_core import open_bench_core
from tests.support.micro_manager import ADAPTER_DIRECTORY

DEMO = {
    "config_file": Path(ADAPTER_DIRECTORY) / "MMConfig_demo.cfg",
    "adapter_directory": ADAPTER_DIRECTORY,
}
DEMO_CAMERA = MicroManagerCameraSettings(**DEMO)


@pytest.fixture
def core():
    with open_core(DEMO_CAMERA) as core:
        yield core


def create_bench():
    return Bench.from_preset("aligned", sensor_shape=(64, 96), mirror_shape=(48, 80))


class TestDemoCameraContract(CameraContract):
    @pytest.fixture
    def camera(self, core):
        for name, value in {
            "Mode": "Noise",
            "BitDepth": 12,
            "OnCameraCCDXSize": 96,
            "OnCameraCCDYSize": 64,
        }.items():
            core.setProperty("Camera", name, value)
        settings = MicroManagerCameraSettings(**DEMO, gain_property="Gain")
        with closing(MicroManagerCamera(settings)) as camera:
            yield camera

    @pytest.fixture
    def illuminate(self, core):
        """In its noise mode, the demo camera's signal is the photon flux times the exposure."""

        def set_photon_flux(fraction):
            core.setExposure(2)
            core.setProperty("Camera", "Photon Flux", 2048 * fraction * (2 if fraction == 1 else 1))

        return set_photon_flux


class TestSlmContract(ApertureContract):
    @pytest.fixture
    def bench(self):
        return create_bench()

    @pytest.fixture
    def aperture(self, bench):
        settings = MicroManagerSlmSettings(config_file="unused", refresh_hz=50)
        with closing(MicroManagerSlm(settings, open_bench_core(bench))) as aperture:
            assert aperture.frame_period_us == 20_000
            yield aperture
        assert not bench.pattern.any()

    @pytest.fixture
    def shown(self, bench):
        return lambda: bench.pattern


def test_region_binning_and_fixed_gain_are_reported(core):
    core.setProperty("Camera", "Binning", 2)
    core.setProperty("Camera", "Gain", 3)
    settings = MicroManagerCameraSettings(**DEMO, width=64, offset_x=8, offset_y=224)
    with closing(MicroManagerCamera(settings)) as camera:
        info = camera.info
        assert (info.shape, info.offset, info.binning) == ((32, 64), (224, 8), 2)
        assert camera.grab().shape == (32, 64)
        assert camera.configure(2500, 6).gain_db == 0 and core.getProperty("Camera", "Gain") == "3"
        assert info.model.endswith("at gain 3")


@pytest.mark.parametrize(
    ("pixel_type", "keys", "expected_message"),
    [
        ("32bitRGB", {}, "monochrome camera"),
        ("32bit", {}, "8 or 16 bits"),
        ("16bit", {"device": "Dichroic"}, "no Camera device 'Dichroic'.*: Camera"),
        ("16bit", {"width": 600}, "does not fit"),
        ("16bit", {"gain_property": "Gian"}, "Gian"),
    ],
)
def test_unusable_camera_is_refused(core, pixel_type, keys, expected_message):
    core.setProperty("Camera", "PixelType", pixel_type)
    with pytest.raises(DeviceError, match=expected_message):
        MicroManagerCamera(MicroManagerCameraSettings(**DEMO, **keys))


@pytest.mark.parametrize(
    ("values", "expected"),
    [([16, 65520], [16, 65535]), ([17, 65520], [17, 65520]), ([16, 65504], [16, 65504])],
    ids=["left-aligned-clipped", "16-bit", "left-aligned-unclipped"],
)
def test_saturation_of_left_aligned_data_reads_full_scale(monkeypatch, values, expected):
    def fill_buffer(self, buffer):
        buffer[:] = np.resize(values, buffer.shape)

    monkeypatch.setattr(BenchCameraDevice, "snap", fill_buffer)
    settings = MicroManagerCameraSettings(config_file="unused")
    with closing(MicroManagerCamera(settings, open_bench_core(create_bench()))) as camera:
        assert camera.grab()[0, :2].tolist() == expected


def test_values_above_stated_bit_depth_raise():
    with (
        closing(MicroManagerCamera(MicroManagerCameraSettings(**DEMO, bit_depth=8))) as camera,
        pytest.raises(DeviceError, match="Correct bit_depth"),
    ):
        camera.grab()


def test_last_user_unloads_the_shared_core():
    camera = MicroManagerCamera(DEMO_CAMERA)
    with open_core(DEMO_CAMERA) as core:
        with pytest.raises(DeviceError, match="no default SLM"):
            MicroManagerSlm(MicroManagerSlmSettings(**DEMO))
        camera.close()
        assert "Camera" in core.getLoadedDevices()
    assert core.getLoadedDevices() == ("Core",)


def test_demo_wheel_and_shutter_are_set_and_restored(core):
    shutter = "White Light Shutter"
    keys = {"device": "Dichroic", "lines_nm": [505], "shutter": shutter, "settle_s": 0}
    with closing(LightSource(LightSourceSettings(**DEMO, **keys, positions=["Q505LP"]))) as source:
        source.select_position(source.get_line_position(505))
        assert core.getState("Dichroic") == 1
        assert core.getShutterOpen(shutter) and not core.getAutoShutter()
        source.close_shutter()
        assert not core.getShutterOpen(shutter) and source.get_line_position(532) is None
    assert core.getAutoShutter() and core.getState("Dichroic") == 0
    with pytest.raises(DeviceError, match=r"no position 'Q505'.*Q505LP"):
        LightSource(LightSourceSettings(**DEMO, **keys, positions=["Q505"]))


def test_load_errors_name_cause_and_remedy(tmp_path, monkeypatch):
    settings = DEMO_CAMERA.model_copy(update={"config_file": tmp_path / "lab.cfg"})
    with pytest.raises(DeviceError, match="no Micro-Manager configuration"):
        MicroManagerCamera(settings)
    settings.config_file.write_text("Device,Camera,AbsentAdapter,Cam\n", encoding="utf-8")
    with pytest.raises(DeviceError, match=r"failed to load.*AbsentAdapter"):
        MicroManagerCamera(settings)
    monkeypatch.setitem(sys.modules, "pymmcore_plus", None)
    with pytest.raises(DeviceError, match=r"cassi-instrument\[micro-manager\]"):
        MicroManagerCamera(settings)

"""The differences between camera families, as Basler's parameter reference lists them."""

import numpy as np
import pytest

from instrument import system
from instrument.devices.basler import camera as camera_module
from instrument.devices.basler.camera import BaslerCamera
from instrument.devices.basler.settings import BaslerSettings
from instrument.errors import DeviceError
from tests.support.fake_camera import FakeCamera, FakeGrabResult, FakeNode

SCENE = np.random.default_rng(0).integers(0, 4096, (64, 128))


@pytest.fixture
def device():
    return FakeCamera(SCENE)


@pytest.mark.parametrize("bit_depth", [8, 12])
def test_colour_camera_with_mono_formats_is_rejected(device, bit_depth):
    device.PixelFormat = FakeNode("BayerRG8", choices=("Mono8", "Mono12", "BayerRG8", "RGB8"))
    with pytest.raises(DeviceError, match=r"colour camera.*BayerRG8"):
        BaslerCamera(device, BaslerSettings(bit_depth=bit_depth))
    assert not device.is_open


def test_monochrome_camera_with_yuv_format_is_accepted(device):
    device.PixelFormat = FakeNode("Mono8", choices=("Mono8", "Mono12Packed", "YUV422Packed"))
    assert np.array_equal(BaslerCamera(device, BaslerSettings()).grab(), SCENE)


def test_raw_black_level_is_applied_and_read_back(device):
    device.BlackLevelRaw = FakeNode(0, 0, 255)
    assert BaslerCamera(device, BaslerSettings(black_level=300)).info.black_level == 255
    assert device.BlackLevelRaw.Value == 255


def test_black_level_is_none_without_node(device):
    assert BaslerCamera(device, BaslerSettings()).info.black_level is None


@pytest.mark.parametrize("name", ["DefectPixelCorrectionMode", "BslDefectPixelCorrectionMode"])
def test_defect_pixel_correction_is_disabled(device, name):
    setattr(device, name, FakeNode("On", choices=("On", "StaticOnly", "Off")))
    BaslerCamera(device, BaslerSettings())
    assert getattr(device, name).Value == "Off"


def test_ten_bit_camera_delivers_ten_bits(device):
    device.PixelFormat = FakeNode("Mono8", choices=("Mono8", "Mono10"))
    camera = BaslerCamera(device, BaslerSettings())
    assert camera.info.bit_depth == 10
    assert np.array_equal(camera.grab(), SCENE >> 2)


def test_gige_failure_names_packet_keys(device, monkeypatch):
    monkeypatch.setattr(system, "read_usb_memory_mb", lambda: 16, raising=False)
    camera = BaslerCamera(device, BaslerSettings(transport="gige"))
    device.injected_faults = ["The buffer was incompletely grabbed"] * 4
    with pytest.raises(DeviceError, match=r"packet_size.*packet_delay") as error:
        camera.grab()
    assert "USB" not in str(error.value)


def test_gige_packet_keys_are_applied(device):
    device.GevSCPSPacketSize, device.GevSCPD = FakeNode(9000, 220, 16404, 4), FakeNode(0, 0, 10**6)
    BaslerCamera(device, BaslerSettings(transport="gige", packet_size=1502, packet_delay=700))
    assert (device.GevSCPSPacketSize.Value, device.GevSCPD.Value) == (1500, 700)


def test_camera_that_never_reports_trigger_ready_is_triggered(device, monkeypatch, caplog):
    monkeypatch.setattr(camera_module, "READOUT_TIMEOUT_S", 0.0)
    device.reports_trigger_ready = False
    camera = BaslerCamera(device, BaslerSettings())
    assert np.array_equal([camera.grab(), camera.grab()], [SCENE, SCENE])
    assert caplog.text.count("does not report trigger-ready") == 1


def test_unknown_trigger_line_is_rejected_on_opening(device):
    with pytest.raises(DeviceError, match="Line2; its inputs are Line1, Line3"):
        BaslerCamera(device, BaslerSettings(trigger="Line2"))


def test_gpio_line_becomes_filtered_rising_edge_input(device):
    device.LineSelector = FakeNode("Line1", choices=("Line1", "Line3"))
    device.LineMode, device.LineInverter = FakeNode("Output"), FakeNode(True)
    device.LineDebouncerTime = FakeNode(5000.0, 0.0, 2e4)
    device.TriggerDelay = FakeNode(0.0, 0.0, 1e4)
    camera = BaslerCamera(device, BaslerSettings(trigger="Line3"))
    camera.arm_trigger(250, 40)
    names = "LineMode LineInverter LineDebouncerTime TriggerSource TriggerActivation TriggerDelay"
    values = [getattr(device, name).Value for name in names.split()]
    assert values == ["Input", False, 10, "Line3", "RisingEdge", 250]
    assert device.MaxNumBuffer.Value == 40
    with pytest.raises(DeviceError, match=r"30 ms to settle.*10 ms at most"):
        camera.arm_trigger(30_000, 2)
    assert np.array_equal(camera.grab(), SCENE)
    assert (device.TriggerDelay.Value, device.MaxNumBuffer.Value) == (0, 2)


@pytest.mark.parametrize(
    ("nodes", "span_us", "period_us"),
    [
        ({"ResultingFrameRate": 25.0, "SensorReadoutTime": 11e3}, 2000, 40_000),
        ({"ResultingFrameRateAbs": 100.0, "ReadoutTimeAbs": 9e3}, 2000, 11_000),
        ({"BslEffectiveExposureTime": 2010.0, "BslExposureStartDelay": 300.0}, 2310, 2310),
        ({"SensorShutterMode": "Rolling", "SensorReadoutTime": 15e3}, 17_000, 17_000),
    ],
)
def test_trigger_limits_use_each_family_s_nodes(device, nodes, span_us, period_us):
    vars(device).update({name: FakeNode(value) for name, value in nodes.items()})
    camera = BaslerCamera(device, BaslerSettings(trigger="Line1"))
    camera.configure(2000, 0)
    limits = camera.get_trigger_limits()
    assert (limits.exposure_span_us, limits.min_period_us) == pytest.approx((span_us, period_us))


@pytest.mark.parametrize(
    ("transport", "block_ids", "lost_counts", "timestamp_s"),
    [("usb", [0, 3, 70_000], [0, 2, 69_996], 0.25), ("gige", [1, 65_535, 2], [0, 65_533, 1], 2)],
)
def test_block_ids_and_ticks_follow_transport(
    device, transport, block_ids, lost_counts, timestamp_s
):
    if transport == "gige":
        device.GevTimestampTickFrequency = FakeNode(125_000_000)
    camera = BaslerCamera(device, BaslerSettings(trigger="Line1", transport=transport))
    camera.arm_trigger(0, 4)
    device.queue = [FakeGrabResult(SCENE, None, 250_000_000, block_id) for block_id in block_ids]
    device.queue.insert(1, FakeGrabResult(SCENE, "incomplete", 0, 2**64 - 1))
    frames = list(iter(lambda: camera.retrieve_frame(0), None))
    assert [frame.lost_count for frame in frames] == lost_counts
    assert frames[0].timestamp_s == timestamp_s

from contextlib import closing
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from instrument.devices.cancellation import cancel_device_waits
from instrument.devices.contract import ApertureContract
from instrument.devices.dlpc900 import driver
from instrument.devices.dlpc900.aperture import DLP6500_SHAPE, Dlpc900
from instrument.devices.drivers import Driver
from instrument.devices.interfaces import SequenceTiming
from instrument.devices.patterns import generate_random_pattern
from instrument.errors import CancelledError, DeviceError, InstrumentError
from instrument.simulator.dlpc900.controller import DLP9000, DLP9000_SHAPE, VIDEO_MODE
from instrument.simulator.dlpc900.usb import EmulatedHid

MASKS = [
    generate_random_pattern(DLP6500_SHAPE, 12, np.random.default_rng(seed)) for seed in range(10)
]


class TestSingleControllerContract(ApertureContract):
    @pytest.fixture
    def shown(self, mirrors):
        return lambda: mirrors.pattern


class TestDualControllerContract(TestSingleControllerContract):
    @pytest.fixture
    def usb(self, board):
        board.dmd = DLP9000
        return EmulatedHid(board)

    def test_info_describes_dlp9000(self, aperture):
        assert (aperture.info.model, aperture.info.shape) == ("DLPC900 with DLP9000", DLP9000_SHAPE)

    def test_missing_secondary_controller_is_reported(self, board, usb):
        board.has_secondary_controller = False
        with pytest.raises(DeviceError, match="hardware fault"):
            Dlpc900(usb, "")


@pytest.mark.parametrize("plane_bytes", [(2, 1, 0), (0, 1, 2), (2, 0, 1)])
def test_preload_uploads_once_for_any_byte_order(board, mirrors, aperture, plane_bytes):
    board.plane_bytes = plane_bytes
    for _ in range(2):
        aperture.preload(MASKS)
        for index in (9, 0, 7, 8):
            aperture.show(MASKS[index])
            assert np.array_equal(mirrors.pattern, MASKS[index])
    assert board.received_image_count == 2


@pytest.mark.parametrize("firmware", [(4, 0), (4, 2), (5, 0), (6, 0)])
def test_every_firmware_shows_preloaded_patterns(board, mirrors, firmware):
    board.firmware = firmware
    with closing(Dlpc900(EmulatedHid(board), "")) as aperture:
        aperture.preload(MASKS[:2])
        for mask in MASKS[1::-1]:
            aperture.show(mask)
            assert np.array_equal(mirrors.pattern, mask)


def test_transient_status_bits_are_read_again(board, mirrors, aperture):
    board.transient_status_count = 5
    aperture.show(MASKS[0])
    assert np.array_equal(mirrors.pattern, MASKS[0])


@pytest.mark.parametrize("status", [0x81, 0x03, 0x00])
def test_persistent_hardware_fault_is_reported(board, aperture, status):
    board.hardware_status, board.transient_status_count = status, 0
    with pytest.raises(DeviceError, match=rf"hardware fault \(status {status:#04x}\)"):
        aperture.show(MASKS[0])


def test_awake_board_is_not_woken(board, board_clock, aperture):
    assert not board.is_hung and board_clock.time_s < 1


def test_board_in_standby_is_woken_and_read_after_five_seconds(board, mirrors):
    board.is_in_standby, board.is_started = True, False
    with closing(Dlpc900(EmulatedHid(board), "")) as aperture:
        aperture.show(MASKS[0])
    assert np.array_equal(mirrors.pattern, MASKS[0])


def test_standby_on_close(board, usb):
    Dlpc900(usb, "", standby_on_close=True).close()
    assert board.is_in_standby and not board.is_running


def test_show_works_after_park(board, board_clock, aperture):
    aperture.show(MASKS[0])
    aperture.park()
    parked_at_s = board_clock.time_s
    aperture.show(MASKS[0])
    assert board.is_running and not board.is_idle and not board.is_parked
    assert board_clock.time_s - parked_at_s >= 3


@pytest.mark.parametrize("was_parked", [False, True])
def test_close_leaves_board_idle_and_reopenable(board, mirrors, was_parked):
    board.is_parked, board.is_started = was_parked, not was_parked
    for mask in MASKS[:2]:
        with closing(Dlpc900(EmulatedHid(board), "")) as aperture:
            aperture.show(mask)
        assert np.array_equal(mirrors.pattern, mask)
        assert board.is_idle and not board.is_parked and not board.is_running


def test_new_timing_needs_no_upload(board, mirrors, aperture):
    aperture.preload(MASKS[:3])
    for display_us in (2000, 9000):
        aperture.load_sequence(MASKS[:3], SequenceTiming(display_us, 500, 1000))
        aperture.start_sequence(None)
        aperture.show(MASKS[1])
        assert np.array_equal(mirrors.pattern, MASKS[1])
    assert board.received_image_count == 1


def test_invalid_sequence_requests_are_rejected(aperture):
    with pytest.raises(DeviceError, match="no sequence loaded"):
        aperture.start_sequence(1)
    with pytest.raises(InstrumentError, match=r"at most 16.8 s each, not 1 for 20.0 s"):
        aperture.load_sequence(MASKS[:1], SequenceTiming(20_000_000, 500, 1000))


def test_cancelled_upload_leaves_driver_usable(mirrors, aperture):
    cancel = Event()
    cancel.set()
    with cancel_device_waits(cancel), pytest.raises(CancelledError):
        aperture.preload(MASKS[:2])
    aperture.show(MASKS[1])
    assert np.array_equal(mirrors.pattern, MASKS[1])


def test_error_code_is_read_and_described(board, aperture):
    board.mode = VIDEO_MODE
    with pytest.raises(DeviceError, match=r"error 5 \(not allowed in this mode\)"):
        aperture.show(MASKS[0])


def test_stopped_sequencer_is_detected(board, aperture):
    aperture.show(MASKS[0])
    board.is_started = False
    with pytest.raises(DeviceError, match="not showing it"):
        aperture.show(MASKS[0])


def test_unsupported_dmd_is_rejected(board, usb):
    board.dmd = 3
    with pytest.raises(DeviceError, match=r"DLP670S.*video_input"):
        Dlpc900(usb, "")
    assert not usb.is_connected


def test_silent_or_unplugged_board_is_reported(usb, aperture):
    usb.read = lambda size, timeout_ms: []
    with pytest.raises(DeviceError, match="does not answer"):
        aperture.show(MASKS[0])
    usb.is_connected = False
    with pytest.raises(DeviceError, match=r"was lost.*USB cable"):
        aperture.show(MASKS[0])


@pytest.fixture
def hid_bus(usb, monkeypatch):
    bus = SimpleNamespace(opened_paths=[], device=lambda: usb)
    bus.interfaces = [{"interface_number": n, "path": n, "serial_number": "LCR2"} for n in (1, 0)]
    bus.enumerate = lambda vendor_id, product_id: bus.interfaces
    usb.open_path = bus.opened_paths.append
    monkeypatch.setattr(driver, "hid", bus)
    return bus


def test_board_is_opened_on_first_interface(hid_bus):
    with closing(driver.open_board(driver.Dlpc900Settings())) as aperture:
        assert (aperture.info.serial, hid_bus.opened_paths) == ("LCR2", [0])
    hid_bus.interfaces = []
    with pytest.raises(DeviceError, match="No DLPC900 was found"):
        driver.open_board(driver.Dlpc900Settings())


@pytest.fixture
def open_video(hid_bus, mirrors, board_clock, monkeypatch):
    """Open the board in video mode, on a desktop that lists its screen after 2 s."""

    def open_screen(settings):
        if board_clock.time_s < 2:
            raise DeviceError(f"There is no screen {settings['screen']}.")
        return mirrors

    mirrors.frame_period_us = 16_667.0
    display_driver = Driver("a screen", dict, open_screen)
    monkeypatch.setattr(driver, "load_driver", lambda *_: display_driver, raising=False)
    return lambda **keys: driver.open_board(driver.Dlpc900Settings(screen="HDMI-1", **keys))


def test_video_input_powers_receiver_and_selects_video_mode(board, mirrors, open_video):
    with closing(open_video(video_input="hdmi")) as aperture:
        aperture.show(MASKS[0])
        assert board.is_video_locked and np.array_equal(mirrors.pattern, MASKS[0])
        assert aperture.frame_period_us == 16_667
        board.video_source = 0
        with pytest.raises(DeviceError, match="no video on its hdmi input"):
            aperture.show(MASKS[1])
    assert board.is_idle


def test_wrong_video_input_is_reported(usb, open_video):
    with pytest.raises(DeviceError, match="no video on its displayport input"):
        open_video(video_input="displayport")
    assert not usb.is_connected

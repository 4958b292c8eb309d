import socket
import threading
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest
from pydantic import ValidationError

from instrument.devices.cancellation import cancel_device_waits
from instrument.devices.contract import ApertureContract
from instrument.devices.serial import driver, link, server
from instrument.devices.serial.driver import SerialAperture
from instrument.devices.serial.framing import encode_frame
from instrument.devices.serial.listener import SocketListener
from instrument.devices.serial.messages import HEADER, DeviceIdentity, Status
from instrument.devices.serial.port import SerialSettings
from instrument.devices.serial.server import SLOT_COUNT, ApertureServer
from instrument.errors import CancelledError, DeviceError
from tests.support.apertures import MemoryDisplay, generate_patterns, needs_pty, serve_on_pty


class CorruptibleDevice:
    """The server behind a link on which a test can corrupt bytes."""

    def __init__(self):
        self.display = MemoryDisplay()
        self.server = ApertureServer(self.display)
        self.received_bytes = 0
        self.tamper_request = self.tamper_reply = bytes

    def handle_bytes(self, data):
        self.received_bytes += len(data)
        return self.tamper_reply(self.server.handle_bytes(self.tamper_request(data)))


@pytest.fixture
def device():
    return CorruptibleDevice()


@pytest.fixture
def listener(device):
    with closing(SocketListener(device.handle_bytes)) as listener:
        yield listener


@pytest.fixture
def aperture(listener):
    with closing(SerialAperture(SerialSettings(port=listener.url))) as aperture:
        yield aperture


@pytest.fixture
def short_timeouts(monkeypatch):
    monkeypatch.setattr(link, "REPLY_TIMEOUT_S", 0.2)
    monkeypatch.setattr(link, "MAX_ATTEMPTS", 2)


class TestSerialApertureContract(ApertureContract):
    @pytest.fixture
    def shown(self, device):
        return lambda: device.display.pattern


def apply_on_calls(call_indices, transform):
    calls = iter(range(10**6))
    return lambda data: transform(data) if next(calls) in call_indices else data


def flip_bit(data):
    return data[:3] + bytes([data[3] ^ 1]) + data[4:]


def test_preloaded_patterns_are_transferred_once(device, aperture):
    patterns = generate_patterns(24, aperture.info.shape)
    aperture.preload(patterns)
    assert np.array_equal(device.display.preloaded, patterns)
    device.received_bytes = 0
    for pattern in patterns:
        aperture.show(pattern)
    assert device.received_bytes < 24 * 20


def test_slots_are_reused_with_chunked_uploads(device, listener, monkeypatch):
    monkeypatch.setattr(server, "CHUNK_BYTES", 100)
    device.server = ApertureServer(device.display)
    with closing(SerialAperture(SerialSettings(port=listener.url))) as aperture:
        patterns = generate_patterns(SLOT_COUNT + 3, aperture.info.shape)
        aperture.preload(patterns)
        for pattern in patterns + patterns[::-1]:
            aperture.show(pattern)
            assert np.array_equal(device.display.pattern, pattern)


@pytest.mark.parametrize("side", ["tamper_request", "tamper_reply"])
@pytest.mark.parametrize("damage", [flip_bit, lambda data: data[:5], lambda data: data * 2])
def test_damaged_frames_are_retried_and_executed_once(device, aperture, side, damage):
    setattr(device, side, apply_on_calls({1}, damage))
    for pattern in generate_patterns(3, aperture.info.shape):
        aperture.show(pattern)
        assert np.array_equal(device.display.pattern, pattern)
    assert device.display.show_count == 3


def test_stale_acknowledgement_is_ignored(device, aperture, short_timeouts):
    first, second = generate_patterns(2, aperture.info.shape)
    replies = []
    aperture.preload([first, second])
    device.tamper_reply = lambda reply: replies.append(reply) or reply
    aperture.show(first)
    device.tamper_request, device.tamper_reply = lambda data: b"", lambda reply: replies[-1]
    with pytest.raises(DeviceError):
        aperture.show(second)


def test_patterns_are_stored_again_after_reset(device, aperture):
    patterns = generate_patterns(2, aperture.info.shape)
    aperture.preload(patterns)
    device.server = ApertureServer(device.display)
    aperture.show(patterns[1])
    assert np.array_equal(device.display.pattern, patterns[1])


def test_busy_device_is_polled(device, aperture, monkeypatch):
    monkeypatch.setattr(server, "BUSY_AFTER_S", 0.001)
    released, polls, show = threading.Event(), iter(range(100)), device.display.show
    device.display.show = lambda pattern: released.wait() and show(pattern)

    def release_after_many_polls(request):
        if next(polls) > 2 * link.MAX_ATTEMPTS:
            released.set()
        return request

    device.tamper_request = release_after_many_polls
    (pattern,) = generate_patterns(1, aperture.info.shape)
    aperture.show(pattern)
    device.tamper_request = bytes
    assert np.array_equal(device.display.pattern, pattern)
    assert device.display.show_count == 1


def test_display_failure_reaches_host(device, aperture):
    def raise_failure(pattern):
        raise DeviceError("The screen has gone.")

    device.display.show = raise_failure
    with pytest.raises(DeviceError, match="reports: The screen has gone"):
        aperture.show(np.ones(aperture.info.shape, bool))


def test_close_turns_mirrors_off(device, aperture):
    aperture.show(np.ones(aperture.info.shape, bool))
    aperture.close()
    assert not device.display.pattern.any()


def test_dropped_connection_is_reported(listener, aperture):
    listener.drop_connection()
    with pytest.raises(DeviceError, match=r"was lost.*cable"):
        aperture.show(np.ones(aperture.info.shape, bool))


def test_hello_is_retried_during_boot(device, listener):
    device.tamper_reply = apply_on_calls({0}, lambda reply: b"bootloader v2\xc0\r\n")
    with closing(SerialAperture(SerialSettings(port=listener.url))) as aperture:
        assert aperture.info == device.display.info


def test_pattern_larger_than_slot_is_rejected(device, listener):
    small = replace(device.server._identity, slot_bytes=50)
    device.server._identity = small
    with (
        closing(SerialAperture(SerialSettings(port=listener.url))) as aperture,
        pytest.raises(DeviceError, match="slots hold 50"),
    ):
        aperture.show(generate_patterns(1, aperture.info.shape)[0])


@pytest.mark.parametrize(
    ("version", "status", "payload", "message"),
    [
        (2, Status.WRONG_VERSION, b"", "version 2, not 1"),
        (1, Status.OK, b"\x01", "truncated"),
        (
            1,
            Status.OK,
            DeviceIdentity(MemoryDisplay((0, 9)).info, 1, 64, False, 9).to_bytes(),
            "9 x 0",
        ),
    ],
)
def test_unusable_device_is_rejected(monkeypatch, version, status, payload, message):
    monkeypatch.setattr(link.random, "randrange", lambda stop: 0)
    reply = encode_frame(HEADER.pack(version, 1, status) + payload)
    with (
        closing(SocketListener(lambda data: reply)) as listener,
        pytest.raises(DeviceError, match=message),
    ):
        SerialAperture(SerialSettings(port=listener.url))


@needs_pty
@pytest.mark.parametrize(
    ("handle_bytes", "message"),
    [
        (lambda data: b"", r"does not answer.*powered"),
        (lambda data: b"\x13\x37\xc0\xfe", r"garbled.*921600 baud"),
        (bytes, "garbled"),
    ],
)
def test_silent_garbled_and_echoing_ports_are_distinguished(short_timeouts, handle_bytes, message):
    with serve_on_pty(handle_bytes) as port, pytest.raises(DeviceError, match=message):
        SerialAperture(SerialSettings(port=port))


@needs_pty
def test_port_is_exclusive_and_removal_is_reported(device):
    with ExitStack() as exit_stack:
        settings = SerialSettings(port=exit_stack.enter_context(serve_on_pty(device.handle_bytes)))
        aperture = SerialAperture(settings)
        with pytest.raises(DeviceError, match="another program is using it"):
            SerialAperture(settings)
    with closing(aperture), pytest.raises(DeviceError, match="was lost"):
        aperture.show(np.ones(aperture.info.shape, bool))


def test_unavailable_ports_are_named(tmp_path):
    with pytest.raises(DeviceError, match=r"Cannot open port .*absent.*instrument init"):
        SerialAperture(SerialSettings(port=str(tmp_path / "absent")))
    with (
        socket.socket() as unlistening_socket,
        pytest.raises(DeviceError, match="nothing answers there"),
    ):
        unlistening_socket.bind(("127.0.0.1", 0))
        SerialAperture(
            SerialSettings(port=f"socket://127.0.0.1:{unlistening_socket.getsockname()[1]}")
        )


@pytest.mark.parametrize("port", ["spy://x?file=y", "loop://", "socket://a:1?logging=debug", ""])
def test_other_url_schemes_are_rejected(port):
    with pytest.raises(ValidationError, match="device name or socket"):
        SerialSettings(port=port)


@pytest.fixture
def busy_device(device, aperture, monkeypatch):
    """Block every pattern on the device until the test ends."""
    monkeypatch.setattr(server, "BUSY_AFTER_S", 0.001)
    released = threading.Event()
    device.display.show = lambda pattern: released.wait()
    yield device
    released.set()
    device.server.wait_until_idle()


def test_close_times_out_on_busy_device(busy_device, aperture, monkeypatch):
    monkeypatch.setattr(driver, "CLOSE_TIMEOUT_S", 0.05)
    aperture.close()
    assert not busy_device.server.wait_until_idle(0)


def test_cancel_interrupts_wait_for_busy_device(busy_device, aperture):
    cancel = threading.Event()
    busy_device.tamper_reply = lambda reply: cancel.set() or reply
    with cancel_device_waits(cancel):
        with pytest.raises(CancelledError):
            aperture.show(np.ones(aperture.info.shape, bool))
        aperture.close()


def test_device_without_capability_plays_no_sequences(aperture):
    assert aperture.max_sequence_length == 0


def test_commands_and_retries_are_logged(device, aperture, caplog):
    caplog.set_level("DEBUG", "instrument.devices")
    device.tamper_reply = apply_on_calls({0}, flip_bit)
    aperture.show(np.ones(aperture.info.shape, bool))
    assert "No valid reply to command 02 in attempt 1 of 5" in caplog.text
    assert "Command 03, 5 bytes: status 80" in caplog.text

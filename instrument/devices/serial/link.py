"""The host side of the link: one request at a time, retransmitted until it is answered."""

import logging
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from instrument.devices.cancellation import raise_if_cancelled
from instrument.devices.serial.framing import Deframer, encode_frame
from instrument.devices.serial.messages import HEADER, VERSION, Command, DeviceIdentity, Status
from instrument.devices.serial.port import SerialSettings, close_port, open_port
from instrument.errors import DeviceError
from instrument.system import PORT_ERRORS

logger = logging.getLogger(__name__)

REPLY_TIMEOUT_S = 0.75
MAX_ATTEMPTS = 5  # outlasts the reboot of an Arduino, which opening its port causes
BUSY_TIMEOUT_S = 900.0
BITS_PER_BYTE = 10


@dataclass(frozen=True)
class SerialReply:
    """The decoded body of a reply frame."""

    version: int
    sequence: int
    status: int
    payload: bytes


class SerialLink:
    """An open port. Every method raises `DeviceError` on failure."""

    def __init__(self, settings: SerialSettings) -> None:
        self.settings = settings
        self._port = open_port(settings)
        self._deframer = Deframer()
        self._sequence = random.randrange(1 << 16)  # a reply to an earlier run must not match
        self._has_received = False

    def read_identity(self) -> DeviceIdentity:
        """Send HELLO, and return the device's description."""
        reply = self.send_request(Command.HELLO)
        try:
            if reply.status != Status.OK:
                raise ValueError(f"it uses protocol version {reply.version}, not {VERSION}")
            return DeviceIdentity.from_bytes(reply.payload)
        except ValueError as error:
            raise DeviceError(
                f"The device on {self.settings.port} cannot be used: {error}. "
                "Update its firmware; `instrument conformance` tests it."
            ) from error

    def send_request(
        self, command: int, payload: bytes = b"", busy_timeout_s: float | None = None
    ) -> SerialReply:
        """Send one request and return its reply, skipping damaged and stale ones.

        A BUSY device is polled for `busy_timeout_s`, by default `BUSY_TIMEOUT_S`. The polling
        raises `CancelledError` when the enclosing `cancel_device_waits` is cancelled.
        """
        timeout_s = BUSY_TIMEOUT_S if busy_timeout_s is None else busy_timeout_s
        frame = encode_frame(self.create_header(command) + payload)
        deadline = time.monotonic() + timeout_s
        while (reply := self._send_with_retries(frame, command)).status == Status.BUSY:
            raise_if_cancelled()
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"The aperture on {self.settings.port} is still busy after {timeout_s:g} s. "
                    "Restart it."
                )
            time.sleep(0.01)
        logger.debug("Command %02X, %d bytes: status %02X", command, len(payload), reply.status)
        return reply

    def create_header(self, command: int, version: int = VERSION) -> bytes:
        """Create the header of a new request, with the next sequence number."""
        self._sequence = self._sequence % 0xFFFF + 1
        return HEADER.pack(version, self._sequence, command)

    def exchange_bytes(self, data: bytes) -> Iterator[SerialReply | None]:
        """Send `data` once, then yield replies until the timeout. None is a damaged reply."""
        timeout_s = REPLY_TIMEOUT_S + len(data) * BITS_PER_BYTE / self.settings.baud
        with self._translate_errors():
            if 2 * timeout_s > (self._port.write_timeout or 0):  # setting it reprograms the port
                self._port.write_timeout = 2 * timeout_s
            self._port.write(data)
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            with self._translate_errors():
                received = self._port.read(max(1, self._port.in_waiting))
            self._has_received |= bool(received)
            replies = [_parse_reply(body) for body in self._deframer.extract_bodies(received)]
            yield from sorted(replies, key=_is_damaged)

    def close(self) -> None:
        """Close the port. Closing twice is safe."""
        close_port(self._port)

    def _send_with_retries(self, frame: bytes, command: int) -> SerialReply:
        self._has_received = False
        for attempt in range(1, MAX_ATTEMPTS + 1):
            for reply in self.exchange_bytes(frame):
                if _is_damaged(reply):
                    if command != Command.HELLO:  # a booting device may print anything
                        break
                elif reply is not None and reply.sequence == self._sequence:
                    return reply
            logger.warning(
                "No valid reply to command %02X in attempt %d of %d", command, attempt, MAX_ATTEMPTS
            )
        raise DeviceError(self._format_timeout_message())

    def _format_timeout_message(self) -> str:
        port, baud = self.settings.port, self.settings.baud
        if self._has_received:
            return (
                f"The replies on {port} are garbled. Check that the device runs at {baud} baud "
                "and implements this program's protocol, and try a shorter cable."
            )
        return (
            f"The aperture on {port} does not answer. Check that it is powered, that its firmware "
            f"or `instrument bridge` is running at {baud} baud, and that nothing else is using it."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except PORT_ERRORS as error:
            raise DeviceError(
                f"The connection to the aperture on {self.settings.port} was lost ({error}). "
                "Check its cable and power, then reconnect."
            ) from error


def _is_damaged(reply: SerialReply | None) -> bool:
    return reply is None or reply.status == Status.DAMAGED


def _parse_reply(body: bytes | None) -> SerialReply | None:
    if body is None or len(body) < HEADER.size:
        return None
    version, sequence, status = HEADER.unpack_from(body)
    if status < Status.OK:
        return None
    return SerialReply(version, sequence, status, body[HEADER.size :])

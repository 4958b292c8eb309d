"""The driver for an aperture on a serial port or a socket."""

import logging
import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from serial.tools import list_ports

from instrument.core.diagnostic import Diagnostic
from instrument.devices.drivers import Candidate, Driver
from instrument.devices.interfaces import Pattern, SequenceTiming
from instrument.devices.patterns import pack_pattern
from instrument.devices.serial import coding
from instrument.devices.serial.link import SerialLink
from instrument.devices.serial.messages import (
    SHOW,
    START,
    Command,
    Status,
    encode_load_payload,
    split_store_payloads,
)
from instrument.devices.serial.port import PERMISSION_REMEDY, SerialSettings
from instrument.errors import DeviceError, InstrumentError

logger = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 2.0
"""The time for which closing, or stopping a sequence, waits for a busy device."""


class _SlotEmptyError(DeviceError):
    """The device no longer holds a pattern that was stored, as after a reset."""


class SerialAperture:
    """A `SequenceAperture` that uses the device's slots as a least-recently-used cache."""

    def __init__(self, settings: SerialSettings) -> None:
        self._link = SerialLink(settings)
        try:
            self._identity = self._link.read_identity()
        except BaseException:
            self._link.close()
            raise
        logger.info("Opened %s on %s", self._identity, settings.port)
        self.info = self._identity.info
        self.max_sequence_length = self._identity.max_sequence_length
        self._slots: OrderedDict[bytes, tuple[int, int]] = OrderedDict()
        """The slot and CRC-32 of each stored pattern, by its packed bits."""
        self._is_responsive = True

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Store as many of `patterns` as the device has slots."""
        entries = map(self._store_pattern, patterns[: self._identity.slot_count])
        self._send_command(Command.PREPARE, bytes(slot for slot, _ in entries))

    def show(self, pattern: Pattern) -> None:
        """Store `pattern` unless it is cached, and return once the device displays it."""
        self._send_with_restore(Command.SHOW, lambda: SHOW.pack(*self._store_pattern(pattern)))

    def load_sequence(self, patterns: Sequence[Pattern], timing: SequenceTiming) -> None:
        """Store a sequence. Raises `InstrumentError` if it exceeds `max_sequence_length`."""
        if not 0 < len(patterns) <= self.max_sequence_length:
            raise InstrumentError(
                f"The aperture on {self._link.settings.port} plays sequences of at most "
                f"{self.max_sequence_length} patterns, not {len(patterns)}."
            )
        self._send_with_restore(
            Command.LOAD,
            lambda: encode_load_payload(list(map(self._store_pattern, patterns)), timing),
        )

    def start_sequence(self, round_count: int | None) -> None:
        """Play the loaded sequence from its first pattern, `round_count` times or endlessly."""
        self._send_command(Command.START, START.pack(round_count or 0))

    def stop_sequence(self) -> None:
        """Stop playing. The sequence stays loaded."""
        self._send_command(Command.STOP, busy_timeout_s=CLOSE_TIMEOUT_S)

    def close(self) -> None:
        """Send REST, unless the device has stopped answering, and close the port."""
        try:
            if self._is_responsive:
                with suppress(InstrumentError):
                    self._send_command(Command.REST, busy_timeout_s=CLOSE_TIMEOUT_S)
        finally:
            self._is_responsive = False
            self._link.close()

    def _send_with_restore(self, command: Command, create_payload: Callable[[], bytes]) -> None:
        """Send `command`, and once more if the device lost what `create_payload` stores."""
        try:
            self._send_command(command, create_payload())
        except _SlotEmptyError:
            logger.warning("The aperture lost its stored patterns; storing them again")
            self._send_command(command, create_payload())

    def _store_pattern(self, pattern: Pattern) -> tuple[int, int]:
        """Upload `pattern` unless it is cached, and return its slot and CRC-32."""
        identity, bits = self._identity, pack_pattern(pattern, self.info)
        if bits not in self._slots:
            coded = coding.encode_pattern(pattern, deflate=identity.can_inflate)
            if len(coded) > identity.slot_bytes:
                raise DeviceError(
                    f"This pattern takes {len(coded)} bytes, and the aperture's slots hold "
                    f"{identity.slot_bytes}. Use larger cells, or a device with more memory."
                )
            if len(self._slots) == identity.slot_count:
                self._slots.popitem(last=False)
            used_slots = {slot for slot, _ in self._slots.values()}
            slot = min(set(range(identity.slot_count)) - used_slots)
            for payload in split_store_payloads(slot, coded, identity.chunk_bytes):
                self._send_command(Command.STORE, payload)
            self._slots[bits] = slot, zlib.crc32(coded)
        self._slots.move_to_end(bits)
        return self._slots[bits]

    def _send_command(
        self, command: Command, payload: bytes = b"", busy_timeout_s: float | None = None
    ) -> None:
        try:
            reply = self._link.send_request(command, payload, busy_timeout_s)
        except DeviceError:
            self._is_responsive = False
            raise
        self._is_responsive = True
        if reply.status == Status.OK:
            return
        subject = f"The aperture on {self._link.settings.port}"
        message = reply.payload.decode(errors="replace")
        if reply.status == Status.NOT_STORED:
            self._slots.clear()
            raise _SlotEmptyError(f"{subject} lost a stored pattern. Check its power supply.")
        if reply.status == Status.DISPLAY_FAILED:
            raise DeviceError(f"{subject} reports: {message}")
        raise DeviceError(
            f"{subject} rejected {command.name} with status {reply.status:#x} ({message}). "
            "Test its firmware with `instrument conformance`."
        )


def _discover_ports() -> Iterator[Candidate]:
    for port in sorted(list_ports.comports()):
        yield Candidate(f"port {port.device} ({port.description})", {"port": port.device})


def _diagnose_port(settings: SerialSettings) -> Iterator[Diagnostic]:
    if Path(settings.port).is_char_device() and not os.access(settings.port, os.R_OK | os.W_OK):
        detail = f"You may not open {settings.port}."
        yield Diagnostic("Port permissions", "problem", detail, PERMISSION_REMEDY)


DRIVER = Driver(
    "a device that implements this program's serial protocol, such as `instrument bridge`",
    SerialSettings,
    SerialAperture,
    _discover_ports,
    _diagnose_port,
)

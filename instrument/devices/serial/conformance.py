"""Tests a device against the protocol. Only a camera can verify what its mirrors display."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np

from instrument.core.diagnostic import Diagnostic
from instrument.devices.interfaces import SequenceTiming
from instrument.devices.patterns import generate_random_pattern
from instrument.devices.serial import coding
from instrument.devices.serial.framing import END, ESCAPE, encode_frame
from instrument.devices.serial.link import SerialLink
from instrument.devices.serial.messages import (
    SHOW,
    START,
    STORE,
    VERSION,
    Command,
    Status,
    encode_load_payload,
    split_store_payloads,
)
from instrument.devices.serial.port import SerialSettings
from instrument.errors import DeviceError

_CELL_COUNT = 24  # per axis, so that the checks are fast at a low baud rate


def check_conformance(settings: SerialSettings) -> Iterator[Diagnostic]:
    """Yield one diagnostic per rule. Raises `DeviceError` if the device does not answer HELLO."""
    with closing(SerialLink(settings)) as link:
        device = _DeviceUnderTest(link)
        identity, info = device.identity, device.identity.info
        rows, columns = info.shape
        summary = f"{info.model} {info.serial}, {columns} x {rows}, {identity.slot_count} slots"
        yield Diagnostic("hello", "ok", summary)
        for subject, check_rule in _RULES.items():
            if check_rule is _check_sequences and not identity.can_play_sequences:
                continue
            requirement = str(check_rule.__doc__).removeprefix("Check that ")
            requirement = requirement[0].upper() + requirement[1:]
            try:
                check_rule(device)
            except DeviceError as error:
                yield Diagnostic(subject, "problem", str(error), requirement)
            else:
                yield Diagnostic(subject, "ok", requirement)


class _DeviceUnderTest:
    def __init__(self, link: SerialLink) -> None:
        self.link = link
        self.identity = link.read_identity()
        self._rng = np.random.default_rng(0)

    def generate_coded_pattern(self) -> bytes:
        pattern = generate_random_pattern(self.identity.info.shape, _CELL_COUNT, self._rng)
        return coding.encode_pattern(pattern, deflate=False)

    def expect_status(self, expected: Status, command: int, payload: bytes = b"") -> None:
        _require_status(self.link.send_request(command, payload).status, expected)

    def expect_raw_status(self, expected: Status, data: bytes) -> None:
        """Send `data` once. A DAMAGED reply is skipped unless it is the expected one."""
        for reply in self.link.exchange_bytes(data):
            if reply and (reply.status != Status.DAMAGED or expected == Status.DAMAGED):
                return _require_status(reply.status, expected)
        raise DeviceError(f"Expected {expected.name}, but no such reply arrived.")

    def store_pattern(self, slot: int, coded: bytes) -> None:
        for payload in split_store_payloads(slot, coded, self.identity.chunk_bytes):
            self.expect_status(Status.OK, Command.STORE, payload)

    def show_slot(self, slot: int, coded: bytes, expected: Status = Status.OK) -> None:
        self.expect_status(expected, Command.SHOW, SHOW.pack(slot, zlib.crc32(coded)))


def _require_status(actual: int, expected: Status) -> None:
    if actual != expected:
        raise DeviceError(f"Expected status {expected:#x} ({expected.name}), and got {actual:#x}.")


def _check_version(device: _DeviceUnderTest) -> None:
    """Check that another version gets WRONG_VERSION."""
    header = device.link.create_header(Command.HELLO, VERSION + 100)
    device.expect_raw_status(Status.WRONG_VERSION, encode_frame(header))


def _check_unknown_command(device: _DeviceUnderTest) -> None:
    """Check that a command that does not exist gets UNKNOWN_COMMAND."""
    device.expect_status(Status.UNKNOWN_COMMAND, 0x7F)


def _check_checksum(device: _DeviceUnderTest) -> None:
    """Check that a frame with a wrong CRC gets DAMAGED."""
    frame = END + bytes([VERSION, 1, 0, Command.HELLO, 1, 2, 3, 4]) + END
    device.expect_raw_status(Status.DAMAGED, frame)


def _check_resynchronisation(device: _DeviceUnderTest) -> None:
    """Check that a frame is answered after noise, and after a frame truncated inside an escape."""
    noise = bytes(range(256)) + END + bytes([VERSION]) + ESCAPE
    frame = encode_frame(device.link.create_header(Command.HELLO))
    device.expect_raw_status(Status.OK, noise + frame)


def _check_slots(device: _DeviceUnderTest) -> None:
    """Check that every slot holds its own pattern, and PREPARE leaves them in place."""
    patterns = [device.generate_coded_pattern() for _ in range(device.identity.slot_count)]
    for slot, coded in enumerate(patterns):
        device.store_pattern(slot, coded)
    device.expect_status(Status.OK, Command.PREPARE, bytes(range(len(patterns))))
    for slot, coded in enumerate(patterns):
        device.show_slot(slot, coded)


def _check_wrong_content(device: _DeviceUnderTest) -> None:
    """Check that SHOW with the CRC of other bytes gets NOT_STORED."""
    device.store_pattern(0, coded := device.generate_coded_pattern())
    device.show_slot(0, coded + END, Status.NOT_STORED)


def _check_broken_upload(device: _DeviceUnderTest) -> None:
    """Check that a first chunk empties its slot, and a chunk out of order gets NOT_STORED."""
    device.store_pattern(0, coded := device.generate_coded_pattern())
    first_chunk, _, third_chunk, *_ = split_store_payloads(0, coded, chunk_bytes=1)
    device.expect_status(Status.OK, Command.STORE, first_chunk)
    device.expect_status(Status.NOT_STORED, Command.STORE, third_chunk)
    device.show_slot(0, coded, Status.NOT_STORED)


def _check_retransmission(device: _DeviceUnderTest) -> None:
    """Check that a request that arrives twice gets the same reply and is executed once."""
    coded = device.generate_coded_pattern()
    chunk_bytes = min(len(coded) // 2, device.identity.chunk_bytes)
    for payload in split_store_payloads(0, coded, chunk_bytes):
        frame = encode_frame(device.link.create_header(Command.STORE) + payload)
        device.expect_raw_status(Status.OK, frame)
        device.expect_raw_status(Status.OK, frame)
    device.show_slot(0, coded)


def _check_bad_requests(device: _DeviceUnderTest) -> None:
    """Check that a short request, an invalid slot and too many bytes each get BAD_REQUEST."""
    device.expect_status(Status.BAD_REQUEST, Command.SHOW, b"\x00")
    for slot, total_bytes in ((device.identity.slot_count, 9), (0, 2**32 - 1)):
        payload = STORE.pack(slot, total_bytes, 0) + b"\x00"
        device.expect_status(Status.BAD_REQUEST, Command.STORE, payload)


def _check_bad_pattern(device: _DeviceUnderTest) -> None:
    """Check that the last chunk of a pattern that does not decode gets BAD_REQUEST."""
    truncated = device.generate_coded_pattern()[:-1]
    *payloads, last_payload = split_store_payloads(0, truncated, device.identity.chunk_bytes)
    for payload in payloads:
        device.expect_status(Status.OK, Command.STORE, payload)
    device.expect_status(Status.BAD_REQUEST, Command.STORE, last_payload)


def _check_inflation(device: _DeviceUnderTest) -> None:
    """Check that a deflated pattern is shown, if HELLO says that the device inflates."""
    coded = coding.DEFLATED + zlib.compress(device.generate_coded_pattern()[1:])
    if device.identity.can_inflate and len(coded) <= device.identity.slot_bytes:
        device.store_pattern(0, coded)
        device.show_slot(0, coded)


def _check_sequences(device: _DeviceUnderTest) -> None:
    """Check that LOAD verifies its slots, START needs a loaded sequence, and SHOW unloads it."""
    device.store_pattern(0, coded := device.generate_coded_pattern())
    checksum, timing = zlib.crc32(coded), SequenceTiming(5000, 5000, 1000)
    for entries, expected in (
        ([], Status.BAD_REQUEST),
        ([(0, checksum ^ 1)], Status.NOT_STORED),
        ([(0, checksum)], Status.OK),
    ):
        device.expect_status(expected, Command.LOAD, encode_load_payload(entries, timing))
    for round_count in (1, 0):
        device.expect_status(Status.OK, Command.START, START.pack(round_count))
        device.expect_status(Status.OK, Command.STOP)
    device.show_slot(0, coded)
    device.expect_status(Status.NOT_STORED, Command.START, START.pack(1))


def _check_rest(device: _DeviceUnderTest) -> None:
    """Check that REST is acknowledged."""
    device.expect_status(Status.OK, Command.REST)


# The keys are the subjects in the output of `instrument conformance`.
_RULES: dict[str, Callable[[_DeviceUnderTest], None]] = {
    "version": _check_version,
    "unknown command": _check_unknown_command,
    "checksum": _check_checksum,
    "resynchronising": _check_resynchronisation,
    "slots": _check_slots,
    "wrong content": _check_wrong_content,
    "broken upload": _check_broken_upload,
    "repeats": _check_retransmission,
    "bad requests": _check_bad_requests,
    "bad pattern": _check_bad_pattern,
    "inflating": _check_inflation,
    "sequences": _check_sequences,
    "rest": _check_rest,
}

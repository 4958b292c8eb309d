"""The device side of the protocol: it turns request bytes into aperture calls and reply bytes."""

import logging
import struct
import threading
import zlib
from collections.abc import Callable

from instrument.devices.interfaces import Aperture, Pattern, SequenceAperture, SequenceTiming
from instrument.devices.patterns import park_aperture
from instrument.devices.serial import coding
from instrument.devices.serial.framing import Deframer, encode_frame
from instrument.devices.serial.messages import (
    HEADER,
    LOAD,
    SHOW,
    START,
    STORE,
    VERSION,
    Command,
    DeviceIdentity,
    Status,
    combine_checksums,
)
from instrument.errors import InstrumentError

logger = logging.getLogger(__name__)

SLOT_COUNT = 32
CHUNK_BYTES = 16384
BUSY_AFTER_S = 0.25


class _NotStoredError(Exception):
    """A slot, or the sequence, does not hold what the request expects."""


class ApertureServer:
    """Serves any aperture. Requests run in a worker thread, so that a slow one gets BUSY."""

    def __init__(self, aperture: Aperture) -> None:
        self._aperture = aperture
        self._deframer = Deframer()
        self._slots: dict[int, tuple[int, Pattern]] = {}
        """The CRC-32 and pattern in each filled slot."""
        self._upload_target: tuple[int, int] | None = None
        self._upload = bytearray()
        self._has_sequence = False
        self._last_request = b""
        self._worker: threading.Thread | None = None
        self._handlers: dict[int, Callable[[bytes], bytes | None]] = {
            Command.HELLO: lambda payload: self._identity.to_bytes(),
            Command.STORE: self._handle_store,
            Command.SHOW: self._handle_show,
            Command.PREPARE: self._handle_prepare,
            Command.REST: self._handle_rest,
        }
        if isinstance(aperture, SequenceAperture) and aperture.max_sequence_length:
            self._handlers |= {
                Command.LOAD: lambda payload: self._handle_load(aperture, payload),
                Command.START: lambda payload: self._handle_start(aperture, payload),
                Command.STOP: lambda payload: aperture.stop_sequence(),
            }
        self._identity = DeviceIdentity(
            aperture.info,
            SLOT_COUNT,
            CHUNK_BYTES,
            can_inflate=True,
            slot_bytes=coding.compute_max_bytes(aperture.info.shape),
            can_play_sequences=Command.LOAD in self._handlers,
        )

    def handle_bytes(self, data: bytes) -> bytes:
        """Execute the requests that `data` completes, and return their reply frames."""
        bodies = self._deframer.extract_bodies(data)
        return b"".join(encode_frame(self._answer_request(body)) for body in bodies)

    def wait_until_idle(self, timeout_s: float | None = None) -> bool:
        """Wait up to `timeout_s` for the current request, and return whether it has finished."""
        if self._worker is not None:
            self._worker.join(timeout_s)
        return self._worker is None or not self._worker.is_alive()

    def _answer_request(self, request: bytes | None) -> bytes:
        if request is None or len(request) < HEADER.size:
            logger.warning("Received a damaged request")
            return HEADER.pack(VERSION, 0, Status.DAMAGED)
        version, sequence, command = HEADER.unpack_from(request)
        is_new = request != self._last_request  # a retransmission is not executed again
        if is_new and self.wait_until_idle(BUSY_AFTER_S):
            self._last_request = request
            arguments = version, command, request[HEADER.size :]
            self._worker = threading.Thread(target=self._run_worker, args=arguments, daemon=True)
            self._worker.start()
        is_done = request == self._last_request and self.wait_until_idle(BUSY_AFTER_S)
        status, payload = self._result if is_done else (Status.BUSY, b"")
        return HEADER.pack(VERSION, sequence, status) + payload

    def _run_worker(self, version: int, command: int, payload: bytes) -> None:
        # The first value stands if the aperture's driver raises an unexpected exception.
        self._result = Status.DISPLAY_FAILED, b"its driver crashed. See the bridge's output."
        self._result = self._execute_command(version, command, payload)

    def _execute_command(self, version: int, command: int, payload: bytes) -> tuple[Status, bytes]:
        if version != VERSION:
            return Status.WRONG_VERSION, b""
        if command not in self._handlers:
            return Status.UNKNOWN_COMMAND, b""
        try:
            return Status.OK, self._handlers[command](payload) or b""
        except _NotStoredError:
            return Status.NOT_STORED, b""
        except (ValueError, struct.error) as error:
            return Status.BAD_REQUEST, str(error).encode()
        except InstrumentError as error:
            return Status.DISPLAY_FAILED, str(error).encode()

    def _handle_store(self, payload: bytes) -> None:
        slot, total_bytes, offset = STORE.unpack_from(payload)
        chunk, slot_bytes = payload[STORE.size :], self._identity.slot_bytes
        if slot >= SLOT_COUNT or not offset + len(chunk) <= total_bytes <= slot_bytes:
            raise ValueError(
                f"bytes {offset} to {offset + len(chunk)} of {total_bytes} for slot {slot} do not "
                f"fit {SLOT_COUNT} slots of {slot_bytes} bytes"
            )
        if offset == 0:
            self._slots.pop(slot, None)
            self._upload_target, self._upload = (slot, total_bytes), bytearray()
        elif (self._upload_target, len(self._upload)) != ((slot, total_bytes), offset):
            raise _NotStoredError
        self._upload += chunk
        if len(self._upload) == total_bytes:
            coded, self._upload_target = bytes(self._upload), None
            pattern = coding.decode_pattern(coded, self._identity.info.shape)
            self._slots[slot] = zlib.crc32(coded), pattern

    def _handle_show(self, payload: bytes) -> None:
        slot, checksum = SHOW.unpack(payload)
        if slot not in self._slots or self._slots[slot][0] != checksum:
            raise _NotStoredError
        self._has_sequence = False
        self._aperture.show(self._slots[slot][1])

    def _handle_prepare(self, slots: bytes) -> None:
        self._has_sequence = False
        self._aperture.preload([self._slots[slot][1] for slot in slots if slot in self._slots])

    def _handle_rest(self, payload: bytes) -> None:
        self._has_sequence = False
        park_aperture(self._aperture)

    def _handle_load(self, aperture: SequenceAperture, payload: bytes) -> None:
        *times_us, checksum = LOAD.unpack_from(payload)
        timing, slots = SequenceTiming(*times_us), payload[LOAD.size :]
        if not 0 < len(slots) <= SLOT_COUNT or not timing.display_us or not timing.dark_us:
            raise ValueError(
                f"expected 1 to {SLOT_COUNT} slots, and non-zero display and dark times"
            )
        entries = [self._slots[slot] for slot in slots if slot in self._slots]
        if len(entries) != len(slots) or combine_checksums([crc for crc, _ in entries]) != checksum:
            raise _NotStoredError
        self._has_sequence = False
        aperture.load_sequence([pattern for _, pattern in entries], timing)
        self._has_sequence = True

    def _handle_start(self, aperture: SequenceAperture, payload: bytes) -> None:
        (round_count,) = START.unpack(payload)
        if not self._has_sequence:
            raise _NotStoredError
        aperture.start_sequence(round_count or None)

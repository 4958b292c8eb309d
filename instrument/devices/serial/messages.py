"""The requests and replies of protocol version 1. Numbers are little-endian."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from struct import Struct
from typing import Self

from instrument.devices.interfaces import ApertureInfo, SequenceTiming

VERSION = 1
MAX_MIRROR_COUNT = 8192 * 8192
MIN_CHUNK_BYTES = 32

HEADER = Struct("<BHB")  # version, sequence number, then a Command or, in a reply, a Status
STORE = Struct("<BII")  # slot, total bytes, offset; the chunk follows
SHOW = Struct("<BI")  # slot, CRC-32 of the slot's coded bytes
LOAD = Struct("<IIII")  # display, dark and marker times in us, checksum; the slots follow
START = Struct("<I")  # round count, or 0 for an endless sequence
_IDENTITY = Struct("<HHBHBI")  # rows, columns, slot count, chunk bytes, flags, bytes per slot
_INFLATE_FLAG, _SEQUENCE_FLAG = 1, 2


class Command(IntEnum):
    """The request codes. LOAD, START and STOP belong to the optional sequence capability."""

    HELLO = 0x01
    STORE = 0x02
    SHOW = 0x03
    PREPARE = 0x04
    REST = 0x05
    LOAD = 0x06
    START = 0x07
    STOP = 0x08


class Status(IntEnum):
    """The reply codes. All have the top bit set, so an echo cannot be mistaken for a reply."""

    OK = 0x80
    DAMAGED = 0x81
    WRONG_VERSION = 0x82
    UNKNOWN_COMMAND = 0x83
    BAD_REQUEST = 0x84
    NOT_STORED = 0x85
    DISPLAY_FAILED = 0x86
    BUSY = 0x87


@dataclass(frozen=True)
class DeviceIdentity:
    """The payload of the reply to HELLO."""

    info: ApertureInfo
    slot_count: int
    chunk_bytes: int
    can_inflate: bool
    slot_bytes: int
    can_play_sequences: bool = False

    @property
    def max_sequence_length(self) -> int:
        """The number of slots that one LOAD request may list; 0 without the capability."""
        capacity = self.chunk_bytes + STORE.size - LOAD.size
        return min(self.slot_count, capacity) if self.can_play_sequences else 0

    def to_bytes(self) -> bytes:
        """Encode the payload."""
        flags = self.can_inflate * _INFLATE_FLAG | self.can_play_sequences * _SEQUENCE_FLAG
        numbers = (*self.info.shape, self.slot_count, self.chunk_bytes, flags, self.slot_bytes)
        return _IDENTITY.pack(*numbers) + f"{self.info.model}\0{self.info.serial}\0".encode()

    @classmethod
    def from_bytes(cls, payload: bytes) -> Self:
        """Decode `payload`. Raises `ValueError` unless it describes a usable device."""
        names = payload[_IDENTITY.size :].decode(errors="replace").split("\0")
        if len(names) < 3:
            raise ValueError("its reply to HELLO is truncated")
        rows, columns, slot_count, chunk_bytes, flags, slot_bytes = _IDENTITY.unpack_from(payload)
        has_valid_shape = 0 < rows * columns <= MAX_MIRROR_COUNT
        if not has_valid_shape or not slot_count or chunk_bytes < MIN_CHUNK_BYTES:
            raise ValueError(
                f"it reports {columns} x {rows} mirrors, {slot_count} slots "
                f"and chunks of {chunk_bytes} bytes"
            )
        info = ApertureInfo(names[0], names[1], (rows, columns))
        can_inflate, can_play = bool(flags & _INFLATE_FLAG), bool(flags & _SEQUENCE_FLAG)
        return cls(info, slot_count, chunk_bytes, can_inflate, slot_bytes, can_play)


def split_store_payloads(slot: int, coded: bytes, chunk_bytes: int) -> list[bytes]:
    """Return the payloads of the STORE requests that carry one coded pattern."""
    return [
        STORE.pack(slot, len(coded), offset) + coded[offset : offset + chunk_bytes]
        for offset in range(0, len(coded), chunk_bytes)
    ]


def combine_checksums(checksums: Sequence[int]) -> int:
    """Return the checksum of a LOAD request: the CRC-32 of its slots' own CRC-32s, in order."""
    return zlib.crc32(b"".join(checksum.to_bytes(4, "little") for checksum in checksums))


def encode_load_payload(entries: Sequence[tuple[int, int]], timing: SequenceTiming) -> bytes:
    """Encode the payload of LOAD from the (slot, CRC-32) of each pattern."""
    checksum = combine_checksums([checksum for _, checksum in entries])
    times_us = timing.display_us, timing.dark_us, timing.marker_us
    return LOAD.pack(*times_us, checksum) + bytes(slot for slot, _ in entries)

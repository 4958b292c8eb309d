"""The controller's response to each command, and the command order that it requires.

TI's guide does not say which error code each violation gives, so the codes are plausible guesses.
"""

import struct
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from instrument.devices.interfaces import Pattern
from instrument.simulator.dlpc900.decoder import decode_image
from instrument.simulator.trigger_wire import Playback, SequenceEntry

DLP6500_SHAPE, DLP9000_SHAPE = (1080, 1920), (1600, 2560)
DLP6500, DLP9000 = 1, 2
UNKNOWN_COMMAND, WRONG_MODE, BAD_PARAMETER, ITEM_ABSENT = 3, 5, 6, 7
BAD_DARK_TIME, BAD_DELAY, BAD_EXPOSURE, BAD_PATTERN_NUMBER = 12, 13, 14, 15
VIDEO_MODE, FLASH_MODE, ON_THE_FLY_MODE = 0, 1, 3

_POWER, _RECEIVER, _PARK, _MODE, _SEQUENCE = 0x0200, 0x1A01, 0x0609, 0x1A1B, 0x1A24
_MIN_TIME_US = 105
_WAKE_DURATION_S = 5.0
_TRANSIENT_STATUS = 0xC8


class ProtocolViolationError(Exception):
    """A command that the controller rejects. Its argument is the error code."""


class NoReplyError(Exception):
    """A command that the controller does not answer."""


class SequencePlayer(Protocol):
    """The mirrors and trigger output 1, as a `Bench` provides them."""

    def start_playback(self, entries: Sequence[SequenceEntry], display_count: int | None) -> None:
        """Play `entries` in a cycle, for `display_count` patterns or endlessly."""

    def stop_playback(self) -> None:
        """Stop playing."""


@dataclass(frozen=True)
class _TableEntry:
    image_index: int
    plane: int
    exposure_us: int
    dark_us: int
    waits_for_trigger: bool


def _require_valid(condition: object, error_code: int) -> None:
    if not condition:
        raise ProtocolViolationError(error_code)


class Dlpc900Emulator:
    """A board that has just booted: it runs a sequence from flash, with its video receiver off.

    `show` receives each static pattern. `player` receives timed sequences; without it, `show`
    receives the union of their patterns.
    """

    def __init__(
        self, show: Callable[[Pattern], None], player: SequencePlayer | None = None
    ) -> None:
        self.firmware = (6, 0)
        self.dmd = DLP6500
        self.hardware_status = 0x01
        self.has_secondary_controller = True
        self.transient_status_count = 1
        """The number of status reads after each start in which bits 3, 6 and 7 are set."""
        self.plane_bytes = (2, 1, 0)
        """The byte of a pixel that holds planes 0-7, 8-15 and 16-23."""
        self.mode = FLASH_MODE
        self.video_receiver = 0
        self.video_source = 1
        """The input that has a signal: 0 for none, 1 for HDMI, 2 for DisplayPort."""
        self.is_in_standby = self.is_idle = self.is_parked = self.is_hung = False
        self.is_started = True
        self.received_image_count = 0
        self._show, self._player = show, player
        self._awake_at_s = -np.inf
        self._pending_transient_count = 0
        self._has_frozen_block = False
        self._playback: Playback | None = None
        self._entries: dict[int, _TableEntry] = {}
        self._order: list[int] = []
        self._table_size = self._display_count = 0
        self._images: dict[tuple[int, int], NDArray[np.uint8]] = {}
        """The decoded images, by controller index and image index."""
        self._upload: tuple[tuple[int, int], int, bytearray] | None = None
        self._handlers: dict[int, Callable[[bytes], None]] = {
            _POWER: self._set_power,
            0x0201: self._set_idle,
            _PARK: self._set_park,
            _RECEIVER: self._set_receiver,
            _MODE: self._set_mode,
            0x1A1D: self._configure_trigger_output,
            0x1A1E: self._configure_trigger_output,
            _SEQUENCE: self._control_sequence,
            0x1A2A: partial(self._begin_image, 0),
            0x1A2B: partial(self._receive_image_data, 0),
            0x1A2C: partial(self._begin_image, 1),
            0x1A2D: partial(self._receive_image_data, 1),
            0x1A31: self._configure_table,
            0x1A32: self._reorder_table,
            0x1A34: self._define_entry,
            0x1A35: self._configure_trigger_input_1,
            0x1A36: lambda data: _require_valid(data in (b"\x00", b"\x01"), BAD_PARAMETER),
        }

    @property
    def is_running(self) -> bool:
        """Whether the sequencer runs. It stops by itself at the end of a finite count."""
        return self.is_started and not (self._playback and self._playback.is_finished())

    @property
    def is_video_locked(self) -> bool:
        """Whether the mirrors follow the video input."""
        return self.mode == VIDEO_MODE and self.video_receiver == self.video_source != 0

    @property
    def _shape(self) -> tuple[int, int]:
        return DLP9000_SHAPE if self.dmd == DLP9000 else DLP6500_SHAPE

    @property
    def _controller_count(self) -> int:
        return 1 if self.dmd == DLP6500 else 2

    def read_register(self, command: int) -> bytes:
        """Return the reply's data. Raises `ProtocolViolationError` or `NoReplyError`."""
        self.is_hung |= time.monotonic() < self._awake_at_s  # a read too soon after a wake
        if self.is_in_standby or self.is_hung:
            raise NoReplyError
        if command == 0x1A0A:
            is_transient = self._pending_transient_count > 0
            self._pending_transient_count -= is_transient
            is_dual = self._controller_count == 2 and self.has_secondary_controller
            return bytes([self.hardware_status | is_dual << 4 | _TRANSIENT_STATUS * is_transient])
        values = {
            0x0205: struct.pack("<HBB", 0, *self.firmware[::-1]) * 4,
            0x0206: bytes([self.dmd]) + b"emulated".ljust(31, b"\x00"),
            0x1A0C: bytes([self.is_parked | self.is_running << 1 | self.is_video_locked << 3]),
        }
        _require_valid(command in values, UNKNOWN_COMMAND)
        return values[command]

    def write_command(self, command: int, data: bytes) -> None:
        """Execute `command`. Raises `ProtocolViolationError` or `NoReplyError`."""
        if self.is_hung or (self.is_in_standby and (command, data) != (_POWER, b"\x00")):
            raise NoReplyError
        _require_valid(command in self._handlers, UNKNOWN_COMMAND)
        _require_valid(not self.is_running or command in (_POWER, _SEQUENCE), WRONG_MODE)
        is_general = command in (_POWER, _PARK, _MODE, _RECEIVER)
        is_flash_stop = (self.mode, command, data) == (FLASH_MODE, _SEQUENCE, b"\x00")
        _require_valid(self.mode == ON_THE_FLY_MODE or is_general or is_flash_stop, WRONG_MODE)
        try:
            self._handlers[command](data)
        except (ValueError, struct.error) as error:
            raise ProtocolViolationError(BAD_PARAMETER) from error

    def _set_power(self, data: bytes) -> None:
        was_in_standby = self.is_in_standby
        (self.is_in_standby,) = struct.unpack("?", data)
        if was_in_standby:
            self._awake_at_s = time.monotonic() + _WAKE_DURATION_S
        else:
            self.is_hung = not self.is_in_standby  # a wake hangs a board that is awake

    def _set_idle(self, data: bytes) -> None:
        (self.is_idle,) = struct.unpack("?", data)

    def _set_park(self, data: bytes) -> None:
        _require_valid(self.firmware > (4, 0), UNKNOWN_COMMAND)
        was_parked = self.is_parked
        (self.is_parked,) = struct.unpack("?", data)
        if was_parked and not self.is_parked:
            self._has_frozen_block, self._order = False, []  # the table must be configured again

    def _set_receiver(self, data: bytes) -> None:
        _require_valid(data in (b"\x00", b"\x01", b"\x02"), BAD_PARAMETER)
        self.video_receiver = data[0]

    def _set_mode(self, data: bytes) -> None:
        _require_valid(data in (b"\x00", b"\x03"), BAD_PARAMETER)
        self.mode = data[0]
        self._has_frozen_block = (4, 0) < self.firmware <= (5, 0)
        self._entries, self._order, self._images = {}, [], {}

    def _configure_trigger_output(self, data: bytes) -> None:
        is_inverted, rise_us, fall_us = struct.unpack("<?hh", data)
        is_in_range = min(rise_us, fall_us) >= -20 and max(rise_us, fall_us) <= 20_000
        _require_valid(is_in_range and (is_inverted or rise_us <= fall_us), BAD_DELAY)

    def _configure_trigger_input_1(self, data: bytes) -> None:
        delay_us, _is_falling_edge = struct.unpack("<H?", data)
        _require_valid(delay_us >= _MIN_TIME_US, BAD_DELAY)

    def _define_entry(self, data: bytes) -> None:
        index, exposure, options, dark, _flags, source = struct.unpack("<H3sB3sBH", data)
        exposure_us, dark_us = (int.from_bytes(field, "little") for field in (exposure, dark))
        entry = _TableEntry(source & 0x7FF, source >> 11, exposure_us, dark_us, options >= 0x80)
        _require_valid(index < 400, BAD_PATTERN_NUMBER)
        _require_valid(exposure_us >= _MIN_TIME_US, BAD_EXPOSURE)
        _require_valid(not 0 < dark_us < _MIN_TIME_US, BAD_DARK_TIME)
        is_binary = not options & 0x0E
        _require_valid(is_binary and entry.plane < 24 and entry.image_index < 18, BAD_PARAMETER)
        previous = self._entries.get(index)
        if not previous or (previous.image_index, previous.plane) != (
            entry.image_index,
            entry.plane,
        ):
            self._images = {}  # only a change of times keeps the images
        self._entries[index], self._order = entry, []

    def _configure_table(self, data: bytes) -> None:
        size, self._display_count = struct.unpack("<HI", data)
        _require_valid(size and self._entries.keys() >= set(range(size)), BAD_PATTERN_NUMBER)
        if size != self._table_size:
            self._images = {}
        self._table_size, self._order = size, list(range(size))

    def _reorder_table(self, data: bytes) -> None:
        _require_valid(self.firmware >= (5, 0), UNKNOWN_COMMAND)
        size, self._display_count = struct.unpack_from("<HI", data)
        order = list(struct.unpack(f"<{size}H", data[6:]))
        _require_valid(self._order and order and max(order) < self._table_size, BAD_PATTERN_NUMBER)
        self._order = order

    def _begin_image(self, controller_index: int, data: bytes) -> None:
        image_index, size = struct.unpack("<HI", data)
        _require_valid(controller_index < self._controller_count, UNKNOWN_COMMAND)
        _require_valid(self._table_size and self._upload is None, WRONG_MODE)
        _require_valid(image_index < 18, BAD_PATTERN_NUMBER)
        # Images are loaded from the highest index down: one overwrites those below it.
        self._images = {
            key: image
            for key, image in self._images.items()
            if key[0] != controller_index or key[1] > image_index
        }
        self._upload = (controller_index, image_index), size, bytearray()

    def _receive_image_data(self, controller_index: int, data: bytes) -> None:
        if self._upload is None or self._upload[0][0] != controller_index:
            raise ProtocolViolationError(WRONG_MODE)
        key, size, received = self._upload
        received += data[2:]
        _require_valid(struct.unpack_from("<H", data)[0] == len(data) - 2, BAD_PARAMETER)
        if len(received) >= size:
            self._upload = None
            image = decode_image(bytes(received))
            expected_shape = self._shape[0], self._shape[1] // self._controller_count
            _require_valid(
                len(received) == size and image.shape[:2] == expected_shape, BAD_PARAMETER
            )
            self._images[key] = image
            self.received_image_count += 1

    def _control_sequence(self, data: bytes) -> None:
        _require_valid(data in (b"\x00", b"\x01", b"\x02"), BAD_PARAMETER)
        if data == b"\x02":
            self._start_sequence()
            return
        self.is_started, self._playback, self._upload = False, None, None
        if self._player:
            self._player.stop_playback()

    def _start_sequence(self) -> None:
        _require_valid(self._order and self._upload is None and not self.is_idle, WRONG_MODE)
        table = [self._entries[index] for index in self._order]
        entries = [
            SequenceEntry(self._get_pattern(entry), entry.exposure_us / 1e6, entry.dark_us / 1e6)
            for entry in table
        ]
        self.is_started, self._pending_transient_count = True, self.transient_status_count
        # Nothing drives trigger input 1, so the sequence stalls at an entry that waits for it.
        stall_index = next((i for i, entry in enumerate(table) if entry.waits_for_trigger), None)
        if self.is_parked or stall_index == 0:
            return
        display_count = stall_index or self._display_count or None
        self._playback = Playback(entries, None if stall_index else display_count)
        is_static = len(entries) == 1 and not entries[0].dark_s and display_count is None
        if self._player and not is_static:
            self._player.start_playback(entries, display_count)
        else:
            self._show(np.logical_or.reduce([entry.pattern for entry in entries]))

    def _get_pattern(self, entry: _TableEntry) -> Pattern:
        keys = [(index, entry.image_index) for index in range(self._controller_count)]
        _require_valid(self._images.keys() >= set(keys), ITEM_ABSENT)
        byte_index, bit_index = self.plane_bytes[entry.plane // 8], entry.plane % 8
        pattern = np.hstack(
            [self._images[key][..., byte_index] & 1 << bit_index != 0 for key in keys]
        )
        if self._has_frozen_block:
            pattern[:72] = False
        return pattern

"""A DLPC900 in "pattern on the fly" mode: one repeating pattern, or a triggering sequence."""

import logging
from collections.abc import Sequence

import numpy as np

from instrument.devices.cancellation import raise_if_cancelled
from instrument.devices.dlpc900 import commands
from instrument.devices.dlpc900.board import Dlpc900Board
from instrument.devices.dlpc900.commands import START, Dlpc900Command
from instrument.devices.dlpc900.image import PATTERNS_PER_IMAGE, encode_image
from instrument.devices.dlpc900.link import HidDevice
from instrument.devices.interfaces import ApertureInfo, Pattern, SequenceTiming
from instrument.devices.patterns import pack_pattern, unpack_pattern
from instrument.errors import DeviceError, InstrumentError

logger = logging.getLogger(__name__)

DLP6500_SHAPE = (1080, 1920)
MAX_PATTERN_COUNT = 18 * PATTERNS_PER_IMAGE
_STATIC_TIMING = SequenceTiming(display_us=10_000, dark_us=0, marker_us=0)
_MIN_REORDER_FIRMWARE = (5, 0)


class Dlpc900:
    """A `SequenceAperture` that takes ownership of an open HID device."""

    max_sequence_length = MAX_PATTERN_COUNT

    def __init__(self, device: HidDevice, serial: str, standby_on_close: bool = False) -> None:
        self._board = board = Dlpc900Board(device, standby_on_close)
        self._link = board.link
        self._can_reorder = board.firmware >= _MIN_REORDER_FIRMWARE
        self._preloaded: list[bytes] = []
        self._table: list[bytes] = []
        """The packed pattern of each entry in the controller's table."""
        self._timing = _STATIC_TIMING
        self._displayed: bytes | None = None
        try:
            if board.dmd.shape is None:
                raise DeviceError(
                    f"This DLPC900 drives a {board.dmd.name}; patterns can be uploaded only to the "
                    "DLP6500 and DLP9000. To use it as a display, set video_input and screen in "
                    "the rig file."
                )
            self.info = ApertureInfo(f"DLPC900 with {board.dmd.name}", serial, board.dmd.shape)
            board.enter_pattern_mode()
        except BaseException:
            device.close()
            raise

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Upload up to `MAX_PATTERN_COUNT` patterns, if the firmware can select among them."""
        packed = [pack_pattern(pattern, self.info) for pattern in patterns[:MAX_PATTERN_COUNT]]
        if self._can_reorder:
            self._preloaded = list(dict.fromkeys(packed))
            if not set(self._preloaded) <= set(self._table):
                self._load_table(self._preloaded, _STATIC_TIMING)

    def show(self, pattern: Pattern) -> None:
        """Repeat `pattern` with no dark time, and return once the sequencer is running."""
        bits = pack_pattern(pattern, self.info)
        if bits != self._displayed:
            if self._can_reorder and bits in self._table:
                table = self._table
            else:
                table = self._preloaded if bits in self._preloaded else [bits]
            self._load_table(table, _STATIC_TIMING)
            if len(table) > 1:
                order = commands.encode_single_entry_order(table.index(bits))
                self._link.write_command(Dlpc900Command.REORDER, order)
            else:
                self._configure_table()
            self._link.write_command(Dlpc900Command.SEQUENCE, START)
        self._displayed = None
        self._board.require_running()
        self._displayed = bits

    def load_sequence(self, patterns: Sequence[Pattern], timing: SequenceTiming) -> None:
        """Store a sequence. If only `timing` has changed, no image is uploaded.

        Raises `InstrumentError` if the length or a time exceeds the controller's limits.
        """
        longest_us = max(timing.display_us, timing.get_dark_us(0))
        if not 0 < len(patterns) <= MAX_PATTERN_COUNT or longest_us > commands.MAX_TIME_US:
            raise InstrumentError(
                f"The DLPC900 plays 1 to {MAX_PATTERN_COUNT} patterns for at most "
                f"{commands.MAX_TIME_US / 1e6:.1f} s each, not {len(patterns)} for "
                f"{longest_us / 1e6:.1f} s."
            )
        self._load_table([pack_pattern(pattern, self.info) for pattern in patterns], timing)
        self._link.write_command(Dlpc900Command.TRIGGER_OUT_1, commands.UNDELAYED_TRIGGER_OUT)

    def start_sequence(self, round_count: int | None) -> None:
        """Play the loaded sequence from its first entry, `round_count` times or endlessly."""
        if not self._table or self._timing is _STATIC_TIMING:
            raise DeviceError("The DLPC900 has no sequence loaded. Call load_sequence first.")
        self._stop_and_resume()
        self._configure_table(len(self._table) * (round_count or 0))
        self._link.write_command(Dlpc900Command.SEQUENCE, START)
        self._board.require_healthy()  # a short sequence may already have ended

    def stop_sequence(self) -> None:
        """Stop the sequencer. The sequence stays loaded."""
        self._displayed = None
        self._board.stop_sequencer()

    def park(self) -> None:
        """Enter idle mode, which TI recommends between uses, until the next pattern."""
        self._displayed = None
        self._board.enter_idle()

    def close(self) -> None:
        """Leave the board idle, or in standby, and release it. Closing twice is safe."""
        self._board.close()

    def _stop_and_resume(self) -> None:
        """Stop the sequencer and leave idle mode, so that pattern commands are accepted."""
        self.stop_sequence()
        self._board.leave_idle()

    def _configure_table(self, display_count: int = 0) -> None:
        table = commands.encode_table(len(self._table), display_count)
        self._link.write_command(Dlpc900Command.CONFIGURE_TABLE, table)

    def _load_table(self, table: list[bytes], timing: SequenceTiming) -> None:
        """Stop the sequencer, and send whatever differs from the controller's current table."""
        self._stop_and_resume()
        needs_images = table != self._table
        if not needs_images and timing == self._timing:
            return
        self._table = []  # invalid until the upload is complete
        plane_indices = {bits: index for index, bits in enumerate(dict.fromkeys(table))}
        for index, bits in enumerate(table):
            image_index, plane = divmod(plane_indices[bits], PATTERNS_PER_IMAGE)
            dark_us = timing.get_dark_us(index)
            entry = commands.encode_entry(
                index, timing.display_us, image_index, plane, dark_us=dark_us, clear=dark_us > 0
            )
            self._link.write_command(Dlpc900Command.DEFINE_ENTRY, entry)
        table_data = commands.encode_table(len(table))
        self._link.write_command(Dlpc900Command.CONFIGURE_TABLE, table_data)
        if needs_images:
            self._upload_images(list(plane_indices))
            # TI's example omits this repeat, but drivers in use on firmware 5 send it.
            self._link.write_command(Dlpc900Command.CONFIGURE_TABLE, table_data)
        self._table, self._timing = table, timing

    def _upload_images(self, packed_patterns: list[bytes]) -> None:
        """Upload from the highest image index down. Each controller gets its own columns."""
        logger.debug("Uploading %d patterns", len(packed_patterns))
        for first in reversed(range(0, len(packed_patterns), PATTERNS_PER_IMAGE)):
            planes = np.stack(
                [
                    unpack_pattern(bits, self.info.shape)
                    for bits in packed_patterns[first : first + PATTERNS_PER_IMAGE]
                ]
            )
            halves = np.split(planes, self._board.dmd.controller_count, axis=2)
            for controller_index, half in enumerate(halves):
                raise_if_cancelled()  # between images: the controller expects each one whole
                for command, data in commands.encode_image_upload(
                    first // PATTERNS_PER_IMAGE, encode_image(list(half)), controller_index
                ):
                    self._link.write_command(command, data)

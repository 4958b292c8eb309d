"""A DLPC900 in video mode: USB selects the mode, and the `display` driver sends the patterns."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from instrument.devices.cancellation import raise_if_cancelled
from instrument.devices.dlpc900 import board as board_module
from instrument.devices.dlpc900.board import Dlpc900Board
from instrument.devices.interfaces import Aperture, Pattern, VideoAperture
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

_RETRY_INTERVAL_S = 0.5


class Dlpc900Video:
    """A `VideoAperture` that takes ownership of `board`.

    The board boots with its video receiver off, so the desktop offers its screen to
    `open_display` only some time after the receiver has been powered.
    """

    def __init__(
        self, board: Dlpc900Board, video_input: str, open_display: Callable[[], Aperture]
    ) -> None:
        self._board, self._video_input = board, video_input
        with ExitStack() as stack:
            stack.enter_context(closing(board))
            board.enter_video_mode(video_input)
            self._display = stack.enter_context(closing(self._wait_for_display(open_display)))
            self.info = self._display.info
            if board.dmd.shape not in (None, self.info.shape):
                raise DeviceError(
                    f"The screen has {self.info.shape} rows and columns, but the {board.dmd.name} "
                    f"has {board.dmd.shape}. Set the screen to that resolution, or correct screen "
                    "in the rig file."
                )
            self._exit_stack = stack.pop_all()
        if isinstance(self._display, VideoAperture):
            self.frame_period_us = self._display.frame_period_us

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Pass `patterns` to the display driver."""
        self._display.preload(patterns)

    def show(self, pattern: Pattern) -> None:
        """Display `pattern`, and raise `DeviceError` if the board has lost the video signal."""
        self._display.show(pattern)
        self._require_video_lock()

    def close(self) -> None:
        """Close the display, and leave the board idle or in standby. Closing twice is safe."""
        self._exit_stack.close()

    def _require_video_lock(self) -> None:
        if not self._board.is_video_locked():
            raise DeviceError(
                f"The DLPC900 receives no video on its {self._video_input} input. Check the video "
                "cable, and extend the desktop onto its screen."
            )

    def _wait_for_display(self, open_display: Callable[[], Aperture]) -> Aperture:
        deadline = time.monotonic() + board_module.VIDEO_LOCK_TIMEOUT_S
        while True:
            try:
                self._require_video_lock()
                return open_display()
            except DeviceError as error:
                if time.monotonic() > deadline:
                    raise
                logger.info("Waiting for the DLPC900's screen: %s", error)
            raise_if_cancelled()
            time.sleep(_RETRY_INTERVAL_S)

"""A ViALUX DMD as a coded aperture.

Each pattern is a sequence of one binary picture in the board's memory. It is projected in an
endless loop in the mode without a dark phase, so the mirrors are still during an exposure.
"""

import io
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import ALP4
import numpy as np

from instrument.devices.interfaces import ApertureInfo, Pattern
from instrument.devices.patterns import pack_pattern
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

MAX_STORED_PATTERNS = 256
START_TIMEOUT_S = 1.0
_ALP_DEV_BUSY = 1100
"""The value of ALP_DEV_STATE while a sequence is displayed. ALP4lib does not define it."""
_PICTURE_TIME_US = 1000


@contextmanager
def translate_alp_errors(action: str) -> Iterator[None]:
    """Log `action`, and raise ALP4lib's exceptions as `DeviceError`."""
    logger.debug("ALP: %s", action)
    try:
        yield
    except (ALP4.ALPError, KeyError) as error:  # KeyError: a return code that ALP4lib lacks
        reason = f"Return code {error}." if isinstance(error, KeyError) else error
        raise DeviceError(
            f"The ViALUX DMD failed to {action}. {reason} Check its USB cable and power, and close "
            "other programs that use it."
        ) from error


class AlpAperture:
    """Opens the board `serial`, or the first free one. Failures raise `DeviceError`."""

    def __init__(self, device: ALP4.ALP4, serial: int | None = None) -> None:
        self._device, self._is_open = device, True
        self._sequences: dict[bytes, Any] = {}
        """The sequence id of each stored pattern, least recently used first."""
        self._displayed_key: bytes | None = None
        try:
            # ALP4lib prints the DMD's size, which would corrupt a command's JSON output.
            with translate_alp_errors("open"), redirect_stdout(io.StringIO()):
                device.Initialize(serial)
                serial = device.DevInquire(ALP4.ALP_DEVICE_NUMBER)
                self._capacity = min(device.DevInquire(ALP4.ALP_AVAIL_MEMORY), MAX_STORED_PATTERNS)
            if device.DMDType.value == ALP4.ALP_DMDTYPE_DISCONNECT:
                raise DeviceError(
                    f"The ViALUX board {serial} detects no DMD. Switch it off, and check the "
                    "DMD's flex cables."
                )
        except DeviceError:
            self.close()
            raise
        model = f"ViALUX ALP, DMD type {device.DMDType.value}"
        self.info = ApertureInfo(model, str(serial), (device.nSizeY, device.nSizeX))

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Upload as many of `patterns` as fit beside the one that is displayed."""
        self._require_open()
        with translate_alp_errors(f"store {len(patterns)} patterns"):
            for pattern in patterns[: self._capacity - 1]:
                self._store_pattern(pattern)

    def show(self, pattern: Pattern) -> None:
        """Project `pattern`, and return once the board reports that the projection runs."""
        self._require_open()
        with translate_alp_errors("display a pattern"):
            key = self._store_pattern(pattern)
            # A started sequence would wait in the queue behind the endless one.
            self._device.Halt()
            self._displayed_key = key
            self._device.Run(self._sequences[key], loop=True)
            deadline = time.monotonic() + START_TIMEOUT_S
            while (state := self._device.DevInquire(ALP4.ALP_DEV_STATE)) != _ALP_DEV_BUSY:
                if time.monotonic() > deadline:
                    raise DeviceError(
                        f"The ViALUX DMD did not start to project within {START_TIMEOUT_S:g} s "
                        f"(state {state}). Switch it off and on, and reconnect."
                    )
                time.sleep(0.001)

    def close(self) -> None:
        """Stop the projection, release the mirrors and free the board. Closing twice is safe."""
        if not self._is_open:
            return
        self._is_open, device = False, self._device
        for action, call in (
            ("halt", device.Halt),
            ("park", lambda: device.DevControl(ALP4.ALP_DEV_DMD_MODE, ALP4.ALP_DMD_POWER_FLOAT)),
            ("free the board", device.Free),
        ):
            with suppress(DeviceError), translate_alp_errors(action):
                call()

    def _require_open(self) -> None:
        if not self._is_open:
            raise DeviceError("The ViALUX DMD is closed. Reconnect it.")

    def _store_pattern(self, pattern: Pattern) -> bytes:
        """Upload `pattern` unless it is stored, and return its key in `_sequences`."""
        key, device = pack_pattern(pattern, self.info), self._device
        if key in self._sequences:
            self._sequences[key] = self._sequences.pop(key)
            return key
        if len(self._sequences) >= self._capacity:
            oldest_key = next(stored for stored in self._sequences if stored != self._displayed_key)
            device.FreeSeq(self._sequences.pop(oldest_key))
        sequence_id = device.SeqAlloc(nbImg=1, bitDepth=1)
        try:
            device.SeqControl(ALP4.ALP_BIN_MODE, ALP4.ALP_BIN_UNINTERRUPTED, sequence_id)
            # The binary mode takes effect with the next timing call.
            device.SetTiming(sequence_id, pictureTime=_PICTURE_TIME_US)
            # One byte per mirror in row-major order, of which the most significant bit counts.
            device.SeqPut(pattern.ravel() * np.uint8(255), sequence_id)
        except BaseException:
            device.FreeSeq(sequence_id)
            raise
        self._sequences[key] = sequence_id
        return key

"""One software-triggered shot: show the pattern, settle, trigger, retrieve."""

from collections.abc import Iterable
from datetime import UTC, datetime
from threading import Event

import numpy as np
from numpy.typing import NDArray

from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.core.measurement import Frame, Shot
from instrument.devices.interfaces import Aperture, Camera, CameraSettings, Pattern


def show_pattern(
    aperture: Aperture, pattern: Pattern | None, settle_s: float, cancel: Event | None = None
) -> None:
    """Show `pattern` and wait `settle_s` after its acknowledgement. None is a fixed mask."""
    if pattern is not None:
        aperture.show(pattern)
        sleep_or_cancel(settle_s, cancel)


def acquire_shot(
    camera: Camera,
    pattern: Pattern | None,
    settings: CameraSettings,
    average_count: int = 1,
    cancel: Event | None = None,
) -> Shot:
    """Acquire the mean of `average_count` frames through the `pattern` that is displayed.

    `settings` are those that the camera read back. Raises `DeviceError` or `CancelledError`.
    """

    def grab_frame() -> NDArray[np.uint16]:
        sleep_or_cancel(0, cancel)
        return camera.grab()

    time_utc = datetime.now(UTC)
    frame = average_frames((grab_frame() for _ in range(average_count)), camera.info.bit_depth)
    return Shot(frame, pattern, settings.exposure_us, settings.gain_db, time_utc, average_count)


def average_frames(frames: Iterable[NDArray[np.uint16]], bit_depth: int) -> Frame:
    """Return the float32 mean of (H, W) `frames`, or the frame itself if there is only one.

    A pixel that saturated in any frame is set to full scale, since its mean would be too low.
    """
    remaining_frames = iter(frames)
    peak, total, frame_count = next(remaining_frames), None, 1
    for frame in remaining_frames:
        total = peak.astype(np.uint32) if total is None else total
        total += frame
        peak = np.maximum(peak, frame)
        frame_count += 1
    if total is None:
        return peak
    return np.where(peak >= 2**bit_depth - 1, peak, total / frame_count).astype(np.float32)

"""Frames of test patterns for aligning the optics. They need no calibration."""

from collections.abc import Callable, Iterator
from threading import Event

import numpy as np

from instrument.acquisition import exposure
from instrument.acquisition.shots import acquire_shot, show_pattern
from instrument.core.measurement import Shot
from instrument.devices.interfaces import Aperture, Camera, Pattern

_SETTLE_S = 0.1
_SQUARE_COUNT = 24
"""The number of squares along the aperture's shorter side."""

TEST_PATTERNS: dict[str, Callable[[np.ndarray, np.ndarray, int], np.ndarray | np.bool_]] = {
    "Checkerboard": lambda y, x, side: (y // side + x // side) % 2 == 0,
    "All on": lambda y, x, side: np.True_,
    "All off": lambda y, x, side: np.False_,
    "Cross": lambda y, x, side: np.minimum(abs(y), abs(x)) <= side // 8,
    "Grid": lambda y, x, side: np.minimum(y % (2 * side), x % (2 * side)) <= side // 8,
    "Dots": lambda y, x, side: np.maximum(y % (2 * side), x % (2 * side)) <= side // 4,
    "Rows": lambda y, x, side: y // max(1, side // 3) % 2 == 0,
    "Columns": lambda y, x, side: x // max(1, side // 3) % 2 == 0,
}
"""Functions of mirror coordinates relative to the aperture's centre, and of a square's side."""


def create_alignment_pattern(name: str, shape: tuple[int, int]) -> Pattern:
    """Return the boolean pattern `name` of `TEST_PATTERNS` for an aperture of `shape`."""
    y, x = (np.arange(size) - size // 2 for size in shape)
    is_on = TEST_PATTERNS[name](y[:, None], x[None, :], max(1, min(shape) // _SQUARE_COUNT))
    return np.broadcast_to(is_on, shape).copy()


def stream_alignment_shots(
    camera: Camera,
    aperture: Aperture,
    name: str,
    exposure_us: float | None = None,
    gain_db: float = 0.0,
    cancel: Event | None = None,
) -> Iterator[Shot]:
    """Yield shots of the test pattern `name` until `cancel` raises `CancelledError`.

    The exposure is automatic if `exposure_us` is None.
    """
    info, step_us = aperture.info, exposure.get_exposure_step_us(aperture)
    pattern = create_alignment_pattern(name, info.shape) if info.programmable else None
    show_pattern(aperture, pattern, _SETTLE_S, cancel)
    initial_us = exposure.quantize_exposure_us(exposure_us or exposure.INITIAL_EXPOSURE_US, step_us)
    settings = camera.configure(initial_us, gain_db)
    while True:
        show_pattern(aperture, pattern, 0, cancel)  # detects a disconnected aperture
        shot = acquire_shot(camera, pattern, settings, cancel=cancel)
        yield shot
        if exposure_us is None and exposure.needs_new_exposure(
            shot.frame, shot.exposure_us, camera.info, step_us=step_us
        ):
            settings, _ = exposure.find_exposure(
                camera, gain_db, shot.exposure_us, cancel, step_us=step_us
            )

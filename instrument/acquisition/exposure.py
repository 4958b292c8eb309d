"""Automatic exposure: the longest that keeps the brightest spot of the scene below saturation."""

import logging
import math
from threading import Event

import numpy as np

from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.core.measurement import Frame
from instrument.devices.interfaces import Aperture, Camera, CameraInfo, CameraSettings
from instrument.errors import InstrumentError

logger = logging.getLogger(__name__)

INITIAL_EXPOSURE_US = 5_000.0
MAX_EXPOSURE_US = 1_000_000.0
TARGET_LEVEL = 0.7
"""The peak as a fraction of full scale. The rest is headroom for the frames of other masks."""
SPARSE_TARGET_LEVEL = 0.5
"""The target for masks with few open cells, whose frames differ more in their peak."""

_CONVERGED_RANGE = (0.89, 1.11)
"""Peak levels that end a search, as multiples of the target."""
_ACCEPTABLE_RANGE = (0.43, 1.29)
"""Peak levels that do not start a new search, as multiples of the target."""
_MIN_CONTRAST = 0.03
_MAX_ITERATIONS = 10
_STRIP_ROWS = 64  # small enough to stay in the processor's cache


class ExposureError(InstrumentError):
    """No exposure gives a usable frame of the scene."""


def get_exposure_step_us(aperture: Aperture) -> float | None:
    """Return the video frame period of `aperture`, of which exposures must be whole multiples.

    A DMD in video mode divides each frame into bit planes, so only whole frames give a constant
    mask. Returns None for an aperture that displays its pattern continuously.
    """
    return getattr(aperture, "frame_period_us", None)


def quantize_exposure_us(exposure_us: float, step_us: float | None) -> float:
    """Round `exposure_us` to the nearest positive multiple of `step_us`, if there is one."""
    return max(1, round(exposure_us / step_us)) * step_us if step_us else exposure_us


def compute_peak_level(frame: Frame, bit_depth: int) -> float:
    """Return the highest minimum of any 2 x 2 block as a fraction of full scale.

    An isolated hot pixel therefore has no effect.
    """
    peak = 0.0
    for top in range(0, len(frame) - 1, _STRIP_ROWS):
        strip = frame[top : top + _STRIP_ROWS + 1]
        pairs = np.minimum(strip[:-1], strip[1:])
        if pairs.max() > peak:
            peak = max(peak, float(np.minimum(pairs[:, :-1], pairs[:, 1:]).max()))
    return peak / (2**bit_depth - 1)


def find_exposure(
    camera: Camera,
    gain_db: float = 0.0,
    initial_exposure_us: float = INITIAL_EXPOSURE_US,
    cancel: Event | None = None,
    target_level: float = TARGET_LEVEL,
    step_us: float | None = None,
) -> tuple[CameraSettings, Frame]:
    """Set the exposure for the displayed pattern, and return the settings and their frame.

    The exposure is a multiple of `step_us`, if given. Raises `DeviceError` or `CancelledError`.
    """
    exposure_us: float | None = quantize_exposure_us(initial_exposure_us, step_us)
    for _ in range(_MAX_ITERATIONS):
        if exposure_us is None:
            break
        sleep_or_cancel(0, cancel)
        settings = camera.configure(exposure_us, gain_db)
        frame = camera.grab()
        exposure_us = _correct_exposure_us(
            frame, settings.exposure_us, camera.info, target_level, _CONVERGED_RANGE, step_us
        )
    logger.debug("Automatic exposure chose %g us.", settings.exposure_us)
    return settings, frame


def needs_new_exposure(
    frame: Frame,
    exposure_us: float,
    info: CameraInfo,
    target_level: float = TARGET_LEVEL,
    step_us: float | None = None,
) -> bool:
    """Return whether the peak of `frame` is far from the target and can be brought closer."""
    return bool(
        _correct_exposure_us(frame, exposure_us, info, target_level, _ACCEPTABLE_RANGE, step_us)
    )


def require_usable_light(frame: Frame, exposure_us: float, info: CameraInfo) -> None:
    """Raise `ExposureError` if the last frame of `find_exposure` is dark or mostly saturated."""
    full_scale = 2**info.bit_depth - 1
    if np.mean(frame >= full_scale) > 0.5:
        raise ExposureError(
            f"The frame is saturated even at {exposure_us / 1000:g} ms. "
            "Dim the lamp, close the iris or reduce `gain_db`."
        )
    floor_level = np.percentile(frame, 1) / full_scale
    if compute_peak_level(frame, info.bit_depth) - floor_level < _MIN_CONTRAST:
        raise ExposureError(
            f"The frame is dark even at {exposure_us / 1000:g} ms. Remove the lens cap and "
            "switch the lamp on, or set a longer `exposure_ms` or a higher `gain_db`."
        )


def _correct_exposure_us(
    frame: Frame,
    exposure_us: float,
    info: CameraInfo,
    target_level: float,
    level_range: tuple[float, float],
    step_us: float | None,
) -> float | None:
    """Return a better exposure, or None if the peak is in range or the exposure is at a limit."""
    level = compute_peak_level(frame, info.bit_depth)
    if level_range[0] <= level / target_level <= level_range[1]:
        return None
    factor = 0.2 if level >= 0.98 else target_level / max(level, 0.01)
    min_us, max_us = info.exposure_range_us
    corrected_us = min(max(exposure_us * factor, min_us), max_us, MAX_EXPOSURE_US)
    if step_us:  # rounding up could saturate
        corrected_us = max(1, math.floor(corrected_us / step_us)) * step_us
    return corrected_us if abs(corrected_us / exposure_us - 1) > 0.05 else None

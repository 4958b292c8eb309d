"""Refusal of frames that are dark, saturated, or not a valid scan."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from calibration.resampling import compute_block_mean
from instrument.levels import BLOCK_SIZE, MAX_INVALID_FRACTION, compute_contrast
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.rectified import RectifiedMeasurement

__all__ = ["UnusableMeasurementError", "validate_exposure", "validate_scan", "validate_white_level"]

_NOTABLE_SATURATED_FRACTION = 1e-4
_MAX_SOLID_FRACTION = 0.03
"""Scattered saturated readings cost little, but a solid area of them leaves only the prior."""
_SOLID_WINDOW, _MIN_SOLID_COVERAGE = (5, 9), 0.8
_MIN_WHITE_LEVEL = 0.12
_MIN_SIGNAL_TO_NOISE = 1.3
_MAX_CLOSED_LEVEL = 0.95
_MIN_SLIT_CHANGE = 0.06


def validate_exposure(measurement: RectifiedMeasurement) -> RectifiedMeasurement:
    """Return `measurement`, with a warning if it has saturated readings.

    Raises `UnusableMeasurementError` if a frame is largely saturated, or if all are dark.
    """
    frames = measurement.frames
    exposure_us = measurement.provenance.details.get("exposure_us")
    exposure_text = f" at {exposure_us / 1000:g} ms" if exposure_us else ""
    invalid_fraction = measurement.invalid_fraction
    if invalid_fraction > MAX_INVALID_FRACTION:
        raise UnusableMeasurementError(
            f"{invalid_fraction:.0%} of the frame is saturated{exposure_text or ' or NaN'}, above "
            f"the limit of {MAX_INVALID_FRACTION:.0%}, so there is no cube. Capture again with "
            "automatic or shorter exposure, less gain or less light."
            + ("" if measurement.limits.is_calibrated else " Or check `saturation`.")
        )
    if measurement.saturated_fraction > _MAX_SOLID_FRACTION and (
        (solid_fraction := _compute_solid_fraction(frames)) > _MAX_SOLID_FRACTION
    ):
        raise UnusableMeasurementError(
            f"{measurement.saturated_fraction:.0%} of the frame is saturated{exposure_text}, and "
            f"{solid_fraction:.1%} has no valid reading nearby, above the limit of "
            f"{_MAX_SOLID_FRACTION:.0%}, so there is no cube. Capture again with automatic or "
            "shorter exposure, less gain or less light."
        )
    if all(_is_empty(frame, measurement.limits.min_contrast) for frame in frames):
        raise UnusableMeasurementError(
            f"The frame is dark{exposure_text}: it holds only noise or one constant value, so "
            "there is no cube. Take the lens cap off, switch the lamp on, and capture again with "
            "automatic or longer exposure."
        )
    if measurement.saturated_fraction < _NOTABLE_SATURATED_FRACTION:
        return measurement
    return measurement.annotate(
        warning=f"{measurement.saturated_fraction:.2%} of the frame is saturated; values there are "
        "estimates."
    )


def validate_white_level(measurement: RectifiedMeasurement, white_level: float) -> None:
    """Raise `UnusableMeasurementError` if the exposure is too short for reflectance.

    `white_level` is the peak of the white's frames. Its ratio to full scale at the measurement's
    settings sets the noise of the reflectance, however dark the sample is.
    """
    full_scale = measurement.limits.full_scale
    if white_level < _MIN_WHITE_LEVEL * full_scale:
        exposure_ms = measurement.provenance.details["exposure_us"] / 1000
        min_exposure_ms = 1.1 * exposure_ms * _MIN_WHITE_LEVEL * full_scale / max(white_level, 1e-9)
        raise UnusableMeasurementError(
            f"At {exposure_ms:g} ms the white tile reaches {white_level / full_scale:.1%} of full "
            f"scale, below the limit of {_MIN_WHITE_LEVEL:.0%}, so noise would dominate the "
            "reflectance. Use automatic exposure, an `exposure_ms` of at least "
            f"{min_exposure_ms:.2g}, or a higher `average`."
        )


def validate_scan(frames: NDArray[np.float32]) -> None:
    """Check that the slits move with every shot of a scan, and that its last shot is all off.

    `frames` is (shots, H, W'). Raises `UnusableMeasurementError` otherwise.
    """
    profiles = np.nan_to_num(frames).mean(axis=1)
    if profiles[-1].mean() > _MAX_CLOSED_LEVEL * profiles[:-1].mean():
        raise UnusableMeasurementError(
            "The scan's all-off frame is as bright as the others, so there is no cube. Check that "
            "the aperture switches and that no stray light reaches the camera."
        )
    slit_profiles = profiles[:-1] - profiles[-1]
    changes = np.linalg.norm(np.diff(slit_profiles, axis=0), axis=1)
    norms = np.linalg.norm(slit_profiles[1:], axis=1)
    repeated_indices = np.flatnonzero(changes < _MIN_SLIT_CHANGE * norms)
    if repeated_indices.size:
        raise UnusableMeasurementError(
            f"Shot {repeated_indices[0] + 2} of the scan repeats the previous shot, so there is "
            "no cube. Check that the aperture switches, and scan again."
        )


def _compute_solid_fraction(frames: NDArray[np.float32]) -> float:
    """Return the fraction of the frame around which nearly all readings of all shots are NaN."""
    is_invalid = np.isnan(frames)
    is_invalid &= ~is_invalid.all(axis=(0, 1))  # Resampling leaves whole columns without data.
    coverage = ndimage.uniform_filter(is_invalid.mean(axis=0, dtype=np.float32), _SOLID_WINDOW)
    return float(np.mean(coverage > _MIN_SOLID_COVERAGE))


def _is_empty(frame: NDArray[np.float32], min_contrast: float) -> bool:
    """Return whether `frame` is constant, below `min_contrast`, or only noise."""
    if min_contrast:
        return compute_contrast(frame) < min_contrast
    if np.nanmin(frame) == np.nanmax(frame):
        return True
    if min(frame.shape) < 4 * BLOCK_SIZE:
        return False
    filled = np.nan_to_num(frame, nan=float(np.nanmean(frame)))
    filled /= np.abs(filled).max()
    # The std of the block means of white noise follows from the std of its row differences.
    block_noise = np.diff(filled, axis=0).std() / np.sqrt(2) / BLOCK_SIZE
    return bool(compute_block_mean(filled, BLOCK_SIZE).std() < _MIN_SIGNAL_TO_NOISE * block_noise)

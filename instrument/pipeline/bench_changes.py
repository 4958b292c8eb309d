"""Detection of changes of the bench that the scene's mean spectrum reveals.

Drift along the dispersion since the white is corrected. Light outside the band range and a lamp
other than the white's are refused.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from instrument.pipeline.dispersion_kernel import MAX_SHIFT_PX, DispersionKernel
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.rectified import RectifiedMeasurement
from instrument.pipeline.registration import shift_images

_MIN_SHIFT_PX, _SHIFT_SIGMAS = 0.12, 3.8
_MAX_STRAY_LEVEL, _STRAY_SIGMAS = 0.25, 3.5
_MAX_EDGE_LOSS, _EDGE_SIGMAS = 0.06, 1.8
_MAX_LAMP_EVIDENCE, _LAMP_SIGMAS = 0.045, 1.5
_MAX_LAMP_SHIFT_PX = 0.42
"""Another lamp changes the slopes at the ends of the spectrum, which mimics this much drift."""
_LED_PEAKS_NM = (445, 452, 459)
_LED_DIP_NM = 480


def require_band_limited_light(kernel: DispersionKernel | None) -> None:
    """Raise `UnusableMeasurementError` if `kernel` has light outside the band range."""
    if kernel and (level := kernel.measure_stray_level()).exceeds(_MAX_STRAY_LEVEL, _STRAY_SIGMAS):
        raise UnusableMeasurementError(
            f"Light outside the band range reaches {level.value:.0%} of the spectrum's peak, above "
            f"the limit of {_MAX_STRAY_LEVEL:.0%}, so there is no cube. Fit the band-pass filter. "
            "If it is fitted, run `instrument check`."
        )


def align_with_white(
    measurement: RectifiedMeasurement,
    kernel: DispersionKernel,
    white_kernel: DispersionKernel,
    requires_same_lamp: bool,
) -> RectifiedMeasurement:
    """Return `measurement` with its masks shifted by the drift along the dispersion.

    Raises `UnusableMeasurementError` if the ends of the spectrum do not match the white's, or if
    `requires_same_lamp` and another lamp explains the spectrum.
    """
    shift = kernel.estimate_shift(white_kernel)
    is_in_range = abs(shift.value) <= min(MAX_SHIFT_PX, 0.9 * kernel.margin_px)
    is_significant = abs(shift.value) > max(_MIN_SHIFT_PX, _SHIFT_SIGMAS * shift.std_error)
    shift_px = shift.value if is_in_range and is_significant else 0.0
    edge_loss = kernel.measure_edge_loss(white_kernel, shift_px)
    if edge_loss.exceeds(_MAX_EDGE_LOSS, _EDGE_SIGMAS) or (is_significant and not is_in_range):
        raise UnusableMeasurementError(
            "The ends of the spectrum do not match the white's, so there is no cube: the band-pass "
            f"filter is out, or the bench has drifted more than {MAX_SHIFT_PX:g} px along the "
            "dispersion. Check the filter, then calibrate and acquire a new white."
        )
    if requires_same_lamp:
        ratios = _create_lamp_ratios(white_kernel, measurement.wavelengths_nm)
        certain_shift_px = shift_px if abs(shift_px) > _MAX_LAMP_SHIFT_PX else 0.0
        evidence = kernel.compare_lamps(white_kernel, certain_shift_px, ratios)
        if evidence.exceeds(_MAX_LAMP_EVIDENCE, _LAMP_SIGMAS):
            raise UnusableMeasurementError(
                "The scene's spectrum has the structure of another lamp than the white's, so there "
                "is no reflectance. Acquire a new white. For a sample that emits light, or that "
                "has this structure itself, set `fluorescent`."
            )
    if not shift_px:
        return measurement
    if measurement.is_scan:  # Its direct solution amplifies the error of interpolated slits.
        raise UnusableMeasurementError(
            f"The bench has drifted {shift_px:+.2f} px along the dispersion since the white, so "
            "the scan gives no reflectance. Acquire a new white, and replay the scan with it."
        )
    return _shift_masks_along(measurement, shift_px).annotate(
        warning=f"The bench has drifted {shift_px:+.2f} px along the dispersion since the white. "
        "The masks were moved to match.",
        drift_along_px=round(shift_px, 2),
    )


def _shift_masks_along(measurement: RectifiedMeasurement, shift_px: float) -> RectifiedMeasurement:
    """Shift the masks in a field that is widened, so that light beyond its border is modelled."""
    padding_px = math.ceil(abs(shift_px))

    def pad_columns(images: np.ndarray, axis: int, **keywords: Any) -> NDArray[np.float32]:
        widths = [(padding_px * (index == axis),) * 2 for index in range(images.ndim)]
        return np.pad(images, widths, **keywords)

    def shift_masks(masks: np.ndarray) -> NDArray[np.float32]:
        return shift_images(pad_columns(masks, 2, constant_values=masks.min()), shift_px, axis=2)

    band_masks, side_image = measurement.band_masks, measurement.side_image
    previous_frame = measurement.previous_frame
    if previous_frame is not None:
        previous_frame = pad_columns(previous_frame, 1, constant_values=np.nan)
    return replace(
        measurement,
        frames=pad_columns(measurement.frames, 2, constant_values=np.nan),
        masks=shift_masks(measurement.masks),
        band_masks=None if band_masks is None else shift_masks(band_masks),
        side_image=None if side_image is None else pad_columns(side_image, 1, mode="edge"),
        previous_frame=previous_frame,
        padding_px=padding_px,
    )


def _create_lamp_ratios(white: DispersionKernel, wavelengths_nm: np.ndarray) -> NDArray[np.float64]:
    """Return other lamps' spectra over the white's lamp, shape (lamps, taps).

    They are a lamp without the white's structure, and white LEDs in place of a thermal lamp or
    the reverse.
    """
    positions_px, centres_px = white.positions_px, white.step * np.arange(len(wavelengths_nm))
    smoothed = ndimage.gaussian_filter1d(white.taps, 0.6 * white.step)
    inner_px = positions_px.clip(white.step, centres_px[-1] - white.step)
    levels = np.interp(inner_px, positions_px, smoothed).clip(0.05 * np.abs(smoothed).max())
    ratios = [1 / levels]
    if wavelengths_nm[0] < max(_LED_PEAKS_NM) and wavelengths_nm[-1] > 520:
        nm = np.interp(positions_px, centres_px, wavelengths_nm)
        peak_level, dip_level = np.interp([_LED_PEAKS_NM[1], _LED_DIP_NM], nm, levels)
        phosphor = 0.65 * np.exp(-0.5 * ((nm - 570) / 55) ** 2)
        for peak_nm in _LED_PEAKS_NM:
            ratio = (np.exp(-0.5 * ((nm - peak_nm) / 10) ** 2) + phosphor) / (nm / 550) ** 4
            ratios.append(1 / ratio if peak_level > dip_level else ratio)
    return np.array(ratios)

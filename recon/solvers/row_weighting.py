"""The filter P with which the refinement weights the residual of the frames.

P acts along the rows. It attenuates the low frequencies, where pixel-scale luminance errors and
stray light would otherwise mask the colour errors. It attenuates the mean of the shots more than
their differences.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from recon.estimation.measurement import NormalizedMeasurement
from recon.physics.forward import compute_band_delays

_DIFFERENCE_ATTENUATION, _MEAN_ATTENUATION = 0.27, 1.65
"""How strongly P attenuates a frequency, per unit of the scene's amplitude response there."""
_STRAY_LIGHT_ATTENUATION = 38.0
_MEAN_ATTENUATION_PER_SHOT = 0.16
_SAMPLED_ROW_COUNT = 32
"""The number of mask rows, over all shots, from which the curvature is estimated."""


class RowWeighting(NamedTuple):
    """The filter P on the `rfft` of a row, and the curvature that it gives."""

    difference_response: np.ndarray
    mean_response: np.ndarray
    band_curvature: np.ndarray
    """(bands, bands) A' P A per pixel, for a spatially uniform cube."""


def design_row_weighting(
    measurement: NormalizedMeasurement, spectra: np.ndarray, frame_width: int
) -> RowWeighting:
    """Design P for frames of `frame_width` columns and the four leading `spectra` (bands, 4)."""
    masks, step, band_count = measurement.get_mask_planes(), measurement.step, len(spectra)
    shot_count, _, height, width = masks.shape
    fft_size = 2 * fft.next_fast_len(frame_width // 2 + 4, real=True)
    rows = masks[:, :, :: max(shot_count * height // _SAMPLED_ROW_COUNT, 1)].astype(np.float32)
    transmissions = rows.mean((0, 2, 3), keepdims=True)
    mask_variance = (
        np.square(rows - transmissions).mean() + 1e-3 * transmissions.mean() ** 2 + 1e-12
    )
    line_response = abs(fft.rfft(measurement.optics.line_spread, fft_size))
    delays = compute_band_delays(band_count, step, fft_size) * line_response

    energy = np.square(spectra[:, 0]).sum()
    variances = np.array([1, 0.3, 0.15, 0.08])[: spectra.shape[1]]
    amplitude = np.sqrt(variances @ abs(spectra.T @ delays) ** 2 / energy)
    low_pass = (1 + (fft.rfftfreq(fft_size) * band_count * step) ** 2) ** -2
    stray_light = _STRAY_LIGHT_ATTENUATION * transmissions.mean() ** 2 / mask_variance * low_pass
    attenuation = _MEAN_ATTENUATION * amplitude + _MEAN_ATTENUATION_PER_SHOT * (shot_count - 1)
    mean_response = 1 / (energy * mask_variance * (1 + attenuation + stray_light))
    difference_response = 1 / (energy * mask_variance * (1 + _DIFFERENCE_ATTENUATION * amplitude))

    transform = fft.rfft(rows - transmissions, fft_size).transpose(1, 0, 2, 3)
    mean_gain = np.sqrt(mean_response / difference_response) - 1
    transform += transform.mean(1, keepdims=True) * mean_gain.astype(np.float32)
    factors = (delays * np.sqrt(difference_response)).astype(np.complex64)
    if len(transform) == 1:  # All bands share the mask, so its power spectrum suffices.
        transform = np.sqrt(np.square(abs(transform)).sum((1, 2), keepdims=True))
    vectors = (transform * factors[:, None, None]).reshape(band_count, -1).view(np.float32)
    curvature = 2 * (vectors @ vectors.T) / (fft_size * rows.shape[2] * width)
    return RowWeighting(difference_response, mean_response, curvature.astype(float))

"""Comparison of a frame under a known line with the calibration's prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibration.fits.images import compute_scaled_rms, interpolate_nans
from calibration.fits.tracking import estimate_global_shift, track_patches
from calibration.model import Calibration
from calibration.polynomial import make_lattice
from calibration.resampling import CubicInterpolator, compute_block_mean

_PATCH_SIDE = 32


@dataclass(frozen=True, eq=False)
class LineMatch:
    """The position and mask errors of a calibration at one wavelength."""

    residuals_px: NDArray
    """(N, 2): observed minus predicted position of each patch, across and along the dispersion."""
    mask_rms: float
    """The RMS error of the predicted mask, after the median residual is removed."""
    observed: NDArray
    """The line's count rate on the cube's grid."""


def match_line(
    calibration: Calibration, count_rate: NDArray, pattern: NDArray | None, line_nm: float
) -> LineMatch | None:
    """Compare the sensor's `count_rate` from an evenly lit tile with the predicted mask.

    Returns None if `pattern` is not detected in it.
    """
    grid, geometry = calibration.grid, calibration.geometry
    rows, columns = grid.compute_sample_axes(grid.shape)

    def sample_field(across_px: float, along_px: float) -> NDArray:
        shift = geometry.compute_shift_px(line_nm) + along_px
        positions = geometry.flat_to_sensor.evaluate_lattice(rows + across_px, columns + shift)
        return compute_block_mean(
            CubicInterpolator(positions, count_rate.shape)(count_rate), grid.samples_per_pixel
        )

    predicted = calibration.predict_mask(pattern, line_nm)
    observed = np.nan_to_num(interpolate_nans(sample_field(0, 0)))
    if (shift := estimate_global_shift(predicted, observed)) is None:
        return None
    side = min(_PATCH_SIDE, min(grid.shape) - 4)
    corners = make_lattice((2, 2), np.subtract(grid.shape, side + 2), 8).astype(int)
    _, residuals = track_patches(predicted, observed, corners, side, shift)
    if len(residuals) < len(corners) / 4:
        return None
    residuals *= grid.pixel_px
    observed = sample_field(*np.median(residuals, axis=0))
    return LineMatch(residuals, compute_scaled_rms(observed, predicted), observed)

"""Propagation of errors through the division by a white reference."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from recon.uncertainty.error_model import CubeEstimate

_BLOCK_PX = 10
"""A block of this size averages as many pixels as the smoothing of the white reference."""
_DEFAULT_RELATIVE_STD = 0.02
"""For a band with too few valid blocks to estimate its error."""
_MIN_SAMPLE_COUNT = 6
_CHUNK_VOXELS = 2**17


@dataclass(frozen=True, eq=False)
class WhiteError:
    """The local error of a smoothed white reference."""

    relative_std: np.ndarray
    """(bands,), as a fraction of the illumination."""


def estimate_white_error(white_values: np.ndarray, illumination: np.ndarray) -> WhiteError:
    """Estimate the error of `illumination`, the smoothed form of the cube `white_values`.

    Both have shape (H, W, bands); `illumination` is NaN where it is unusable. Light varies slowly
    over a tile, so the second differences of block means measure noise, residual mask pattern and
    the tile's own texture.
    """
    rows, columns = (length // _BLOCK_PX for length in white_values.shape[:2])
    band_count = white_values.shape[2]

    def average_blocks(cube: np.ndarray) -> np.ndarray:
        cropped = cube[: rows * _BLOCK_PX, : columns * _BLOCK_PX]
        strips = cropped.reshape(rows, _BLOCK_PX, columns * _BLOCK_PX, band_count).mean(1)
        return strips.reshape(rows, columns, _BLOCK_PX, band_count).mean(2)

    means = average_blocks(white_values)
    is_valid = np.isfinite(average_blocks(illumination)) & (means > 0)
    log_means = np.log(np.where(is_valid, means, np.nan))
    differences = np.concatenate(
        [np.diff(log_means, 2, axis).reshape(-1, band_count) for axis in (0, 1)]
    )
    counts = np.isfinite(differences).sum(0)
    # A second difference of independent values has six times their variance.
    variance = np.nansum(differences**2, 0) / (6 * np.maximum(counts, 1))
    return WhiteError(np.where(counts >= _MIN_SAMPLE_COUNT, variance**0.5, _DEFAULT_RELATIVE_STD))


def divide_by_white(
    estimate: CubeEstimate, illumination: np.ndarray, white_error: WhiteError
) -> CubeEstimate:
    """Return `estimate` divided by `illumination` (H, W, bands), with `white_error` included."""
    values, std = estimate.values / illumination, estimate.std / illumination
    _add_relative_error(std, values, white_error.relative_std)
    relative_std = _combine_errors(
        estimate.error_model.white_relative_std, white_error.relative_std
    )
    return CubeEstimate(values, std, replace(estimate.error_model, white_relative_std=relative_std))


def add_scale_error(estimate: CubeEstimate, relative_std: ArrayLike) -> CubeEstimate:
    """Add a gain error that all pixels share: a fraction, or one per band. Modifies `std`."""
    values, std, model = estimate
    band_std = np.broadcast_to(np.nan_to_num(relative_std), values.shape[2:])
    if not band_std.any():
        return estimate
    _add_relative_error(std, values, band_std)
    combined = _combine_errors(model.scale_relative_std, band_std)
    return CubeEstimate(values, std, replace(model, scale_relative_std=combined))


def _combine_errors(previous: tuple[float, ...], added: np.ndarray) -> tuple[float, ...]:
    return tuple(np.hypot(previous or 0.0, added).tolist())


def _add_relative_error(std: np.ndarray, values: np.ndarray, relative_std: np.ndarray) -> None:
    """Add `values * relative_std` to `std` in quadrature, in place and in cache-sized chunks."""
    factors = np.tile(relative_std.astype(np.float32), (values.shape[1], 1))
    row_count = max(_CHUNK_VOXELS // factors.size, 1)
    for top in range(0, len(values), row_count):
        chunk, error = std[top : top + row_count], values[top : top + row_count] * factors
        np.square(chunk, out=chunk)
        chunk += np.square(error, out=error)
        np.sqrt(chunk, out=chunk)

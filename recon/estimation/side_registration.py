"""Checks that a side image lies on the cube's grid, and removes a small remaining offset."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from recon.errors import ReconError
from recon.estimation.side_image import SideImageFit

_BAND_PASS_SIGMAS = 0.8, 4.0
_MAX_SEARCH_PX = 24
_MIN_CONTRAST = 0.012
"""The RMS of the band-passed square root below which an image has no features to register."""
_MIN_CORRELATION, _MIN_TILE_CORRELATION = 0.45, 0.7
_MIN_TILE_SIDE = 48
_MIN_CORRECTED_PX = 0.25


class _Match(NamedTuple):
    offset: np.ndarray
    """(rows, columns) by which the side image lies below and to the right of the cube."""
    correlation: float
    aligned_correlation: float
    """The correlation at offset 0."""


def register_side_image(
    side_image: np.ndarray, fit: SideImageFit, cube: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return `side_image` (H, W, channels) shifted onto `cube`, with NaN where it has no data.

    An offset is corrected up to the resolution of `mask` (H, W), which bounds how well a bench can
    be aligned. Raises `ReconError` for a larger offset, a rotation, another scale or another scene.
    """
    observed = _extract_features(fit.image.mean(0))
    predicted = _extract_features(cube @ fit.response.mean(0))
    if max(observed.std(), predicted.std() / 3) < _MIN_CONTRAST:
        return side_image
    match, max_offset = _match_images(observed, predicted), _compute_max_offset(mask)
    advice = "Register it to the cube's grid, or omit it."
    if match.correlation < _MIN_CORRELATION:
        raise ReconError(
            f"`side_image` is not registered: its detail correlates {match.correlation:.2f} with "
            f"the scene's at best, below the limit of {_MIN_CORRELATION}. It may be flipped, "
            f"rotated, or of another scene. {advice}"
        )
    if match.aligned_correlation > 0.99 * match.correlation:
        match = match._replace(offset=match.offset * (abs(match.offset) < 1))  # Parallel stripes.
    if (abs(match.offset) > max_offset).any():
        raise ReconError(
            f"`side_image` is not registered: it is offset by {match.offset[0]:+.1f} rows and "
            f"{match.offset[1]:+.1f} columns, above the limits of {max_offset[0]:.1f} and "
            f"{max_offset[1]:.1f}. {advice}"
        )
    _require_uniform_offset(observed, predicted, match.offset, max_offset, advice)
    if abs(match.offset).max() < _MIN_CORRECTED_PX:
        return side_image
    shift = (*-match.offset, 0)
    is_invalid = ndimage.shift(np.isnan(side_image).astype(np.float32), shift, order=1, cval=1)
    nearest = ndimage.distance_transform_edt(
        np.isnan(side_image[..., 0]), return_distances=False, return_indices=True
    )
    shifted = ndimage.shift(side_image[tuple(nearest)], shift, mode="nearest")
    return np.where(is_invalid > 0.1, np.float32("nan"), shifted)


def _require_uniform_offset(
    observed: np.ndarray,
    predicted: np.ndarray,
    offset: np.ndarray,
    max_offset: np.ndarray,
    advice: str,
) -> None:
    """Raise `ReconError` if a tile with clear features matches far better at another offset."""
    aligned = ndimage.shift(observed, -offset, order=1)
    edges = (
        np.linspace(0, length, int(np.clip(length // _MIN_TILE_SIDE, 1, 3)) + 1).astype(int)
        for length in observed.shape
    )
    for rows, columns in product(*(map(slice, bounds[:-1], bounds[1:]) for bounds in edges)):
        if aligned[rows, columns].std() < 2 * _MIN_CONTRAST:
            continue
        match = _match_images(aligned[rows, columns], predicted[rows, columns])
        is_clear = match.correlation > max(_MIN_TILE_CORRELATION, 1.1 * match.aligned_correlation)
        if is_clear and (abs(match.offset) > 0.8 * max_offset).any():
            raise ReconError(
                f"`side_image` is not registered: in rows {rows.start} to {rows.stop} and columns "
                f"{columns.start} to {columns.stop}, its offset differs by "
                f"{np.hypot(*match.offset):.1f} px from the mean. It may be rotated or have "
                f"another scale. {advice}"
            )


def _extract_features(image: np.ndarray) -> np.ndarray:
    """Band-pass the square root of `image`, so that highlights do not dominate."""
    compressed = np.sqrt(image.clip(min=0) + 0.05)
    fine, coarse = (ndimage.gaussian_filter(compressed, sigma) for sigma in _BAND_PASS_SIGMAS)
    return fine - coarse


def _match_images(observed: np.ndarray, predicted: np.ndarray) -> _Match:
    """Locate the peak of the normalised cross-correlation, to a fraction of a pixel."""
    radius = min(_MAX_SEARCH_PX, max(min(observed.shape) // 4, 2))
    shape = [fft.next_fast_len(length + 2 * radius, real=True) for length in observed.shape]
    spectrum = fft.rfft2(observed, shape) * fft.rfft2(predicted, shape).conj()
    lags = np.arange(-radius, radius + 1)
    scores = fft.irfft2(spectrum, shape)[np.ix_(lags, lags)]
    scores /= np.linalg.norm(observed) * np.linalg.norm(predicted) + 1e-12
    row, column = np.add(np.unravel_index(scores[1:-1, 1:-1].argmax(), (2 * radius - 1,) * 2), 1)
    before, peak, after = np.c_[
        scores[row - 1 : row + 2, column], scores[row, column - 1 : column + 2]
    ]
    fraction = (after - before) / (2 * np.maximum(2 * peak - before - after, 1e-6))
    offset = lags[[row, column]] + fraction.clip(-0.5, 0.5)
    return _Match(offset, float(peak[0]), float(scores[radius, radius]))


def _compute_max_offset(mask: np.ndarray) -> np.ndarray:
    """Return 0.5 px plus the size of the features of `mask`, along the rows and the columns."""
    variance = mask.var() + 1e-12
    roughness = np.array([np.square(np.diff(mask, axis=axis)).mean() for axis in (0, 1)])
    return 0.5 + np.sqrt(2 * variance / (roughness + 0.1 * variance))

"""The error of the mean spectrum of a region, and of the difference between two regions.

Errors of neighbouring voxels are correlated, so the error of a mean is far above std / sqrt(n):

    Var(mean) = sum over classes j, lengths k of weight_jk * a_j' R_k a_j

R_k is a Gaussian correlation function. a_j is std / n, times the voxel's membership of texture
class j: in flat areas the error is mostly a colour bias that extends over the object, and at edges
it is mostly local.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recon.uncertainty.error_model import (
    CORRELATION_LENGTHS_PX,
    TEXTURE_CLASS_COUNT,
    CubeEstimate,
)

_MAX_BLOCKS = 32
"""A larger region is evaluated on this many blocks per axis, which bounds the time."""
_TEXTURE_THRESHOLDS = 0.35, 1.4
"""The ratios of gradient to std that separate the texture classes."""
_WHITE_CORRELATION_LENGTH_PX = 4.3
"""That of white noise after the pipeline's smoothing of the white reference."""


class RegionBlocks(NamedTuple):
    """A region's error amplitudes on a grid of blocks, already divided by its pixel count."""

    centres: tuple[np.ndarray, np.ndarray]
    """The row and column coordinates of the blocks."""
    block_shape: tuple[int, int]
    class_amplitudes: np.ndarray
    """(rows, classes, bands, columns): the error of the reconstruction."""
    white_amplitudes: np.ndarray
    """(rows, bands, columns): the local error of the white reference."""
    scale_error: np.ndarray
    """(bands,): the error of the region's mean from the gain that all pixels share."""


def compute_region_covariance(
    estimate: CubeEstimate, mask: np.ndarray, subtracted_mask: np.ndarray | None = None
) -> np.ndarray:
    """Return the covariance (bands, bands) of the mean spectrum over the boolean `mask` (H, W).

    With `subtracted_mask`, return that of the difference between the two means. Non-finite voxels
    are excluded.
    """
    model = estimate.error_model
    regions = [sample_region(estimate, m) for m in (mask, subtracted_mask) if m is not None]
    if model.spatial_weights:
        variance = np.einsum("jk,jkb->b", model.spatial_weights, compute_variance_terms(regions))
    else:
        amplitudes = (np.linalg.norm(region.class_amplitudes, axis=1) for region in regions)
        variance = sum(amplitude.sum((0, 2)) ** 2 for amplitude in amplitudes) + np.zeros(1)
    if model.white_relative_std:
        variance += compute_white_variance(regions)
    std = np.sqrt(variance.clip(min=0))
    scale_error = regions[0].scale_error - sum(region.scale_error for region in regions[1:])
    correlation = model.get_band_correlation(len(std))
    return correlation * np.outer(std, std) + np.outer(scale_error, scale_error)


def compute_variance_terms(regions: Sequence[RegionBlocks]) -> np.ndarray:
    """Return a_j' R_k a_j (classes, lengths, bands) of one region, or of the difference of two."""
    fields = [region.class_amplitudes for region in regions]
    return np.stack([_sum_pairs(regions, fields, length) for length in CORRELATION_LENGTHS_PX], 1)


def compute_white_variance(regions: Sequence[RegionBlocks]) -> np.ndarray:
    """Return the white reference's variance (bands,) in one region, or in the difference of two."""
    fields = [region.white_amplitudes for region in regions]
    return _sum_pairs(regions, fields, _WHITE_CORRELATION_LENGTH_PX)


def sample_region(estimate: CubeEstimate, mask: np.ndarray) -> RegionBlocks:
    """Return the error amplitudes over the non-empty boolean `mask` (H, W)."""
    values, std, model = estimate
    rows, columns, pixel_counts, centres, block_shape = _choose_block_pixels(mask)

    def gather(array: np.ndarray, row_offset: int = 0, column_offset: int = 0) -> np.ndarray:
        shifted_rows = (rows + row_offset).clip(0, mask.shape[0] - 1)
        shifted_columns = (columns + column_offset).clip(0, mask.shape[1] - 1)
        return array[shifted_rows, shifted_columns].astype(np.float64)

    value, total_std = gather(values), gather(std)
    is_valid = np.isfinite(value) & np.isfinite(total_std)
    value, total_std = np.where(is_valid, value, 0), np.where(is_valid, total_std, 0)
    weights = pixel_counts[..., None] * is_valid
    weights = weights / np.maximum(weights.sum((0, 1)), 1)

    white_error, scale_error = (
        value * (relative_std if len(relative_std) == value.shape[2] else 0)
        for relative_std in (model.white_relative_std, model.scale_relative_std)
    )
    variance = (total_std**2 - white_error**2 - scale_error**2).clip(min=0)
    offsets = (0, 1), (0, -1), (1, 0), (-1, 0)
    steps = np.square([gather(values, *offset) - value for offset in offsets])
    squared_gradient = np.where(np.isfinite(steps), steps, 0).mean(0)
    memberships = np.zeros((TEXTURE_CLASS_COUNT + 1, *value.shape))
    memberships[0] = 1
    for index, threshold in enumerate(_TEXTURE_THRESHOLDS, 1):
        memberships[index] = squared_gradient / (
            squared_gradient + threshold**2 * variance + 1e-300
        )
    amplitudes = weights * np.sqrt(variance * (memberships[:-1] - memberships[1:]).clip(min=0))
    return RegionBlocks(
        centres,
        block_shape,
        np.ascontiguousarray(amplitudes.transpose(1, 0, 3, 2)),
        np.ascontiguousarray((weights * white_error).swapaxes(1, 2)),
        (weights * scale_error).sum((0, 1)),
    )


def _choose_block_pixels(mask: np.ndarray) -> tuple:
    """Return one pixel of `mask` per block, the blocks' pixel counts, centres and shape."""
    occupied = [np.flatnonzero(mask.any(axis)) for axis in (1, 0)]
    (top, bottom), (left, right) = ((indices[0], indices[-1] + 1) for indices in occupied)
    height, width = (int(-(-size // _MAX_BLOCKS)) for size in (bottom - top, right - left))
    box = np.pad(
        mask[top:bottom, left:right], ((0, (top - bottom) % height), (0, (left - right) % width))
    )
    tiles = box.reshape(-1, height, box.shape[1] // width, width).swapaxes(1, 2)
    blocks = tiles.reshape(*tiles.shape[:2], -1)
    # The first selected pixel from the block's centre on, so that a full block samples its centre.
    centre_index = height // 2 * width + width // 2
    indices = (np.roll(blocks, -centre_index, 2).argmax(2) + centre_index) % (height * width)
    tops = top + height * np.arange(blocks.shape[0])
    lefts = left + width * np.arange(blocks.shape[1])
    centres = tops + (height - 1) / 2, lefts + (width - 1) / 2
    rows, columns = tops[:, None] + indices // width, lefts + indices % width
    return rows, columns, np.count_nonzero(blocks, axis=2), centres, (height, width)


def _sum_pairs(
    regions: Sequence[RegionBlocks], fields: Sequence[np.ndarray], length_px: float
) -> np.ndarray:
    """Return the quadratic form of the first field minus the second, over the two image axes."""

    def compute_product(first: int, second: int) -> np.ndarray:
        row_kernel, column_kernel = (
            _create_block_kernel(regions[first], regions[second], axis, length_px)
            for axis in (0, 1)
        )
        left = np.tensordot(row_kernel.T, fields[first], 1)
        right = np.tensordot(fields[second], column_kernel.T, 1)
        return np.vecdot(left, right).sum(0)

    total = compute_product(0, 0)
    return total + compute_product(1, 1) - 2 * compute_product(0, 1) if regions[1:] else total


def _create_block_kernel(
    first: RegionBlocks, second: RegionBlocks, axis: int, length_px: float
) -> np.ndarray:
    """Return the correlation between two regions' blocks on one axis, averaged over pixels."""
    block_variance = (first.block_shape[axis] ** 2 + second.block_shape[axis] ** 2 - 2) / 12
    variance = length_px**2 + block_variance
    distances = np.subtract.outer(first.centres[axis], second.centres[axis])
    return length_px / variance**0.5 * np.exp(-np.minimum(distances**2 / (2 * variance), 50))

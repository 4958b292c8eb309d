"""Interpolation of images at fixed sub-pixel positions, and block averaging."""

import numpy as np
from numpy.typing import NDArray

_CHUNK_SIZE = 1 << 15
"""Positions processed at once, so that the temporaries stay in the CPU cache."""


class CubicInterpolator:
    """Cubic (Catmull-Rom) interpolation at `positions` (2, ...) in images of one shape.

    Unlike bilinear interpolation, it adds no blur that depends on the sub-pixel phase, which would
    cause moire in a rotated frame. Positions within one pixel of the border are clamped.
    """

    def __init__(self, positions: NDArray, image_shape: tuple[int, ...]) -> None:
        self._shape = positions.shape[1:]
        self._width = image_shape[1]
        extent = np.array(image_shape, np.float32)[:, None]
        clamped = np.clip(positions.reshape(2, -1).astype(np.float32, copy=False), 1, extent - 2)
        integer_part = np.minimum(np.floor(clamped), extent - 3)
        self._fraction = clamped - integer_part
        row, column = integer_part.astype(np.intp) - 1
        self._corner_indices = row * self._width + column

    def __call__(self, image: NDArray[np.float32]) -> NDArray[np.float32]:
        """Interpolate `image`. Near a NaN, use the valid neighbours if their weight exceeds 1/2."""
        pixels = image.ravel()
        values = np.empty(len(self._corner_indices), np.float32)
        for start in range(0, len(values), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            values[chunk] = self._interpolate_cubic(pixels, chunk)
        nan_indices = np.flatnonzero(np.isnan(values))
        values[nan_indices] = self._interpolate_around_nans(pixels, nan_indices)
        return values.reshape(self._shape)

    def _interpolate_cubic(self, pixels: NDArray, chunk: slice) -> NDArray:
        corner = self._corner_indices[chunk]
        row_weights, column_weights = map(_compute_cubic_weights, self._fraction[:, chunk])
        total = np.zeros(len(corner), np.float32)
        row_sum, tap = np.empty_like(total), np.empty_like(total)
        for row, row_weight in enumerate(row_weights):
            row_sum.fill(0)
            for column, weight in enumerate(column_weights):
                pixels[row * self._width + column :].take(corner, out=tap, mode="wrap")
                tap *= weight
                row_sum += tap
            row_sum *= row_weight
            total += row_sum
        return total

    def _interpolate_around_nans(self, pixels: NDArray, indices: NDArray) -> NDArray:
        row_weights, column_weights = (np.stack([1 - t, t]) for t in self._fraction[:, indices])
        offsets = np.array([1, 2])[:, None] * self._width + np.array([1, 2])
        taps = pixels[self._corner_indices[indices] + offsets[..., None]]
        weights = row_weights[:, None] * column_weights * ~np.isnan(taps)
        weight_sum = weights.sum(axis=(0, 1))
        return np.nansum(taps * weights, axis=(0, 1)) / np.where(
            weight_sum > 0.5, weight_sum, np.nan
        )


def compute_block_mean(image: NDArray, side: int) -> NDArray[np.float32]:
    """Average `side` x `side` blocks, dropping any remainder. A block half NaN or more is NaN."""
    if side == 1:
        return image.astype(np.float32, copy=False)
    rows, columns = (length // side * side for length in image.shape)
    valid = ~np.isnan(image[:rows, :columns])
    sums = np.stack([np.where(valid, image[:rows, :columns], 0), valid], dtype=np.float32)
    sums = np.add.reduce([sums[:, k::side] for k in range(side)])
    total, count = np.add.reduce([sums[:, :, k::side] for k in range(side)])
    return total / np.where(count > side * side / 2, count, np.float32("nan"))


def _compute_cubic_weights(t: NDArray) -> tuple[NDArray, ...]:
    complement = 1 - t
    curvature = -0.5 * t * complement
    before, after = curvature * complement, curvature * t
    return before, complement - 2 * before + after, t - 2 * after + before, after

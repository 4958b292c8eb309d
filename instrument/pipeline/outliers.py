"""Detection of hot pixels, dead pixels and cosmic rays in a frame.

Two readings that lie `lag` columns apart see the same mask cells through adjacent bands, so they
are nearly equal for broadband light, whatever the mask. An outlier differs from both of those
neighbours, and is alone in that. A glint is spread along the row by the prism, and a laser spot
covers several pixels, so neither is an outlier.
"""

import numpy as np
from numpy.typing import NDArray

_BLOCK_SIZE = 8
_CANDIDATE_RATIO = 4.0
"""The ratio of a candidate's excess to the mean absolute curvature in its block."""
_OUTLIER_RATIO = 2.7
"""The ratio of an outlier's excess to the `_RANK`-th largest curvature around it."""
_RANK = 4
"""A second outlier nearby accounts for the three largest curvatures."""
_RADIUS = 3
_END_WEIGHT = 0.3
"""The ends of a row have one true neighbour, and the light falls steeply there."""
_MAX_NEIGHBOUR_RATIO = 0.25
_MAX_BLURRED_STEP = 0.55
"""The largest step between adjacent rows of a blurred mask, as a fraction of its range."""
_MIN_RELATIVE_EXCESS = 0.01
"""Of the frame's range. Smaller errors are negligible, and can be quantisation steps."""


def find_outliers(frame: NDArray[np.float32], lag: int, is_blurred: bool) -> NDArray[np.bool_]:
    """Return which readings of `frame` (rows, columns), dispersed along its rows, are outliers.

    `frame` may hold NaN. If `is_blurred`, the optics spread every point over more than two pixels,
    so a pair of adjacent outliers is also found.
    """
    outliers = _find_isolated_outliers(frame, lag, is_blurred)
    if outliers.any():
        # Outliers hide their neighbours. Blurred light is also smooth at an odd distance.
        remaining = np.where(outliers, np.float32("nan"), frame)
        outliers |= _find_isolated_outliers(remaining, lag + is_blurred, is_blurred)
    return outliers


def has_blur(mask: NDArray[np.float32]) -> bool:
    """Return whether `mask` (H, W) is as smooth as one that was seen through real optics."""
    samples = mask[:, :: 1 + mask.shape[1] // 64]
    steps = np.abs(np.diff(samples, axis=0))
    return bool(steps.size and np.quantile(steps, 0.99) < _MAX_BLURRED_STEP * np.ptp(samples))


def _find_isolated_outliers(
    frame: NDArray[np.float32], lag: int, is_blurred: bool
) -> NDArray[np.bool_]:
    outliers = np.zeros(frame.shape, bool)
    if min(frame.shape) <= max(_BLOCK_SIZE, 3 * lag):
        return outliers
    # Tukey's end rule extends each row, so that a slope at its end is no excess.
    start = 3 * frame[:, lag : 2 * lag] - 2 * frame[:, 2 * lag : 3 * lag]
    end = 3 * frame[:, -2 * lag : -lag] - 2 * frame[:, -3 * lag : -2 * lag]
    padded = np.hstack([start, frame, end])
    left, right = padded[:, : -2 * lag], padded[:, 2 * lag :]
    excess = frame - np.minimum(np.maximum(frame, np.minimum(left, right)), np.maximum(left, right))
    excess[:, :lag] *= _END_WEIGHT
    excess[:, -lag:] *= _END_WEIGHT
    curvature = np.fmax(np.abs(2 * frame - left - right), 0)
    curvature /= 2
    min_excess = _MIN_RELATIVE_EXCESS * (np.fmax.reduce(frame, None) - np.fmin.reduce(frame, None))
    thresholds = np.fmax(_CANDIDATE_RATIO * _average_blocks(curvature), min_excess)
    thresholds = thresholds.repeat(_BLOCK_SIZE, 1).repeat(_BLOCK_SIZE, 0)
    is_candidate = np.abs(excess) > thresholds[: frame.shape[0], : frame.shape[1]]
    rows, columns = np.divmod(np.flatnonzero(is_candidate), frame.shape[1])

    column_radius = _RADIUS + lag
    surroundings = _gather_patches(curvature, rows, columns, _RADIUS, column_radius)
    surroundings[:, _RADIUS, [column_radius - lag, column_radius, column_radius + lag]] = 0
    scales = np.sort(surroundings.reshape(len(rows), np.prod(surroundings.shape[1:])))[:, -_RANK]
    excesses = excess[rows, columns]
    is_outlier = np.abs(excesses) > _OUTLIER_RATIO * scales
    if not is_blurred:
        ratios = _gather_patches(excess, rows, columns, 1, 1) / excesses[:, None, None]
        is_outlier &= np.count_nonzero(ratios > _MAX_NEIGHBOUR_RATIO, axis=(1, 2)) == 1
    outliers[rows[is_outlier], columns[is_outlier]] = True
    return outliers


def _average_blocks(image: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the block means of `image`, with the partial blocks at its far borders."""
    padding = [(0, -size % _BLOCK_SIZE) for size in image.shape]
    padded = np.pad(image, padding, "symmetric")
    row_sums = padded.reshape(-1, _BLOCK_SIZE, padded.shape[1]).sum(axis=1)
    return row_sums.reshape(len(row_sums), -1, _BLOCK_SIZE).mean(axis=2) / _BLOCK_SIZE


def _gather_patches(
    image: NDArray[np.float32],
    rows: np.ndarray,
    columns: np.ndarray,
    row_radius: int,
    column_radius: int,
) -> NDArray[np.float32]:
    """Return the patches (count, rows, columns) centred on the pixels, with 0 outside `image`."""
    patch_rows = rows[:, None, None] + np.arange(-row_radius, row_radius + 1)[:, None]
    patch_columns = columns[:, None, None] + np.arange(-column_radius, column_radius + 1)
    clipped_rows = patch_rows.clip(0, image.shape[0] - 1)
    clipped_columns = patch_columns.clip(0, image.shape[1] - 1)
    is_inside = (clipped_rows == patch_rows) & (clipped_columns == patch_columns)
    return np.where(is_inside, image[clipped_rows, clipped_columns], np.float32(0))

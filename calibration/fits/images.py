"""Image statistics and helpers that several fits share."""

import math

import numpy as np
from numpy.typing import NDArray

from calibration.resampling import compute_block_mean

_SAMPLE_SIDE = 512
_THUMBNAIL_SIDE = 176


def subsample_image(image: NDArray) -> NDArray:
    """Return a strided view of at most 512 pixels a side, for statistics on large sensors."""
    stride = math.ceil(max(image.shape) / _SAMPLE_SIDE) | 1
    return image[::stride, ::stride]


def compute_bright_level(image: NDArray) -> float:
    """Return the 99.5th percentile of `image`, which is insensitive to a few hot pixels."""
    return float(np.nanpercentile(subsample_image(image), 99.5))


def compute_robust_std(values: NDArray) -> float:
    """Return the standard deviation of `values`, excluding outliers."""
    distance = np.abs(values - np.median(values))
    return float(values[distance <= 3 * np.percentile(distance, 90)].std())


def interpolate_nans(image: NDArray) -> NDArray[np.float32]:
    """Replace each NaN by the mean of its four neighbours; with fewer than two, it stays."""
    rows, columns = np.nonzero(np.isnan(image))
    padded = np.pad(image, 1, constant_values=np.nan)
    neighbours = np.stack(
        [padded[rows + r, columns + c] for r, c in ((0, 1), (2, 1), (1, 0), (1, 2))]
    )
    count = np.sum(~np.isnan(neighbours), axis=0)
    result = image.astype(np.float32)
    result[rows, columns] = np.nansum(neighbours, axis=0) / np.where(count > 1, count, np.nan)
    return result


def extract_windows(image: NDArray, corners: NDArray, side: int) -> NDArray:
    """Return the squares (N, side, side) whose top left pixels are `corners` (N, 2)."""
    return np.lib.stride_tricks.sliding_window_view(image, (side, side))[tuple(corners.T)]


def compute_scaled_rms(observed: NDArray, predicted: NDArray) -> float:
    """Return the RMS difference once `observed` is scaled to the mean of `predicted`."""
    valid = ~np.isnan(observed)
    observed, predicted = observed[valid], predicted[valid]
    return float(np.sqrt(np.mean((observed * predicted.mean() / observed.mean() - predicted) ** 2)))


def create_thumbnail(
    image: NDArray, *, crop: bool = False, white_level: float = 0.0
) -> NDArray[np.uint8]:
    """Return an 8-bit thumbnail of `image`, or with `crop` its centre at full resolution."""
    image = np.nan_to_num(image)
    if crop:
        top, left = (max(0, (length - _THUMBNAIL_SIDE * 2 // 3) // 2) for length in image.shape)
        thumbnail = image[top : image.shape[0] - top, left : image.shape[1] - left]
    else:
        thumbnail = compute_block_mean(image, math.ceil(max(image.shape) / _THUMBNAIL_SIDE))
    levels = np.clip(thumbnail / max(white_level or compute_bright_level(thumbnail), 1e-9), 0, 1)
    return np.round(levels * 51).astype(np.uint8) * np.uint8(5)

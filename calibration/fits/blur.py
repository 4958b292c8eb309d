"""Estimation of the blur and the feature size of a pattern on the sensor."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, optimize

from calibration.mask import PatternBlur, compute_mirrors_per_step

PIXEL_VARIANCE = 1 / 12
"""The variance, in square pixels, that the pixel's width adds to a measured blur."""

_SIGMA_RANGE_PX = (0.25, 8.0)
_DISTINCT_CORRELATION = 0.35


def fit_blur(tile: NDArray, mirrors: NDArray, open_mirrors: NDArray) -> float:
    """Return the Gaussian variance, in square pixels, that correlates best with `tile`.

    `mirrors` (2, rows, columns) holds the mirror coordinates of each pixel of the tile.
    """
    per_pixel = compute_mirrors_per_step(mirrors)
    observed = (tile - tile.mean()).ravel()

    def compute_cost(log_sigma: float) -> float:
        blur = PatternBlur(mirrors, math.exp(log_sigma) * per_pixel, open_mirrors.shape)
        predicted = blur(open_mirrors).ravel()
        predicted -= predicted.mean()
        norm_product = np.linalg.norm(predicted) * np.linalg.norm(observed)
        return -float(predicted @ observed / max(norm_product, 1e-12))

    optimum = optimize.minimize_scalar(
        compute_cost, bounds=np.log(_SIGMA_RANGE_PX), method="bounded", options={"xatol": 0.01}
    )
    return math.exp(2 * optimum.x)


def compute_autocorrelation(tiles: NDArray) -> NDArray[np.float64]:
    """Return the mean autocorrelation of `tiles` (N, side, side) at lags 0 to side / 2 - 1."""
    side = tiles.shape[1]
    power = np.abs(fft.rfft2(tiles - tiles.mean(axis=(1, 2), keepdims=True))) ** 2
    correlation = fft.irfft2(power.mean(axis=0), (side, side))
    return (correlation[0, : side // 2] + correlation[: side // 2, 0]) / (2 * correlation[0, 0])


def estimate_feature_px(correlation: NDArray) -> float:
    """Return the lag, in pixels, at which `correlation` first falls to 0.35."""
    envelope = np.minimum.accumulate(correlation)
    return float(np.interp(-_DISTINCT_CORRELATION, -envelope, np.arange(len(envelope))))

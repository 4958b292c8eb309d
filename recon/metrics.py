"""Quality metrics of an estimate against the ground truth, both of shape (H, W, bands)."""

import numpy as np
from scipy import ndimage

DARK_LEVEL = 0.05
"""Pixels whose true band mean is at most this value are excluded from the spectral angle."""


def psnr(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean PSNR over bands in dB, with peak 1 and `estimate` clipped to 0..1."""
    error = np.square(np.clip(estimate, 0, 1) - truth).mean((0, 1), dtype=np.float64)
    return float(np.mean(-10 * np.log10(np.maximum(error, 1e-20))))


def ssim(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean SSIM over bands, with peak 1 and an 11 x 11 Gaussian window of sigma 1.5."""

    def compute_local_mean(image: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(image, 1.5, radius=5, axes=(0, 1))[5:-5, 5:-5]

    x, y = np.clip(estimate, 0, 1).astype(np.float64), truth.astype(np.float64)
    mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
    squared_means, mean_product = mean_x**2 + mean_y**2, mean_x * mean_y
    covariance = compute_local_mean(x * y) - mean_product
    variance_sum = compute_local_mean(x**2 + y**2) - squared_means
    luminance = (2 * mean_product + 0.01**2) / (squared_means + 0.01**2)
    structure = (2 * covariance + 0.03**2) / (variance_sum + 0.03**2)
    return float(np.mean(luminance * structure))


def compute_angles_deg(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the angles in degrees between spectra along the last axis; 90 for a zero spectrum."""
    norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
    cosines = np.vecdot(first, second) / np.where(norms == 0, 1, norms)
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))


def spectral_angle(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean angle in degrees over pixels above `DARK_LEVEL`; NaN if there are none."""
    is_lit = truth.mean(2) > DARK_LEVEL
    if not is_lit.any():
        return float("nan")
    return float(compute_angles_deg(estimate[is_lit], truth[is_lit]).mean())

"""The maximum a posteriori mean spectrum, given a least-squares fit and its noise.

The fit's absolute error is similar in all bands, so its relative error is large where the lamp is
dim. The prior: a spectrum's curvature is proportional to its level, except at lines and edges.
"""

from functools import lru_cache

import numpy as np

_TYPICAL_CURVATURE = 0.03
"""The typical second difference at 28 bands, as a fraction of the local level."""
_TYPICAL_REFLECTANCE_CURVATURE = 0.01
"""The same after division by a known lamp spectrum."""
_MIN_LEVEL = 0.05
_TAIL_WEIGHT = 0.1
"""Larger values make the prior's tails heavier, which preserves weaker lines and edges."""
_ITERATION_COUNT = 2


def estimate_map_spectrum(
    normal_matrix: np.ndarray,
    rhs: np.ndarray,
    fitted: np.ndarray,
    noise_variance: float,
    illuminant: np.ndarray | None,
) -> np.ndarray:
    """Return the non-negative MAP spectrum (bands,), by iteratively reweighted least squares.

    `fitted` solves `normal_matrix @ fitted = rhs`. Its covariance is
    `noise_variance * inv(normal_matrix)`. With a positive `illuminant` (bands,), the prior applies
    to the reflectance, so that the lamp's peaks and dips are not smoothed.
    """
    lamp, curvature = np.ones(len(rhs)), _TYPICAL_CURVATURE
    if illuminant is not None:
        lamp, curvature = illuminant, _TYPICAL_REFLECTANCE_CURVATURE
    normal_matrix, rhs = lamp[:, None] * normal_matrix * lamp, lamp * rhs
    second_difference, local_mean = _create_stencils(len(rhs))
    spectrum = fitted / lamp
    for _ in range(_ITERATION_COUNT):
        level = spectrum.clip(min=0)
        level = local_mean @ level + _MIN_LEVEL * level.mean()
        typical_variance = (curvature * 28 / len(rhs) * level) ** 2
        variance = typical_variance + _TAIL_WEIGHT * (second_difference @ spectrum) ** 2 + 1e-12
        penalty = (second_difference.T * (noise_variance / variance)) @ second_difference
        spectrum = np.linalg.solve(normal_matrix + penalty, rhs)
    return lamp * spectrum.clip(min=0)


@lru_cache(maxsize=8)
def _create_stencils(band_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the second-difference and local-mean matrices, both (band_count - 2, band_count)."""
    indices = np.arange(band_count)
    weights = np.exp(-0.5 * ((indices[1:-1, None] - indices) / 1.5) ** 2)
    return np.diff(np.eye(band_count), 2, 0), weights / weights.sum(1, keepdims=True)

"""Similarity between spectra, and between every pixel and reference spectra."""

from dataclasses import dataclass

import numpy as np

from instrument.analysis.bands import MIN_BAND_COUNT, sample_pixels
from instrument.formats.spectra.curves import RegionSpectrum
from recon.metrics import compute_angles_deg

_MIN_RELATIVE_NORM = 0.02
"""Below this fraction of the brightest spectra's norm, a pixel's spectral angle is noise."""


@dataclass(frozen=True)
class SpectralSimilarity:
    """Measures over the bands that two spectra have. A constant spectrum has no `correlation`."""

    angle_deg: float
    correlation: float
    rmse: float


def select_common_bands(
    base: RegionSpectrum, other: RegionSpectrum
) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of both spectra in the bands of `base` where both are finite."""
    first, second = base.mean, other.resample_to(base.wavelengths_nm).mean
    is_common = np.isfinite(first) & np.isfinite(second)
    return first[is_common].astype(float), second[is_common].astype(float)


def compute_similarity(base: RegionSpectrum, other: RegionSpectrum) -> SpectralSimilarity | None:
    """Compare `other` with `base` on the bands of `base`. Return None if too few are in both."""
    first, second = select_common_bands(base, other)
    if len(first) < MIN_BAND_COUNT or not (first.any() and second.any()):
        return None
    correlation = np.corrcoef(first, second)[0, 1] if np.ptp(first) and np.ptp(second) else np.nan
    rmse = np.sqrt(np.mean((first - second) ** 2))
    angle_deg = compute_angles_deg(first, second)
    return SpectralSimilarity(float(angle_deg), float(correlation), float(rmse))


def project_onto_references(
    pixels: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the projections (references, n) of `pixels` (n, bands) on each unit reference.

    Also return each pixel's norm (n,): their ratio is the cosine of the spectral angle. A pixel
    with NaN bands uses its other bands, and has a NaN norm if fewer than three remain.
    """
    directions = (references / np.linalg.norm(references, axis=1, keepdims=True)).astype(
        pixels.dtype
    )
    projections, powers = directions @ pixels.T, np.einsum("nb,nb->n", pixels, pixels)
    if (incomplete := np.flatnonzero(~np.isfinite(powers))).size:
        is_valid = np.isfinite(pixels[incomplete])
        filled = np.where(is_valid, pixels[incomplete], 0)
        coverage = directions**2 @ is_valid.T.astype(pixels.dtype)
        projections[:, incomplete] = np.nan_to_num(directions @ filled.T / np.sqrt(coverage))
        is_usable = np.count_nonzero(is_valid, axis=1) >= MIN_BAND_COUNT
        powers[incomplete] = np.where(is_usable, np.einsum("nb,nb->n", filled, filled), np.nan)
    return projections, np.sqrt(powers)


def estimate_dark_limit(norms: np.ndarray) -> float:
    """Return the norm at or below which one of the pixels with `norms` is too dark for an angle."""
    sample = sample_pixels(norms)
    sample = sample[np.isfinite(sample)]
    return _MIN_RELATIVE_NORM * float(np.percentile(sample, 99)) if sample.size else 0.0


def to_angles_deg(cosines: np.ndarray) -> np.ndarray:
    """Convert cosines, which rounding may take beyond 1, to angles in degrees."""
    return np.degrees(np.arccos(np.clip(cosines, -1, 1)))

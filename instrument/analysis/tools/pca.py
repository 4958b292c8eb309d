"""Principal components of the cube's spectra."""

import numpy as np

from instrument.analysis.bands import AnalysisError, get_pixels, sample_pixels, select_valid_bands
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import MapTool, ToolParameter
from instrument.core.cube import Cube

_BLOCK_PIXEL_COUNT = 4096


def compute_pca_map(cube: Cube, component_count: int) -> AnalysisMap:
    """Return the scores of the first `component_count` principal components, in the cube's unit.

    Each loading has unit norm, and its largest element is positive. `details` holds the loadings
    and the fraction of the variance that each explains. Pixels with NaN are skipped.
    """
    bands, warnings = select_valid_bands(cube)
    pixels = get_pixels(cube.values, bands)
    if component_count > pixels.shape[1]:
        raise AnalysisError(
            f"`component_count` must be at most the {pixels.shape[1]} bands that have values, "
            f"got {component_count}."
        )
    mean, covariance = _compute_moments(pixels)
    variances, axes = np.linalg.eigh(covariance)
    variances, loadings = variances[::-1].clip(0), axes.T[::-1][:component_count]
    largest = np.abs(loadings).argmax(axis=1)[:, None]
    loadings = loadings * np.sign(np.take_along_axis(loadings, largest, axis=1))

    def compute_scores(spectra: np.ndarray) -> np.ndarray:
        scores = loadings.astype(spectra.dtype) @ spectra.T
        scores -= (loadings @ mean).astype(spectra.dtype)[:, None]
        return scores.T

    fractions = variances[:component_count] / (variances.sum() or 1)
    images = compute_scores(pixels).T.reshape(-1, *cube.values.shape[:2])
    layers = tuple(
        MapLayer(f"PC {number}", image, cube.unit, colour_map="coolwarm")
        for number, image in enumerate(images, start=1)
    )
    details = {
        "explained_variance_fraction": fractions.tolist(),
        "variances": variances[:component_count].tolist(),
        "loadings": loadings.tolist(),
        "loading_wavelengths_nm": cube.wavelengths_nm[bands].tolist(),
    }
    summary = "Variance explained: " + ", ".join(f"{fraction:.1%}" for fraction in fractions)
    return AnalysisMap(
        cube,
        layers,
        lambda spectra: compute_scores(spectra[:, bands]),
        {},
        warnings,
        details,
        summary,
    )


def _compute_moments(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and sample covariance of the finite rows of `pixels`.

    Blocks are centred on a rough mean and accumulated in float64, so that a float32 cube is never
    copied whole and loses no precision.
    """
    sample = sample_pixels(pixels, 256)
    origin = np.nan_to_num(np.nansum(sample, axis=0) / np.isfinite(sample).sum(axis=0), posinf=0)
    origin, ones = origin.astype(pixels.dtype), np.ones(_BLOCK_PIXEL_COUNT, pixels.dtype)
    count, total, scatter = 0, np.zeros(len(origin)), np.zeros((len(origin), len(origin)))
    for start in range(0, len(pixels), _BLOCK_PIXEL_COUNT):
        block = pixels[start : start + _BLOCK_PIXEL_COUNT] - origin
        if not np.isfinite(block_total := ones[: len(block)] @ block).all():
            block = block[np.isfinite(block @ ones[: len(origin)])]
            block_total = ones[: len(block)] @ block
        count, total, scatter = count + len(block), total + block_total, scatter + block.T @ block
    if count < 2:
        raise AnalysisError(f"PCA needs at least 2 pixels with values, got {count}.")
    offset = total / count
    return origin + offset, (scatter - count * np.outer(offset, offset)) / (count - 1)


TOOL = MapTool(
    "pca",
    "PCA",
    "The scores of the principal components of the spectra.",
    compute_pca_map,
    (ToolParameter("component_count", "Components", "The number of components.", int, 3, (1, 64)),),
)

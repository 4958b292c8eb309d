"""Classification by spectral angle against regions or a library."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from instrument.analysis.bands import AnalysisError, get_pixels, sample_pixels, select_valid_bands
from instrument.analysis.maps import AnalysisMap, create_class_layer
from instrument.analysis.registry import MapTool, ToolParameter
from instrument.analysis.similarity import (
    estimate_dark_limit,
    project_onto_references,
    to_angles_deg,
)
from instrument.analysis.traces import get_spectrum_colour
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum

MAX_CLASS_COUNT = 255
_SHRINKAGE = 0.05
"""The fraction of the mean variance that is added to every band of a training covariance."""


def compute_class_map(
    cube: Cube, references: Sequence[RegionSpectrum], max_angle_deg: float, tie_angle_deg: float
) -> AnalysisMap:
    """Label each pixel with the number, from 1, of the reference at the smallest angle.

    Label 0 is unclassified: dark, without data, or beyond `max_angle_deg` from every reference.
    An angle cannot separate references of one shape, such as greys. Among references within
    `tie_angle_deg` of each other, a linear discriminant therefore decides.
    """
    if len(references) > MAX_CLASS_COUNT:
        raise AnalysisError(
            f"Classification takes at most {MAX_CLASS_COUNT} references, got {len(references)}."
        )
    bands, warnings = select_valid_bands(cube, [reference.mean for reference in references])
    spectra = np.array([reference.mean[bands] for reference in references], float)
    reference_norms = np.linalg.norm(spectra, axis=1)
    if not reference_norms.all():
        name = references[int(reference_norms.argmin())].name
        raise AnalysisError(f"The reference {name!r} is zero in every band, so it has no angle.")
    pixels = get_pixels(cube.values, bands)
    projections, norms = project_onto_references(pixels, spectra)
    labels, best_projections = find_maxima(projections)

    directions = spectra / reference_norms[:, None]
    has_scale = np.array([reference.unit == cube.unit for reference in references])
    is_tied = to_angles_deg(directions @ directions.T) < tie_angle_deg
    is_tied &= has_scale & has_scale[:, None]
    angle_labels = labels.copy()
    for is_candidate in np.unique(is_tied[is_tied.sum(axis=1) > 1], axis=0):
        candidates = np.flatnonzero(is_candidate)
        indices = np.flatnonzero((is_tied == is_candidate).all(axis=1)[angle_labels])
        covariance = _pool_covariance(
            cube, [references[index] for index in candidates.tolist()], bands
        )
        choices = _apply_discriminant(pixels.take(indices, axis=0), spectra[candidates], covariance)
        labels[indices] = candidates[choices]

    dark_limit = min(estimate_dark_limit(norms), reference_norms[has_scale].min(initial=np.inf) / 2)
    min_cosine = np.cos(np.radians(max_angle_deg)) - 1e-6
    is_classified = (norms > dark_limit) & (best_projections >= np.float32(min_cosine) * norms)
    legend = [
        (reference.name, get_spectrum_colour(reference, index))
        for index, reference in enumerate(references)
    ]
    image = ((labels + 1) * is_classified).reshape(cube.values.shape[:2])
    return AnalysisMap(cube, (create_class_layer("Class", image, legend),), warnings=warnings)


def _pool_covariance(
    cube: Cube, references: Sequence[RegionSpectrum], bands: slice | np.ndarray
) -> np.ndarray:
    """Return the regularised covariance within the references' regions; else the identity."""
    identity = np.eye(len(cube.wavelengths_nm[bands]))
    scatter = np.zeros_like(identity)
    for reference in references:
        if reference.pixel_index is not None:
            with suppress(IndexError):  # the mask of a cube of another size
                sample = sample_pixels(get_pixels(cube.values[reference.pixel_index]), 1024)[
                    :, bands
                ]
                sample = sample[np.isfinite(sample).all(axis=1)].astype(float)
                centred = sample - sample.sum(axis=0) / len(sample)
                scatter += centred.T @ centred
    mean_variance = np.trace(scatter) / len(scatter)
    return scatter / mean_variance + _SHRINKAGE * identity if mean_variance > 0 else identity


def _apply_discriminant(
    pixels: np.ndarray, means: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the index of the nearest of `means` to each pixel, in Mahalanobis distance."""
    centre = means.mean(axis=0)
    weights = np.linalg.solve(covariance, (means - centre).T).T
    biases = (weights * (means + centre)).sum(axis=1, keepdims=True) / 2
    scores = weights.astype(pixels.dtype) @ pixels.T
    if (incomplete := np.flatnonzero(~np.isfinite(scores[0]))).size:
        spectra = pixels[incomplete]
        scores[:, incomplete] = weights @ np.where(np.isfinite(spectra), spectra, centre).T
    return find_maxima(scores - biases.astype(pixels.dtype))[0]


def find_maxima(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 row index and the value of the maximum in each column of `scores`.

    With few rows, this is several times faster than `argmax` along the first axis.
    """
    maxima = scores.max(axis=0)
    indices = np.zeros(len(maxima), np.uint8)
    for index in range(1, len(scores)):
        np.maximum(indices, (scores[index] == maxima) * np.uint8(index), out=indices)
    return indices, maxima


TOOL = MapTool(
    "classify",
    "Classification",
    "Classes by spectral angle to references; 0 is unclassified.",
    compute_class_map,
    (
        ToolParameter(
            "max_angle_deg",
            "Maximum angle (°)",
            "A pixel beyond this angle from every reference is unclassified.",
            float,
            10.0,
            (0, 180),
        ),
        ToolParameter(
            "tie_angle_deg",
            "Tie angle (°)",
            "References this close in angle, such as greys, are separated by their distance.",
            float,
            4.0,
            (0, 180),
        ),
    ),
    reference_mode="all",
)

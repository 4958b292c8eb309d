"""A spectral index from a formula in wavelengths, with its propagated uncertainty."""

import numpy as np

from instrument.analysis.bands import get_pixels
from instrument.analysis.formula import Formula, parse_formula
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import MapTool, ToolParameter
from instrument.core.cube import Cube
from recon.uncertainty.error_model import ErrorModel

_RELATIVE_STEP = 1e-4
"""The finite-difference step, as a fraction of each term's uncertainty."""


def compute_index_map(cube: Cube, formula: str) -> AnalysisMap:
    """Evaluate `formula` at each pixel. Where it is undefined, the index is NaN.

    If the cube has a `std`, it is propagated to first order with the correlation between bands.
    Raises `AnalysisError` if the formula is invalid or names a wavelength outside the bands.
    """
    parsed = parse_formula(formula)
    weights, image_shape = parsed.compute_weights(cube.wavelengths_nm), cube.values.shape[:2]
    terms = _compute_terms(get_pixels(cube.values), weights)
    index = _evaluate_formula(parsed, terms)
    std = None
    if cube.std is not None:
        std = _propagate_std(cube, parsed, weights, terms, index).reshape(image_shape)
    layer = MapLayer(
        " ".join(formula.split()), index.astype(np.float32).reshape(image_shape), std=std
    )

    def transform_spectra(spectra: np.ndarray) -> np.ndarray:
        return _evaluate_formula(parsed, _compute_terms(spectra, weights))[:, None]

    return AnalysisMap(cube, (layer,), transform_spectra)


def _compute_terms(pixels: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Return each term as float64. Only its own bands are read, so NaN elsewhere has no effect."""
    terms = []
    for term_weights in weights.astype(pixels.dtype):
        indices = np.flatnonzero(term_weights)
        bands = slice(indices[0], indices[-1] + 1)
        terms.append((pixels[:, bands] @ term_weights[bands]).astype(float))
    return terms


def _evaluate_formula(formula: Formula, terms: list[np.ndarray]) -> np.ndarray:
    values = formula.evaluate(terms)
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def _propagate_std(
    cube: Cube, formula: Formula, weights: np.ndarray, terms: list[np.ndarray], index: np.ndarray
) -> np.ndarray:
    assert cube.std is not None
    std, band_count = get_pixels(cube.std), len(cube.wavelengths_nm)
    gradients = np.empty((len(index), len(terms)), np.float32)
    for term_index, term_std in enumerate(_compute_terms(std, weights)):
        step = _RELATIVE_STEP * term_std + 1e-30
        shifted = [*terms[:term_index], terms[term_index] + step, *terms[term_index + 1 :]]
        gradients[:, term_index] = (formula.evaluate(shifted) - index) / step
    bands = np.flatnonzero(weights.any(axis=0))
    errors = gradients @ weights[:, bands].astype(np.float32)
    errors *= std if len(bands) == band_count else std.take(bands, axis=1)
    if not cube.error_model:  # the correlation is unknown, so take the worst case
        return np.abs(errors) @ np.ones(len(bands), np.float32)
    correlation = ErrorModel.from_dict(cube.error_model).get_band_correlation(band_count)
    correlated = errors @ correlation[np.ix_(bands, bands)].astype(np.float32)
    return np.sqrt(np.einsum("nb,nb->n", errors, correlated).clip(0))


TOOL = MapTool(
    "index",
    "Index",
    "Band arithmetic from a formula in wavelengths.",
    compute_index_map,
    (
        ToolParameter(
            "formula",
            "Formula",
            "R640 is the value at 640 nm, and R[600:650] a mean over bands.",
            str,
            is_required=True,
            example="(R640 - R520) / (R640 + R520)",
        ),
    ),
)

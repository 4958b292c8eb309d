"""Linear unmixing with non-negative abundances."""

from collections.abc import Sequence

import numpy as np

from instrument.analysis.bands import AnalysisError, get_pixels, select_valid_bands
from instrument.analysis.library import require_known_scale
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.nnls import NonnegativeSolver
from instrument.analysis.registry import MapTool
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum

_MAX_ENDMEMBER_COUNT = 16
_MAX_CONDITION_NUMBER = 1e4
_BLOCK_PIXEL_COUNT, _RESIDUAL_BLOCK_PIXEL_COUNT = 65_536, 4096


def compute_abundance_map(cube: Cube, references: Sequence[RegionSpectrum]) -> AnalysisMap:
    """Fit each pixel as a non-negative sum of `references`, and return a layer for each.

    Abundances need not sum to 1. The auxiliary layer "residual" is the RMS misfit in the cube's
    unit. Raises `AnalysisError` if the references are linearly dependent.
    """
    require_known_scale(references, cube)
    bands, warnings = select_valid_bands(cube, [reference.mean for reference in references])
    endmembers = np.array([reference.mean[bands] for reference in references], float)
    _require_independent(endmembers, references)
    solver = NonnegativeSolver(endmembers)
    pixels, image_shape = get_pixels(cube.values, bands), cube.values.shape[:2]
    abundances = np.empty((len(endmembers), len(pixels)), np.float32)
    residuals = np.empty(len(pixels), np.float32)
    for start in range(0, len(pixels), _BLOCK_PIXEL_COUNT):
        block = slice(start, start + _BLOCK_PIXEL_COUNT)
        abundances[:, block] = solver.solve_spectra(pixels[block])
    for start in range(0, len(pixels), _RESIDUAL_BLOCK_PIXEL_COUNT):
        block = slice(start, start + _RESIDUAL_BLOCK_PIXEL_COUNT)
        misfit = abundances[:, block].T @ endmembers.astype(np.float32)
        misfit -= pixels[block]
        residuals[block] = np.einsum("nb,nb->n", misfit, misfit)
    layers = tuple(
        MapLayer(f"Abundance of {reference.name}", image.reshape(image_shape), value_range=(0, 1))
        for reference, image in zip(references, abundances, strict=True)
    )
    rms = np.sqrt(residuals / endmembers.shape[1]).reshape(image_shape)
    residual_layer = MapLayer("RMS residual", rms, cube.unit, None, (0, None), "inferno")
    return AnalysisMap(
        cube,
        layers,
        lambda spectra: solver.solve_spectra(spectra[:, bands]).T,
        {"residual": residual_layer},
        warnings,
    )


def _require_independent(endmembers: np.ndarray, references: Sequence[RegionSpectrum]) -> None:
    count, band_count = endmembers.shape
    if count > min(band_count, _MAX_ENDMEMBER_COUNT):
        raise AnalysisError(
            f"Unmixing takes at most {min(band_count, _MAX_ENDMEMBER_COUNT)} references with "
            f"{band_count} bands, got {count}."
        )
    directions = np.nan_to_num(endmembers / np.linalg.norm(endmembers, axis=1, keepdims=True))
    left_vectors, singular_values, _ = np.linalg.svd(directions, full_matrices=False)
    if singular_values[-1] * _MAX_CONDITION_NUMBER <= singular_values[0]:
        name = references[int(np.abs(left_vectors[:, -1]).argmax())].name
        raise AnalysisError(
            f"The reference {name!r} is zero or a combination of the others, so the abundances "
            "are not unique. Leave it out."
        )


TOOL = MapTool(
    "unmix",
    "Unmixing",
    "Non-negative abundances of references, and the residual.",
    compute_abundance_map,
    reference_mode="all",
)

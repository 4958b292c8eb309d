"""The spectral angle (SAM) from each pixel to a reference, or to the same pixel of another cube."""

import numpy as np

from instrument.analysis.bands import get_pixels, select_valid_bands
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import MapTool
from instrument.analysis.similarity import (
    estimate_dark_limit,
    project_onto_references,
    to_angles_deg,
)
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum


def compute_angle_map(cube: Cube, reference: RegionSpectrum) -> AnalysisMap:
    """Return the angle in degrees to `reference`. A pixel that is too dark to judge is NaN."""
    bands, warnings = select_valid_bands(cube, [reference.mean])
    direction = reference.mean[None, bands]
    (projections,), norms = project_onto_references(get_pixels(cube.values, bands), direction)

    def transform_spectra(spectra: np.ndarray) -> np.ndarray:
        projections, norms = project_onto_references(spectra[:, bands], direction)
        return to_angles_deg(projections / norms).T

    layer = _create_layer(f"SAM to {reference.name}", projections / norms, norms, cube)
    return AnalysisMap(cube, (layer,), transform_spectra, warnings=warnings)


def compute_cube_angle_map(cube: Cube, other: Cube) -> AnalysisMap:
    """Return the angle in degrees between the spectra of two cubes of one shape at each pixel."""
    bands, warnings = select_valid_bands(cube)
    first, second = (get_pixels(values, bands) for values in (cube.values, other.values))
    norms, other_norms = (
        np.sqrt(np.einsum("nb,nb->n", pixels, pixels)) for pixels in (first, second)
    )
    with np.errstate(all="ignore"):
        cosines = np.einsum("nb,nb->n", first, second) / (norms * other_norms)
        layer = _create_layer(f"SAM to {other.provenance.backend}", cosines, norms, cube)
    return AnalysisMap(cube, (layer,), warnings=warnings, tool="angle")


def _create_layer(name: str, cosines: np.ndarray, norms: np.ndarray, cube: Cube) -> MapLayer:
    angles = np.where(norms > estimate_dark_limit(norms), to_angles_deg(cosines), np.nan)
    image = angles.astype(np.float32, copy=False).reshape(cube.values.shape[:2])
    return MapLayer(name, image, "°", value_range=(0, 30), colour_map="viridis_r")


TOOL = MapTool(
    "angle",
    "Spectral angle",
    "The spectral angle (SAM) from each pixel to one reference.",
    compute_angle_map,
    reference_mode="one",
)

"""The CIEDE2000 colour difference from each pixel to a reference."""

import numpy as np

from instrument.analysis.bands import get_pixels
from instrument.analysis.colorimetry import (
    ILLUMINANT_PARAMETER,
    compute_delta_e,
    create_lab_converter,
)
from instrument.analysis.library import require_known_scale
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import MapTool
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum

_BLOCK_PIXEL_COUNT = 16_384


def compute_delta_e_map(cube: Cube, reference: RegionSpectrum, illuminant: str) -> AnalysisMap:
    """Return ΔE2000 to `reference`. Raises `AnalysisError` as `create_lab_converter` does."""
    require_known_scale([reference], cube)
    convert_to_lab, warnings = create_lab_converter(cube, illuminant, reference.mean)
    reference_lab = convert_to_lab(np.asarray(reference.mean, float)[None])[:, 0]

    def transform_spectra(spectra: np.ndarray) -> np.ndarray:
        return compute_delta_e(convert_to_lab(spectra), reference_lab)[:, None]

    pixels = get_pixels(cube.values)
    blocks = np.split(pixels, range(_BLOCK_PIXEL_COUNT, len(pixels), _BLOCK_PIXEL_COUNT))
    image = np.concatenate([transform_spectra(block) for block in blocks])
    name = f"ΔE2000 to {reference.name}"
    layer = MapLayer(name, image.reshape(cube.values.shape[:2]), "", None, (0, None), "viridis_r")
    details = {"reference_lab": reference_lab.tolist()}
    return AnalysisMap(cube, (layer,), transform_spectra, warnings=warnings, details=details)


TOOL = MapTool(
    "delta-e",
    "ΔE2000",
    "The CIEDE2000 colour difference to one reference.",
    compute_delta_e_map,
    (ILLUMINANT_PARAMETER,),
    reference_mode="one",
)

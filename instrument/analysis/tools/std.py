"""The uncertainty of the cube's values as a map."""

from dataclasses import replace

from instrument.analysis.bands import AnalysisError
from instrument.analysis.maps import AnalysisMap
from instrument.analysis.registry import WAVELENGTH_PARAMETER, MapTool
from instrument.analysis.tools.band import compute_band_map
from instrument.core.cube import Cube


def compute_std_map(cube: Cube, wavelength_nm: float | None) -> AnalysisMap:
    """Return the expected RMS error in one band, or with None in each, in the cube's unit.

    Raises `AnalysisError` if the cube has no `std`.
    """
    if cube.std is None:
        raise AnalysisError("This cube states no uncertainty. Reconstruct it from its recording.")
    band_map = compute_band_map(cube, wavelength_nm)
    layers = tuple(filter(None, (layer.create_std_layer() for layer in band_map.layers)))
    return replace(band_map, layers=layers, transform=None)


TOOL = MapTool(
    "std",
    "Uncertainty",
    "The expected RMS error of each pixel in one band.",
    compute_std_map,
    (WAVELENGTH_PARAMETER,),
)

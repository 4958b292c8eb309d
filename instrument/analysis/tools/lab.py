"""CIELAB coordinates under a named illuminant."""

from instrument.analysis.bands import get_pixels
from instrument.analysis.colorimetry import ILLUMINANT_PARAMETER, create_lab_converter
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import MapTool
from instrument.core.cube import Cube


def compute_lab_map(cube: Cube, illuminant: str) -> AnalysisMap:
    """Return the layers L*, a* and b*. Raises `AnalysisError` as `create_lab_converter` does."""
    convert_to_lab, warnings = create_lab_converter(cube, illuminant)
    lightness, a, b = convert_to_lab(get_pixels(cube.values)).reshape(3, *cube.values.shape[:2])
    layers = (
        MapLayer("L*", lightness, value_range=(0, 100), colour_map="gray"),
        MapLayer("a*", a, value_range=(-80, 80), colour_map="coolwarm"),
        MapLayer("b*", b, value_range=(-80, 80), colour_map="coolwarm"),
    )
    return AnalysisMap(cube, layers, lambda spectra: convert_to_lab(spectra).T, warnings=warnings)


TOOL = MapTool(
    "lab",
    "CIELAB",
    "L*, a* and b* under a CIE illuminant, for the 2° observer.",
    compute_lab_map,
    (ILLUMINANT_PARAMETER,),
)

"""Absorbance, -log10 of reflectance or transmittance."""

from dataclasses import replace

import numpy as np

from instrument.analysis.bands import require_reflectance
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import WAVELENGTH_PARAMETER, MapTool
from instrument.analysis.tools.band import compute_band_map
from instrument.core.cube import Cube


def compute_absorbance_map(cube: Cube, wavelength_nm: float | None) -> AnalysisMap:
    """Return -log10(reflectance) in one band, or with None in each. It is NaN where R <= 0.

    Raises `AnalysisError` unless the cube is in reflectance.
    """
    factor, warnings = require_reflectance(cube, "Absorbance")
    band_map = compute_band_map(cube, wavelength_nm)
    select_bands = band_map.transform
    assert select_bands

    def to_absorbance(values: np.ndarray) -> np.ndarray:
        return -np.log10(factor * np.where(values > 0, values, np.nan))

    layers = []
    for layer in band_map.layers:
        values, std = to_absorbance(layer.values), None
        if layer.std is not None:
            std = np.where(
                np.isnan(values), np.nan, layer.std / (layer.values * np.float32(np.log(10)))
            )
        layers.append(
            MapLayer(f"Absorbance at {layer.name}", values, std=std, colour_map="inferno")
        )
    return replace(
        band_map,
        layers=tuple(layers),
        transform=lambda spectra: to_absorbance(select_bands(spectra)),
        warnings=warnings,
    )


TOOL = MapTool(
    "absorbance",
    "Absorbance",
    "-log10 of the reflectance in one band.",
    compute_absorbance_map,
    (WAVELENGTH_PARAMETER,),
)

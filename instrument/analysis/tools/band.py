"""The cube's own bands as a map."""

import numpy as np

from instrument.analysis.bands import select_band_indices
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.analysis.registry import WAVELENGTH_PARAMETER, MapTool
from instrument.core.cube import Cube


def compute_band_map(cube: Cube, wavelength_nm: float | None) -> AnalysisMap:
    """Return the band nearest to `wavelength_nm`, or with None a layer for each band."""
    indices = select_band_indices(cube.wavelengths_nm, wavelength_nm)
    layers = tuple(
        MapLayer(
            f"{cube.wavelengths_nm[index]:.0f} nm",
            np.ascontiguousarray(cube.values[..., index]),
            cube.unit,
            None if cube.std is None else cube.std[..., index],
            (0, None),
            "cividis",
        )
        for index in indices
    )
    details = {"wavelengths_nm": cube.wavelengths_nm[indices].tolist()}
    return AnalysisMap(cube, layers, lambda spectra: spectra[:, indices], details=details)


TOOL = MapTool("band", "Band", "One band of the cube.", compute_band_map, (WAVELENGTH_PARAMETER,))

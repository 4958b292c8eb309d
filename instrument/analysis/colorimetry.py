"""CIELAB and CIEDE2000 from reflectance, for the CIE 1931 2° observer.

colour-science supplies the observer and the illuminants. The two formulas are evaluated here in
the input's precision, because its float64 versions are too slow for a live cube.
"""

import warnings
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from instrument.analysis.bands import AnalysisError, require_reflectance, select_valid_bands
from instrument.analysis.registry import ToolParameter
from instrument.core.cube import Cube

ILLUMINANT_PARAMETER = ToolParameter(
    "illuminant",
    "Illuminant",
    "The CIE illuminant under which the colour is stated.",
    str,
    "D65",
    choices=("D65", "D50", "D55", "D75", "A", "C", "E", "FL2", "FL7", "FL11", "LED-B3"),
)
_GRID_NM = np.arange(380.0, 781.0)
_FULL_COVERAGE, _MIN_COVERAGE = 0.98, (0.7, 0.9, 0.4)
"""Fractions of the X, Y and Z weights inside the bands: for no warning, and for any result."""
_MAX_BAND_GAP_NM = 45


def create_lab_converter(
    cube: Cube, illuminant: str, reference: np.ndarray | None = None
) -> tuple[Callable[[np.ndarray], np.ndarray], tuple[str, ...]]:
    """Return a function from spectra (n, bands) in the cube's unit to (3, n) CIELAB, and warnings.

    Beyond the first and last band, a spectrum keeps its end values. Raises `AnalysisError` if the
    cube is not reflectance, or if its bands, and those of `reference`, miss too much of the range.
    """
    factor, unit_warnings = require_reflectance(cube, "Colour")
    bands, band_warnings = select_valid_bands(cube, [] if reference is None else [reference])
    band_nm = np.asarray(cube.wavelengths_nm[bands], float)
    weights, coverage = _compute_weights(tuple(band_nm), illuminant)
    description = (
        f"The bands run from {band_nm[0]:.0f} to {band_nm[-1]:.0f} nm, which covers "
        + "{:.0%} of X, {:.0%} of Y and {:.0%} of Z".format(*coverage)
    )
    if (coverage < _MIN_COVERAGE).any():
        raise AnalysisError(f"{description}. Colour needs bands from 450 to 630 nm at least.")
    gaps_nm = np.diff(band_nm.clip(420, 680))
    if gaps_nm.max() > _MAX_BAND_GAP_NM:
        raise AnalysisError(
            f"The bands lie up to {gaps_nm.max():.0f} nm apart in the visible range. Colour needs "
            f"{_MAX_BAND_GAP_NM} nm or less."
        )
    messages = (*unit_warnings, *band_warnings)
    if (coverage < _FULL_COVERAGE).any():
        messages += (
            f"Approximate colour. {description}. The rest is extrapolated from the end bands, and "
            "the stated uncertainty does not include that.",
        )

    def convert_to_lab(spectra: np.ndarray) -> np.ndarray:
        ratios = (factor * weights).astype(spectra.dtype) @ spectra[:, bands].T
        x, y, z = np.where(ratios > (6 / 29) ** 3, np.cbrt(ratios), ratios * (841 / 108) + 4 / 29)
        return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])

    return convert_to_lab, messages


def compute_delta_e(lab: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the CIEDE2000 differences (n,) between `lab` (3, n) and `reference` (3,)."""
    (l1, a1, b1), (l2, a2, b2) = lab, map(float, reference)
    a_scale = (
        1.5 - _compute_chroma_weight((np.sqrt(a1 * a1 + b1 * b1) + (a2**2 + b2**2) ** 0.5) / 2) / 2
    )
    a1, a2 = a1 * a_scale, a2 * a_scale
    c1, c2 = np.sqrt(a1 * a1 + b1 * b1), np.sqrt(a2 * a2 + b2 * b2)
    hue_difference = np.arctan2(a1 * b2 - a2 * b1, a1 * a2 + b1 * b2)
    hue = np.arctan2(b1, a1) + hue_difference / 2
    hue += (hue < 0) * np.float32(2 * np.pi)
    chroma, lightness_squared = (c1 + c2) / 2, ((l1 + l2) / 2 - 50) ** 2
    degree = np.pi / 180
    hue_weight = (
        1
        - 0.17 * np.cos(hue - 30 * degree)
        + 0.24 * np.cos(2 * hue)
        + 0.32 * np.cos(3 * hue + 6 * degree)
        - 0.20 * np.cos(4 * hue - 63 * degree)
    )
    delta_l = (l2 - l1) / (1 + 0.015 * lightness_squared / np.sqrt(20 + lightness_squared))
    delta_c = (c2 - c1) / (1 + 0.045 * chroma)
    delta_h = 2 * np.sqrt(c1 * c2) * np.sin(hue_difference / 2) / (1 + 0.015 * chroma * hue_weight)
    exponent = np.minimum(((hue - 275 * degree) / (25 * degree)) ** 2, 40)  # no subnormal results
    rotation = -2 * _compute_chroma_weight(chroma) * np.sin(60 * degree * np.exp(-exponent))
    return np.sqrt(delta_l**2 + delta_c**2 + delta_h**2 + rotation * delta_c * delta_h)


def _compute_chroma_weight(chroma: np.ndarray) -> np.ndarray:
    ratio = np.maximum(chroma / 25, 1e-4)
    power = (ratio * ratio * ratio) ** 2 * ratio
    return np.sqrt(power / (power + 1))


@lru_cache(maxsize=16)
def _compute_weights(band_nm: tuple[float, ...], illuminant: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (3, bands) weights for X/Xn, Y/Yn and Z/Zn, and the fraction of each in the bands."""
    from scipy.interpolate import make_interp_spline

    with warnings.catch_warnings(action="ignore"), np.printoptions():  # the import alters both
        import colour

    observer = colour.MSDS_CMFS["CIE 1931 2 Degree Standard Observer"]
    source = colour.SDS_ILLUMINANTS[illuminant]
    power = np.interp(_GRID_NM, source.wavelengths, source.values)
    weights = power * [np.interp(_GRID_NM, observer.wavelengths, row) for row in observer.values.T]
    weights /= weights.sum(axis=1, keepdims=True)
    centres_nm = np.array(band_nm)
    spline = make_interp_spline(centres_nm, np.eye(len(band_nm)), k=min(3, len(band_nm) - 1))
    low_margin, high_margin = np.diff(centres_nm)[[0, -1]] / 2 if len(band_nm) > 1 else (0, 0)
    is_covered = (
        np.abs(_GRID_NM - _GRID_NM.clip(band_nm[0] - low_margin, band_nm[-1] + high_margin)) == 0
    )
    return weights @ spline(_GRID_NM.clip(band_nm[0], band_nm[-1])), weights @ is_covered

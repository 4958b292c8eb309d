"""Band selection and unit checks that the map tools share."""

import re
from collections.abc import Sequence

import numpy as np

from instrument.core.cube import Cube
from instrument.errors import InstrumentError
from instrument.pipeline.reflectance import REFLECTANCE_UNIT

MIN_BAND_COUNT = 3
_SAMPLE_SIZE = 4096


class AnalysisError(InstrumentError):
    """A cube, a reference or a parameter does not suit the requested analysis."""


def get_pixels(values: np.ndarray, bands: slice | np.ndarray = slice(None)) -> np.ndarray:
    """Return the `bands` of `values` (..., bands) as a row for each pixel; a view if possible."""
    pixels = values.reshape(-1, values.shape[-1])
    return pixels[:, bands] if isinstance(bands, slice) else pixels.take(bands, axis=1)


def sample_pixels(pixels: np.ndarray, count: int = _SAMPLE_SIZE) -> np.ndarray:
    """Return about `count` rows of `pixels`, the same ones on every call with that row count."""
    if len(pixels) <= count:
        return pixels
    return pixels[np.sort(np.random.default_rng(0).integers(len(pixels), size=count))]


def require_wavelength(wavelengths_nm: np.ndarray, wavelength_nm: float) -> None:
    """Raise `AnalysisError` if `wavelength_nm` lies beyond the outer edges of the bands."""
    low_margin, high_margin = (0.5, 0.5)
    if len(wavelengths_nm) > 1:
        low_margin, high_margin = np.diff(wavelengths_nm)[[0, -1]] / 2
    if not wavelengths_nm[0] - low_margin <= wavelength_nm <= wavelengths_nm[-1] + high_margin:
        raise AnalysisError(
            f"{wavelength_nm:g} nm lies outside this cube's bands, which run from "
            f"{wavelengths_nm[0]:.4g} to {wavelengths_nm[-1]:.4g} nm."
        )


def select_band_indices(wavelengths_nm: np.ndarray, wavelength_nm: float | None) -> list[int]:
    """Return the index of the band nearest to `wavelength_nm`, or with None every index."""
    if wavelength_nm is None:
        return list(range(len(wavelengths_nm)))
    require_wavelength(wavelengths_nm, wavelength_nm)
    return [int(np.abs(wavelengths_nm - wavelength_nm).argmin())]


def compute_interpolation_matrix(source_nm: np.ndarray, target_nm: np.ndarray) -> np.ndarray:
    """Return the (targets, sources) weights of linear interpolation, constant beyond the ends."""
    return np.stack([np.interp(target_nm, source_nm, row) for row in np.eye(len(source_nm))], 1)


def select_valid_bands(
    cube: Cube, references: Sequence[np.ndarray] = ()
) -> tuple[slice | np.ndarray, tuple[str, ...]]:
    """Return an index of the bands that `cube` and all `references` have, and any warning.

    A band is left out if it is NaN in a reference, or in over 5 % of the pixels that have data.
    Raises `AnalysisError` if fewer than three bands remain, in a cube that has three.
    """
    is_finite = np.isfinite(sample_pixels(get_pixels(cube.values), 1024))
    is_finite = is_finite[is_finite.any(axis=1)]
    band_count = len(cube.wavelengths_nm)
    is_referenced = np.isfinite(np.reshape(references, (-1, band_count))).all(axis=0)
    for min_fraction in (0.95, 0.5):
        is_valid = is_referenced & (is_finite.sum(axis=0) >= max(1, min_fraction * len(is_finite)))
        if is_valid.sum() >= min(MIN_BAND_COUNT, band_count):
            break
    else:
        raise AnalysisError(
            f"Only {is_valid.sum()} of the {band_count} bands have values in the cube"
            f"{' and in every reference' * bool(len(references))}; {MIN_BAND_COUNT} are needed."
        )
    indices = np.flatnonzero(is_valid)
    message = f"{band_count - len(indices)} of the {band_count} bands lack values and are left out."
    warnings = (message,) if len(indices) < band_count else ()
    is_contiguous = indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if is_contiguous else indices, warnings


def get_reflectance_factor(unit: str) -> float | None:
    """Return the factor from `unit` to a 0..1 ratio, or None if `unit` names no such ratio."""
    if "%" in unit or re.search("per ?cent", unit, re.IGNORECASE):
        return 0.01
    return 1.0 if re.fullmatch(f"{REFLECTANCE_UNIT}|transmittance", unit, re.IGNORECASE) else None


def require_reflectance(cube: Cube, quantity: str) -> tuple[float, tuple[str, ...]]:
    """Return the factor from the values of `cube` to reflectance, and any warning.

    A cube with no unit is accepted if its values are plausible. Otherwise raises `AnalysisError`.
    """
    if factor := get_reflectance_factor(cube.unit):
        return factor, ()
    sample = sample_pixels(get_pixels(cube.values), 1024)
    sample = sample[np.isfinite(sample)]
    if not cube.unit and not (sample.size and np.percentile(sample, 95) > 1.5):
        return 1.0, ("The cube states no unit, so its values are taken as reflectance.",)
    description = f"is in {cube.unit}" if cube.unit else "states no unit and has values above 1.5"
    raise AnalysisError(
        f"{quantity} needs reflectance, and this cube {description}. Reconstruct it with a white "
        "reference, or with a white patch in the scene."
    )

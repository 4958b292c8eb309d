"""Reflectance from a white patch inside the scene, which also follows a drifting lamp."""

from dataclasses import replace

import numpy as np

from instrument.core.cube import Cube
from instrument.core.region import Region, RegionLike, to_region_mask
from instrument.core.spectrum import compute_spectrum
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.reflectance import REFLECTANCE_UNIT
from recon.uncertainty.error_model import CubeEstimate, ErrorModel
from recon.uncertainty.white import add_scale_error

_MIN_PIXEL_COUNT = 9
_MAX_INVALID_FRACTION = 0.05
_MAX_NONUNIFORMITY = 0.12
_MIN_BAND_LEVEL = 0.01
"""Of the patch's brightest band."""
_MIN_BRIGHTNESS = 0.6
"""Of the scene's 95th percentile, for a patch of reflectance 1."""


def apply_white_patch(
    cube: Cube, region: RegionLike, reflectance: float | np.ndarray = 1.0
) -> Cube:
    """Return `cube` scaled band by band so that `region` has the mean `reflectance`.

    `cube` is in counts or reflectance, and `reflectance` is a number or (bands,). The uncertainty
    of the patch's mean is added to `std`. Raises `UnusableMeasurementError` if the patch is too
    small, saturated, dim or non-uniform.
    """
    mask = to_region_mask(region, cube.values.shape)
    _require_usable_patch(cube, mask, float(np.mean(reflectance)))
    spectrum = compute_spectrum(cube, mask)
    is_bright = spectrum.mean > _MIN_BAND_LEVEL * np.nanmax(spectrum.mean)
    patch_mean = np.where(is_bright, spectrum.mean, np.nan)
    scales = (reflectance / patch_mean).astype(np.float32)
    values, std, error_model = cube.values * scales, None, cube.error_model
    if cube.std is not None:
        std = cube.std * scales
    if std is not None and error_model:
        estimate = CubeEstimate(values, std, ErrorModel.from_dict(error_model))
        estimate = add_scale_error(estimate, spectrum.std_error / patch_mean)
        std, error_model = estimate.std, estimate.error_model.to_dict()

    assumptions = [f"The white patch has a reflectance of {np.mean(reflectance):g}."]
    if cube.unit != REFLECTANCE_UNIT:
        assumptions.append("The illumination is the same everywhere as on the white patch.")
    geometry = region.format_geometry() if isinstance(region, Region) else f"{mask.sum()} pixels"
    provenance = replace(
        cube.provenance,
        assumptions=(*cube.provenance.assumptions, *assumptions),
        details=cube.provenance.details | {"white_region": geometry},
    )
    return replace(
        cube,
        values=values,
        std=std,
        error_model=error_model,
        unit=REFLECTANCE_UNIT,
        provenance=provenance,
    )


def _require_usable_patch(cube: Cube, mask: np.ndarray, reflectance: float) -> None:
    spectra = cube.values[mask]
    if len(spectra) < _MIN_PIXEL_COUNT:
        raise UnusableMeasurementError(
            f"The white patch has {len(spectra)} pixels, below the limit of {_MIN_PIXEL_COUNT}. "
            "Choose a larger `white_region`."
        )
    is_valid_band = np.isfinite(spectra).any(axis=0)
    is_invalid = (
        np.isnan(spectra) if cube.missing is None else np.isnan(spectra) | cube.missing[mask]
    )
    invalid_fraction = is_invalid[:, is_valid_band].mean() if is_valid_band.any() else 1
    if invalid_fraction > _MAX_INVALID_FRACTION:
        raise UnusableMeasurementError(
            f"{invalid_fraction:.0%} of the white patch is saturated or invalid, above the limit "
            f"of {_MAX_INVALID_FRACTION:.0%}. Use a shorter exposure, or another `white_region`."
        )
    stride = 1 + max(mask.shape) // 128
    brightness = np.nansum(spectra, axis=1)
    bright_level = np.percentile(np.nansum(cube.values[::stride, ::stride], axis=2), 95)
    if brightness.mean() <= _MIN_BRIGHTNESS * reflectance * max(bright_level, 0):
        raise UnusableMeasurementError(
            f"The white patch has {brightness.mean() / max(bright_level, 1e-30):.0%} of the "
            f"brightness of the scene's bright parts, too little for a reflectance of "
            f"{reflectance:g}. Check `white_region` and `white_region_reflectance`."
        )
    if (nonuniformity := brightness.std() / brightness.mean()) > _MAX_NONUNIFORMITY:
        raise UnusableMeasurementError(
            f"The brightness of the white patch varies by {nonuniformity:.0%}, above the limit of "
            f"{_MAX_NONUNIFORMITY:.0%}. Choose a `white_region` inside the patch."
        )

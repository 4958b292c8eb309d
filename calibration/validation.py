"""Plausibility limits for a loaded calibration, so that using it cannot crash or exhaust memory."""

from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from calibration.polynomial import make_lattice

if TYPE_CHECKING:
    from calibration.model import Calibration

_MIN_SIDE = 4
_WAVELENGTH_LIMITS_NM = (100, 5000)
_MAGNIFICATION_LIMITS = (1 / 64, 32)
"""In mirrors per sensor pixel."""
_MAX_MAGNIFICATION_RATIO = 4
_MAX_BLUR_VARIANCE_PX2 = 400
_MAX_FALLOFF = 10


def validate_calibration(calibration: "Calibration") -> None:
    """Raise `ValueError`, naming the key, if a value is outside what any bench can have."""
    for time_utc in (calibration.created_utc, *(step.measured_utc for step in calibration.steps)):
        if time_utc is not None and datetime.fromisoformat(time_utc).tzinfo is None:
            raise ValueError(f"the time {time_utc!r} has no time zone")
    image = calibration.mask.image
    mirror_shape = calibration.aperture.shape if image is None else image.shape
    sides = (*mirror_shape, *calibration.camera.shape, *calibration.grid.shape)
    if len(mirror_shape) != 2 or min(sides) < _MIN_SIDE:
        raise ValueError(
            f"the sensor, the mask and the grid need at least {_MIN_SIDE} pixels a side"
        )
    with np.errstate(all="ignore"):
        _validate_wavelengths(calibration)
        mirrors = _validate_geometry(calibration, mirror_shape)
        mask = calibration.mask
        variances = [*mask.blur_variance(mirrors).ravel(), *(pair[1] for pair in mask.extra_blur)]
        _require_range("mask.blur_variance", np.abs(variances), 0, _MAX_BLUR_VARIANCE_PX2)
        _require_range("mask.falloff", np.abs(mask.falloff(mirrors)), 0, _MAX_FALLOFF)


def _validate_wavelengths(calibration: "Calibration") -> None:
    edges_nm = calibration.band_edges_nm
    for wavelengths_nm in (edges_nm, calibration.wavelengths_nm):
        _require_range("a band's wavelength", wavelengths_nm, *_WAVELENGTH_LIMITS_NM)
        if not np.all(np.diff(wavelengths_nm) > 0):
            raise ValueError("geometry.curve does not give increasing wavelengths")


def _validate_geometry(calibration: "Calibration", mirror_shape: tuple[int, ...]) -> NDArray:
    """Check both maps over the field, and return the mirror coordinates of the samples."""
    grid, geometry = calibration.grid, calibration.geometry
    field, frame = (
        np.add(grid.origin, grid.pixel_px * make_lattice((0, 0), np.subtract(shape, 1), 17))
        for shape in (grid.shape, grid.frame_shape)
    )
    pixels = geometry.flat_to_sensor(np.add(frame, (0, grid.first_shift_px)))
    mirrors = geometry.flat_to_mirror(field)
    for key, points, shape in (
        ("geometry.flat_to_sensor", pixels, calibration.camera.shape),
        ("geometry.flat_to_mirror", mirrors, mirror_shape),
    ):
        _require_range(f"{key}, relative to the device's size,", points / shape, -1, 2)
        if not np.all((points >= 0) & (points <= np.subtract(shape, 1)), axis=1).any():
            raise ValueError(f"{key} puts the field outside the device")
    jacobians = geometry.flat_to_mirror.compute_jacobian(field)
    _require_range(
        "the slope of geometry.flat_to_mirror", np.abs(jacobians), 0, _MAGNIFICATION_LIMITS[1]
    )
    scales = np.linalg.svd(jacobians, compute_uv=False)
    _require_range("the scale of geometry.flat_to_mirror", scales, *_MAGNIFICATION_LIMITS)
    _require_range(
        "the distortion of geometry.flat_to_mirror",
        scales / scales.min(),
        1,
        _MAX_MAGNIFICATION_RATIO,
    )
    return mirrors


def _require_range(name: str, values: NDArray, low: float, high: float) -> None:
    is_valid = (values >= low) & (values <= high)
    if not is_valid.all():
        raise ValueError(f"{name} is {values[~is_valid][0]:g}, outside {low:g} to {high:g}")

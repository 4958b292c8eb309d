"""Validation of the arguments of the public interface."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from recon.errors import ReconError
from recon.physics.forward import compute_frame_width


def validate_positive_int(value: object, name: str) -> int:
    """Return `value` as an int; raise `ReconError` naming `name` unless it is an integer >= 1."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise ReconError(f"{name} must be a positive integer, got {value!r}.")
    return int(value)


def validate_wavelengths(wavelengths_nm: ArrayLike) -> np.ndarray:
    """Return the band centres as float64 (bands,); raise `ReconError` unless strictly ascending."""
    centres_nm = np.array(wavelengths_nm, np.float64)
    is_valid = np.isfinite(centres_nm) & (centres_nm > 0)
    if centres_nm.ndim != 1 or not len(centres_nm) or not is_valid.all():
        raise ReconError("wavelengths_nm must list one finite, positive wavelength per band.")
    if (np.diff(centres_nm) <= 0).any():
        raise ReconError(
            "wavelengths_nm must be strictly ascending: band 0 is the shortest wavelength, and "
            "later bands are shifted to the right. If short wavelengths are on the right, flip "
            "frames and masks horizontally."
        )
    return centres_nm


def validate_measurement(
    frames: ArrayLike, masks: ArrayLike, band_count: int, step: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 frames (shots, H, W'), with NaN for invalid readings, and masks.

    `masks` has shape (shots, H, W) or (shots, H, W, bands). Raises `ReconError` if the shapes
    disagree, the masks are outside 0..1 or all zero, or no reading is finite.
    """
    frames, masks = np.asarray(frames, np.float32), np.asarray(masks, np.float32)
    if frames.ndim != 3 or masks.ndim not in (3, 4) or not masks.size:
        raise ReconError(
            f"frames and masks must have shape (shots, rows, columns), got {frames.shape} and "
            f"{masks.shape}. For one shot, pass frame[None] and mask[None]."
        )
    if masks.ndim == 4 and masks.shape[3] != band_count:
        raise ReconError(
            f"masks per band must have shape (shots, rows, columns, {band_count}), got "
            f"{masks.shape}."
        )
    expected_shape = (*masks.shape[:2], compute_frame_width(masks.shape[2], band_count, step))
    if frames.shape != expected_shape:
        raise ReconError(
            f"frames of shape {frames.shape} do not fit masks of shape {masks.shape}: "
            f"{band_count} bands at step {step} give {expected_shape}. "
            "Check masks, step and wavelengths_nm."
        )
    minimum, maximum = masks.min(), masks.max()
    if not -1e-3 <= minimum <= maximum <= 1 + 1e-3:
        raise ReconError(
            f"masks must be in 0..1, got values from {minimum:g} to {maximum:g}. "
            "Divide them by the value of an open cell."
        )
    if maximum <= 0:
        raise ReconError("masks are zero everywhere, so nothing was measured. Check the masks.")
    if masks.ndim == 4 and (empty_bands := np.flatnonzero(~masks.any((0, 1, 2))).tolist()):
        raise ReconError(f"masks are zero everywhere in bands {empty_bands}. Check the masks.")
    is_valid = np.isfinite(frames)
    if not is_valid.any():
        raise ReconError(
            "frames contain no finite reading. If they are saturated, shorten the exposure."
        )
    return frames if is_valid.all() else np.where(is_valid, frames, np.nan), masks


def validate_side_image(side_image: ArrayLike, image_shape: tuple[int, ...]) -> np.ndarray:
    """Return `side_image` as float32 (H, W, channels), with NaN for invalid pixels.

    Raises `ReconError` unless it has shape `image_shape` with 1 or 3 channels, or if most of its
    pixels are not finite.
    """
    image = np.asarray(side_image, np.float32)
    if image.shape[:2] != image_shape or image.shape[2:] not in ((), (1,), (3,)):
        raise ReconError(
            f"`side_image` must have the cube's shape {image_shape}, with 1 or 3 channels, got "
            f"{image.shape}. Register and crop it to the cube's grid."
        )
    image = np.atleast_3d(image)
    is_valid = np.isfinite(image).all(2, keepdims=True)
    if is_valid.mean() < 0.5:
        raise ReconError(
            f"Only {is_valid.mean():.0%} of the pixels of `side_image` are finite; 50% are needed."
        )
    return np.where(is_valid, image, np.float32("nan"))


def validate_illuminant(illuminant: ArrayLike, band_count: int) -> np.ndarray:
    """Return `illuminant` (band_count,) scaled to mean 1, with a floor of 0.02.

    NaN marks a band that is too dim to measure. Raises `ReconError` for another shape, an infinite
    value, or no positive value.
    """
    spectrum = np.array(illuminant, np.float64)
    if spectrum.shape != (band_count,) or np.isinf(spectrum).any() or not (spectrum > 0).any():
        raise ReconError(
            f"`illuminant` must have shape ({band_count},), no infinite value and a positive one, "
            f"got shape {spectrum.shape}."
        )
    spectrum = np.fmax(spectrum, 0)
    spectrum = np.maximum(spectrum / spectrum.mean(), 0.02)
    return spectrum / spectrum.mean()

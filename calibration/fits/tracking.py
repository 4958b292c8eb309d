"""Estimation of the shift of a random pattern between two images, globally and per patch."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from calibration.fits.images import extract_windows

_MIN_PEAK_SIGMAS = 10.0
_MIN_PATCH_CORRELATION = 0.5
_BAND_LIMIT = 0.25
"""In cycles per pixel. Finer detail is aliased, and would bias shifts towards whole pixels."""


def estimate_global_shift(reference: NDArray, shifted: NDArray) -> NDArray[np.intp] | None:
    """Return the shift in whole pixels, or None if the images do not show the same pattern."""
    first, second = (fft.rfft2(image - image.mean()) for image in (reference, shifted))
    vertical, horizontal = _compute_frequencies(reference.shape)
    high_pass = np.minimum(np.hypot(vertical, horizontal), 0.1).astype(np.float32) ** 2
    correlation = fft.irfft2(first.conj() * second * high_pass, reference.shape)
    if not correlation.max() > _MIN_PEAK_SIGMAS * correlation.std():
        return None
    return _to_signed_shift(
        np.array(np.unravel_index(correlation.argmax(), correlation.shape)), correlation.shape
    )


def track_patches(
    reference: NDArray, shifted: NDArray, corners: NDArray, side: int, shift: NDArray
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Locate square patches of `reference` in `shifted`, starting from the integer `shift`.

    Returns the centres (N, 2) and the sub-pixel shifts (N, 2) of the patches that matched.
    """
    targets = corners + shift
    corners = corners[np.all((targets >= 0) & (targets + side <= shifted.shape), axis=1)]
    if not len(corners):
        return np.zeros((0, 2)), np.zeros((0, 2))
    vertical, horizontal = _compute_frequencies((side, side))
    weight = np.exp(-((np.hypot(vertical, horizontal) / _BAND_LIMIT) ** 4)) * np.where(
        horizontal > 0, 2, 1
    )
    angular_frequencies = (
        2 * np.pi * np.stack(np.broadcast_arrays(vertical, horizontal), axis=-1).reshape(-1, 2)
    )
    offsets = np.zeros((len(corners), 2))
    first = _compute_spectra(extract_windows(reference, corners, side), offsets)
    patches = extract_windows(shifted, corners + shift, side)
    peaks = fft.irfft2(first.conj() * _compute_spectra(patches, offsets), (side, side)).reshape(
        len(patches), -1
    )
    offsets += _to_signed_shift(
        np.stack(np.divmod(peaks.argmax(axis=1), side), axis=-1), (side, side)
    )
    for _ in range(4):  # Newton's method on the correlation, with the window following
        second = _compute_spectra(patches, offsets)
        cross = (first.conj() * second * weight).reshape(len(patches), -1)
        cross *= np.exp(1j * offsets @ angular_frequencies.T)
        curvature = cross.real @ (
            angular_frequencies[:, :, None] * angular_frequencies[:, None]
        ).reshape(-1, 4)
        update = (
            np.linalg.pinv(curvature.reshape(-1, 2, 2))
            @ (cross.imag @ angular_frequencies)[..., None]
        )
        offsets -= np.clip(update[..., 0], -0.5, 0.5)
    powers = [np.sum(weight * np.abs(spectra) ** 2, axis=(1, 2)) for spectra in (first, second)]
    is_matched = cross.real.sum(axis=1) > _MIN_PATCH_CORRELATION * np.sqrt(powers[0] * powers[1])
    is_matched &= np.abs(offsets).max(axis=1) < side / 4
    return corners[is_matched] + (side - 1) / 2, shift + offsets[is_matched]


def _compute_spectra(patches: NDArray, offsets: NDArray) -> NDArray:
    """Return the FFTs of the zero-mean `patches` under Hann windows shifted by `offsets`."""
    side = patches.shape[1]
    position = (np.arange(side) - (side - 1) / 2 - offsets[..., None]) / (side - 2)
    vertical, horizontal = np.moveaxis(np.cos(np.pi * np.clip(position, -0.5, 0.5)) ** 2, 1, 0)
    window = vertical[:, :, None] * horizontal[:, None, :]
    mean = np.sum(patches * window, axis=(1, 2)) / window.sum(axis=(1, 2))
    return fft.rfft2((patches - mean[:, None, None]) * window)


def _compute_frequencies(shape: tuple[int, ...]) -> tuple[NDArray, NDArray]:
    return fft.fftfreq(shape[0])[:, None], fft.rfftfreq(shape[1])


def _to_signed_shift(index: NDArray, shape: tuple[int, ...]) -> NDArray[np.intp]:
    half = np.array(shape) // 2
    return (index + half) % shape - half

"""Computes the irradiance on the sensor from a scene and a pattern.

An image with one spectrum, multiplied by the aperture, reaches the sensor through one
convolution: its kernel is the blur of every wavelength, shifted along the dispersion and weighted
by the spectrum. The convolution is an FFT on a grid of half pixels that is aligned with the
dispersion, so shifts are continuous. Rotation, keystone and smile are part of the two resamplings,
from the mirrors to that grid and from the grid to the sensor.

The blur across the dispersion varies little with wavelength, so it has a low rank. A scene of
many images is therefore mixed into that many components before the transforms across it.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from instrument.devices.interfaces import Pattern
from instrument.simulator.interpolation import build_interpolation_matrix
from instrument.simulator.light import WAVELENGTHS_NM, FloatArray
from instrument.simulator.optics import OpticalModel, Points
from instrument.simulator.scenes import Scene

_PITCH_PX = 0.5
_BLUR_MARGIN_PX = 5.0
_KERNEL_TOLERANCE = 3e-5
"""Relative to the peak: a tenth of a count at full scale."""
_RANK_TOLERANCE = 1e-3
_MAX_MOTION_SAMPLE_COUNT = 64
_BLOCK_ROW_COUNT = 32  # keeps the products and their transforms in the CPU cache


@dataclass(frozen=True)
class PreparedScene:
    """The part of a frame's computation that does not depend on the pattern."""

    images: NDArray[np.float32]
    """(image_count, rows, columns), on the grid."""
    mixing: NDArray[np.complex64] | None
    """(frequency_count, component_count, image_count). None if each image is one component."""
    kernels: NDArray[np.complex64]
    """(component_count, rows, frequency_count), up to the last frequency that the blur passes."""


class Renderer:
    """Renders any scene and pattern through `optics`, in light that lies within `range_nm`."""

    def __init__(self, optics: OpticalModel, range_nm: tuple[float, float]) -> None:
        self._optics = optics
        pixels = optics.sensor_to_image(np.moveaxis(np.indices(optics.sensor_shape), 0, -1))
        across, along = pixels.imag, pixels.real / optics.compute_stretch(pixels.imag)
        min_shift_px, max_shift_px = optics.compute_shift_px(range_nm)
        # The grid's phase does not depend on `range_nm`, so neither does the result.
        max_shift_px += (optics.compute_shift_px(WAVELENGTHS_NM[-1]) - max_shift_px) % _PITCH_PX
        rows = _create_axis(across.min(), across.max())
        columns = _create_axis(along.min() - max_shift_px, along.max() - min_shift_px)
        self._shape = (len(rows), len(columns))
        coordinates = np.stack([across - rows[0], along - columns[0]], axis=-1) / _PITCH_PX
        self._to_sensor = build_interpolation_matrix(coordinates, self._shape)
        self._grid: Points = columns * optics.compute_stretch(rows)[:, None] + 1j * rows[:, None]
        self._from_mirrors = build_interpolation_matrix(
            optics.image_to_mirrors(self._grid),
            optics.mirror_shape,
            footprint=_PITCH_PX / optics.magnification,
        )
        self._vignetting = optics.compute_vignetting(self._grid).astype(np.float32)

    def prepare_scene(self, scene: Scene, spectral_weights: FloatArray) -> PreparedScene:
        """Sample `scene` on the grid and compute its kernels.

        `spectral_weights` is the signal, in electrons/s, of a unit spectrum at each wavelength.
        """
        spectra = scene.spectra * spectral_weights
        is_lit = np.abs(spectra).max(axis=0) >= 1e-6 * np.abs(spectra).max()
        exponents = -2 * (np.pi * self._optics.compute_sigma_px(WAVELENGTHS_NM[is_lit])) ** 2
        shifts_px = self._optics.compute_shift_px(WAVELENGTHS_NM[is_lit])
        frequencies = fft.rfftfreq(self._shape[1], _PITCH_PX)
        frequencies = frequencies[exponents.max() * frequencies**2 > math.log(_KERNEL_TOLERANCE)]
        along = np.exp(
            exponents[:, None] * frequencies**2 - 2j * np.pi * shifts_px[:, None] * frequencies
        )
        across = np.exp(exponents[:, None] * fft.fftfreq(self._shape[0], _PITCH_PX) ** 2)
        eigenvalues, eigenvectors = np.linalg.eigh(across @ across.T)
        basis = eigenvectors[:, eigenvalues > _RANK_TOLERANCE**2 * eigenvalues[-1]].T
        along_kernels = ((basis[:, None] * spectra[:, is_lit]) @ along).astype(np.complex64)
        across_kernels = (basis @ across).astype(np.complex64)
        images = np.moveaxis(scene.sample_images(self._grid / self._optics.radius_px), -1, 0)
        images = np.ascontiguousarray(images)
        if len(images) <= len(basis) + 1:
            return PreparedScene(images, None, across_kernels.T @ along_kernels.swapaxes(0, 1))
        kernels = np.broadcast_to(
            across_kernels[..., None], (*across_kernels.shape, along.shape[1])
        )
        return PreparedScene(images, np.moveaxis(along_kernels, -1, 0).copy(), kernels)

    def move_scene(
        self, prepared: PreparedScene, scene: Scene, start_s: float, duration_s: float
    ) -> PreparedScene:
        """Return `prepared` with its images averaged along their path during an exposure."""
        path_px = scene.speed * duration_s * self._optics.radius_px
        sample_count = min(1 + int(path_px / _PITCH_PX), _MAX_MOTION_SAMPLE_COUNT)

        def shift_images(sample_index: int) -> NDArray[np.float32]:
            time_s = start_s + duration_s * (sample_index + 0.5) / sample_count
            shift = scene.compute_displacement(time_s) * self._optics.radius_px / _PITCH_PX
            return np.roll(prepared.images, (round(shift.imag), round(shift.real)), axis=(1, 2))

        images = shift_images(0)
        if sample_count > 1:
            images = sum(map(shift_images, range(1, sample_count)), images) / np.float32(
                sample_count
            )
        return PreparedScene(images, prepared.mixing, prepared.kernels)

    def compute_irradiance(self, prepared: PreparedScene, pattern: Pattern) -> NDArray[np.float32]:
        """Return electrons/s in each sensor pixel."""
        leakage, (row_count, column_count) = self._optics.leakage, self._shape
        mirrors = (pattern != self._optics.inverted) * np.float32(1 - leakage) + np.float32(leakage)
        transmission = (self._from_mirrors @ mirrors.ravel()).reshape(self._shape)
        transmission *= self._vignetting
        components = np.empty_like(prepared.kernels, order="C")
        frequency_count = components.shape[2]
        for top in range(0, row_count, _BLOCK_ROW_COUNT):
            rows = slice(top, top + _BLOCK_ROW_COUNT)
            spectra = fft.rfft(prepared.images[:, rows] * transmission[rows])[..., :frequency_count]
            if prepared.mixing is not None:
                spectra = (prepared.mixing @ spectra.transpose(2, 0, 1).copy()).transpose(1, 2, 0)
            components[:, rows] = spectra
        components = fft.fft(components, axis=1, overwrite_x=True)
        components *= prepared.kernels
        for component in components[1:]:
            components[0] += component
        blurred = fft.ifft(components[0], axis=0, overwrite_x=True)
        irradiance = self._to_sensor @ fft.irfft(blurred, column_count).ravel()
        return irradiance.reshape(self._optics.sensor_shape).clip(0)


def _create_axis(first_px: float, last_px: float) -> FloatArray:
    count = int((last_px - first_px + 2 * _BLUR_MARGIN_PX) / _PITCH_PX) + 1
    return first_px - _BLUR_MARGIN_PX + _PITCH_PX * np.arange(fft.next_fast_len(count, real=True))

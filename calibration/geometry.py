"""Geometric model: the sensor position of each mirror at each wavelength, and the cube's grid.

The *flat* plane is the sensor plane, rotated and undistorted so that a change of wavelength is the
same shift to the right everywhere. Its unit is the sensor pixel at the sensor's centre.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import ArrayLike, NDArray
from pydantic import Field, PositiveFloat, PositiveInt

from calibration.polynomial import Polynomial2D

AxisLength = Annotated[int, Field(gt=0, le=16384)]
"""A count of pixels, mirrors or bands along one axis."""


@dataclass(frozen=True)
class DispersionCurve:
    """Dispersion: shift in pixels = sum of coefficients[k] (1000 / nm)^(2k), 0 at the reference.

    `lines_nm` are the wavelengths that it was fitted to. It is `verified` if one was redundant.
    """

    coefficients: Annotated[list[float], Field(min_length=2)]
    lines_nm: Annotated[list[PositiveFloat], Field(min_length=2)]
    verified: bool

    def compute_shift_px(self, wavelength_nm: ArrayLike) -> NDArray[np.float64]:
        """Return the shift, in sensor pixels, of each wavelength from the reference line."""
        return np.asarray(polyval((1000 / np.asarray(wavelength_nm)) ** 2, self.coefficients))

    def compute_wavelength_nm(self, shift_px: ArrayLike) -> NDArray[np.float64]:
        """Return the wavelength of each shift, inverting the curve by Newton's method."""
        curve = np.polynomial.Polynomial(self.coefficients)
        target_px = np.asarray(shift_px, float)
        inverse_square = np.full(target_px.shape, (1000 / np.mean(self.lines_nm)) ** 2)
        for _ in range(8):
            inverse_square -= (curve(inverse_square) - target_px) / curve.deriv()(inverse_square)
        return 1000 / np.sqrt(inverse_square)


@dataclass(frozen=True)
class CubeGrid:
    """The cube's pixels and bands, and the aperture's cells.

    At the reference wavelength cube pixel (i, j) is at `origin` + `pixel_px` (i, j) on the flat
    plane. Band b is centred on a shift of `first_shift_px` + `pixel_px` `step` b.
    """

    origin: tuple[float, float]
    pixel_px: Annotated[float, Field(gt=0.1, le=32)]
    shape: tuple[AxisLength, AxisLength]
    bands: AxisLength
    step: AxisLength
    cell: PositiveInt
    first_shift_px: float

    def __post_init__(self) -> None:
        if any(length % self.cell for length in (*self.shape, self.step)):
            raise ValueError("shape and step must be multiples of cell")

    @property
    def frame_shape(self) -> tuple[int, int]:
        """The shape of a rectified frame: (H, W + step * (bands - 1))."""
        return self.shape[0], self.shape[1] + self.step * (self.bands - 1)

    @property
    def samples_per_pixel(self) -> int:
        """The number of sensor samples averaged along each side of a cube pixel."""
        return max(1, round(self.pixel_px))

    def compute_band_shift_px(self, band: ArrayLike) -> NDArray[np.float64]:
        """Return the shift, in sensor pixels, of each (possibly fractional) band index."""
        return self.first_shift_px + self.pixel_px * self.step * np.asarray(band, float)

    def to_flat_axes(self, rows: NDArray, columns: NDArray) -> tuple[NDArray, NDArray]:
        """Return the flat coordinates of cube rows and columns."""
        return self.origin[0] + self.pixel_px * rows, self.origin[1] + self.pixel_px * columns

    def compute_sample_axes(self, shape: tuple[int, int]) -> tuple[NDArray, NDArray]:
        """Return the flat row and column coordinates of all samples of an image of `shape`."""
        count = self.samples_per_pixel
        return self.to_flat_axes(
            *((np.arange(length * count) + 0.5) / count - 0.5 for length in shape)
        )


@dataclass(frozen=True)
class Geometry:
    """Maps from the flat plane to the sensor and to the mirrors, and the dispersion curve.

    `flat_to_mirror` holds at the reference wavelength; any other wavelength is shifted to the right
    by `curve`. For a fixed mask, the "mirrors" are the sensor pixels of its image at the reference
    wavelength.
    """

    flat_to_sensor: Polynomial2D
    flat_to_mirror: Polynomial2D
    curve: DispersionCurve

    def __post_init__(self) -> None:
        if {len(self.flat_to_sensor.coefficients), len(self.flat_to_mirror.coefficients)} != {2}:
            raise ValueError("each map must have two components, row and column")

    def compute_shift_px(self, wavelength_nm: ArrayLike) -> NDArray[np.float64]:
        """Return the shift, in sensor pixels, of each wavelength from the reference line."""
        return self.curve.compute_shift_px(wavelength_nm)

    def to_sensor(self, mirrors: ArrayLike, wavelength_nm: float) -> NDArray[np.float64]:
        """Return the sensor coordinates (..., 2) of `mirrors` (..., 2) at `wavelength_nm`."""
        flat = self.flat_to_mirror.invert(mirrors)
        flat[..., 1] += self.compute_shift_px(wavelength_nm)
        return self.flat_to_sensor(flat)

    def compute_cube_mirrors(self, grid: CubeGrid) -> NDArray[np.float32]:
        """Return the mirror coordinates of every cube pixel, shaped (2, H, W)."""
        return self.flat_to_mirror.evaluate_lattice(*grid.to_flat_axes(*map(np.arange, grid.shape)))

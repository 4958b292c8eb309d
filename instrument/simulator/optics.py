"""The geometric mapping between mirrors and sensor pixels.

Positions in the image of the aperture are complex numbers, in sensor pixels from the sensor's
centre: the real part runs along the dispersion, towards red, and the imaginary part across it.
Positions on the sensor and on the aperture are (row, column), with whole numbers at the centres.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from instrument.simulator.light import BAND_NM, FloatArray

Points = NDArray[np.complex128]

UNDEVIATED_NM = 550.0

_SMILE_GROWTH = 0.2
"""The fraction by which smile grows from one end of the band range to the other."""


@dataclass(frozen=True)
class OpticalModel:
    """The true parameters of one bench. The defaults describe an ideal one."""

    sensor_shape: tuple[int, int]
    mirror_shape: tuple[int, int]
    dispersion_px: float
    """From one end of the band range to the other."""
    axis_deg: float = 0.0
    """The direction of red on the sensor: 0 is right and 90 is down."""
    nonlinearity_px: float = 0.0
    """How far the middle of the dispersion curve lies from a + b / nm^2 through its ends."""
    smile_px: float = 0.0
    """How far a straight slit bends at the edge of the sensor."""
    magnification: float = 1.0
    """Sensor pixels per mirror."""
    rotation_deg: float = 0.0
    """Of the aperture against the dispersion."""
    flipped: bool = False
    keystone: complex = 0j
    """The change of scale from the centre to the edge of the sensor, and its direction."""
    offset_px: complex = 0j
    inverted: bool = False
    """Whether a mirror that is commanded on sends its light away from the sensor."""
    blur_px: float = 0.5
    """Gaussian sigma at 550 nm."""
    blur_growth: float = 0.0
    """The fraction by which blur is wider 100 nm from there."""
    leakage: float = 0.0
    falloff: float = 0.0
    """The fraction of the light that is lost in the corners of the field."""

    @property
    def radius_px(self) -> float:
        """Half the shorter side of the sensor."""
        return min(self.sensor_shape) / 2

    def compute_shift_px(self, wavelength_nm: ArrayLike) -> FloatArray:
        """Return the on-axis displacement of `wavelength_nm`, relative to `UNDEVIATED_NM`."""
        return self._evaluate_dispersion(
            np.asarray(wavelength_nm, float)
        ) - self._evaluate_dispersion(np.array(UNDEVIATED_NM))

    def compute_sigma_px(self, wavelength_nm: ArrayLike) -> FloatArray:
        """Return the Gaussian blur's standard deviation at `wavelength_nm`."""
        distance = np.minimum(np.abs(np.asarray(wavelength_nm) - UNDEVIATED_NM) / 100, 2)
        return self.blur_px * (1 + self.blur_growth * distance**2)

    def compute_stretch(self, across_px: FloatArray) -> FloatArray:
        """Return the factor by which the spectrum is longer at `across_px` from the axis."""
        return 1 + _SMILE_GROWTH * self._compute_smile(across_px) / self.dispersion_px

    def compute_vignetting(self, image: Points) -> FloatArray:
        """Return the transmission, 1 on the axis, at positions in the aperture's image."""
        return np.exp(np.log1p(-self.falloff) * np.abs(image / self.radius_px) ** 2 / 2)

    def mirrors_to_image(self, mirrors: ArrayLike) -> Points:
        """Map `mirrors` (..., 2) to positions in the aperture's image."""
        centred = _to_centred_complex(mirrors, self.mirror_shape)
        flat = (centred.conj() if self.flipped else centred) * self._scale_rotation
        return flat / (1 + (flat * self.keystone).real / self.radius_px) + self.offset_px

    def image_to_mirrors(self, image: Points) -> FloatArray:
        """Invert `mirrors_to_image`."""
        tilted = image - self.offset_px
        centred = (
            tilted / (1 - (tilted * self.keystone).real / self.radius_px) / self._scale_rotation
        )
        return _to_rows_columns(centred.conj() if self.flipped else centred, self.mirror_shape)

    def image_to_sensor(
        self, image: Points, wavelength_nm: ArrayLike = UNDEVIATED_NM
    ) -> FloatArray:
        """Map positions in the aperture's image to sensor pixels (..., 2) at `wavelength_nm`."""
        dispersed = image + self._compute_deviation(image.imag, wavelength_nm)
        return _to_rows_columns(dispersed * self._axis_rotation, self.sensor_shape)

    def sensor_to_image(
        self, pixels: ArrayLike, wavelength_nm: ArrayLike = UNDEVIATED_NM
    ) -> Points:
        """Invert `image_to_sensor`."""
        dispersed = _to_centred_complex(pixels, self.sensor_shape) / self._axis_rotation
        return dispersed - self._compute_deviation(dispersed.imag, wavelength_nm)

    def to_sensor(self, mirrors: ArrayLike, wavelength_nm: ArrayLike = UNDEVIATED_NM) -> FloatArray:
        """Map `mirrors` (..., 2) to sensor pixels (..., 2) at `wavelength_nm`."""
        return self.image_to_sensor(self.mirrors_to_image(mirrors), wavelength_nm)

    def to_mirrors(self, pixels: ArrayLike, wavelength_nm: ArrayLike = UNDEVIATED_NM) -> FloatArray:
        """Invert `to_sensor`."""
        return self.image_to_mirrors(self.sensor_to_image(pixels, wavelength_nm))

    @property
    def _axis_rotation(self) -> complex:
        return np.exp(1j * np.radians(self.axis_deg))

    @property
    def _scale_rotation(self) -> complex:
        return self.magnification * np.exp(1j * np.radians(self.rotation_deg))

    def _compute_smile(self, across_px: FloatArray) -> FloatArray:
        return self.smile_px * (across_px / self.radius_px) ** 2

    def _compute_deviation(self, across_px: FloatArray, wavelength_nm: ArrayLike) -> FloatArray:
        return self.compute_shift_px(wavelength_nm) * self.compute_stretch(
            across_px
        ) + self._compute_smile(across_px)

    def _evaluate_dispersion(self, wavelength_nm: FloatArray) -> FloatArray:
        """Evaluate Cauchy's 1 / nm^2 term, plus the nm^2 term of a glass's infrared absorption."""

        def normalise_power(nm: FloatArray | float, power: int) -> FloatArray:
            blue, red = np.power(BAND_NM, float(power))
            return (np.power(nm, float(power)) - blue) / (red - blue)

        middle_nm = sum(BAND_NM) / 2
        cauchy = normalise_power(wavelength_nm, -2)
        nonlinearity = (normalise_power(wavelength_nm, 2) - cauchy) / (
            normalise_power(middle_nm, 2) - normalise_power(middle_nm, -2)
        )
        return self.dispersion_px * cauchy + self.nonlinearity_px * nonlinearity


def _to_centred_complex(points: ArrayLike, shape: tuple[int, int]) -> Points:
    centred = np.asarray(points) - (np.array(shape) - 1) / 2
    return centred[..., 1] + 1j * centred[..., 0]


def _to_rows_columns(points: Points, shape: tuple[int, int]) -> FloatArray:
    return np.stack([points.imag + (shape[0] - 1) / 2, points.real + (shape[1] - 1) / 2], axis=-1)

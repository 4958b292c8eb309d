"""The scenes of the simulated bench."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from instrument.errors import InstrumentError
from instrument.simulator.interpolation import build_interpolation_matrix
from instrument.simulator.light import WAVELENGTHS_NM, FloatArray, compute_gaussian, compute_sigmoid
from instrument.simulator.optics import Points

SCENE_NAMES = ("chart", "moving", "white", "grey", "cap", "laser:450", "laser:532", "laser:635")

_OVERFILL = 1.06
_ORBIT_RADIUS = 0.15  # in units of half the sensor's shorter side
_IMAGE_SIDE_PX = 288
_CHART_PITCH_PX, _CHART_PATCH_PX = 44, 38
_SPECTRAL_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class Scene:
    """A sum of images (rows, columns, n), each with one of the spectra (n, wavelengths).

    The spectra are reflectances, unless the scene is `luminous`.
    """

    name: str
    images: NDArray[np.float32]
    spectra: FloatArray
    luminous: bool = False
    offset: complex = 0j
    """A fixed translation, in units of half the sensor's shorter side."""
    orbit_period_s: float | None = None
    """The period of a moving scene's circular translation."""

    @property
    def speed(self) -> float:
        """The speed of the translation, in half the sensor's shorter side per second."""
        return 2 * np.pi * _ORBIT_RADIUS / self.orbit_period_s if self.orbit_period_s else 0.0

    def compute_displacement(self, time_s: float) -> complex:
        """Return the translation at `time_s`, in units of half the sensor's shorter side."""
        if not self.orbit_period_s:
            return 0j
        return complex(_ORBIT_RADIUS * np.exp(2j * np.pi * time_s / self.orbit_period_s))

    def sample_images(self, points: Points) -> NDArray[np.float32]:
        """Return the images (..., n) at `points`, in units of half the sensor's shorter side."""
        *shape, count = self.images.shape
        if shape == [1, 1]:
            return np.broadcast_to(self.images[0, 0], (*points.shape, count))
        scaled = (points - self.offset) * (min(shape) / 2 / _OVERFILL)
        last = np.array(shape) - 1
        coordinates = (np.stack([scaled.imag, scaled.real], axis=-1) + last / 2).clip(0, last)
        values = build_interpolation_matrix(coordinates, tuple(shape)) @ self.images.reshape(
            -1, count
        )
        return values.reshape(*points.shape, count)


def load_scene(name: str) -> Scene:
    """Return one of `SCENE_NAMES`, any laser such as `laser:594`, or a cube file.

    Raises `InstrumentError` if `name` is none of these.
    """
    factories = {
        "chart": create_chart,
        "moving": create_moving_discs,
        "white": create_white_tile,
        "grey": create_grey_tile,
        "cap": cap,
    }
    if name in factories:
        return factories[name]()
    if name.startswith("laser:"):
        try:
            return laser(float(name.removeprefix("laser:")))
        except ValueError:
            raise InstrumentError(f"{name!r} names no wavelength. Write it as laser:532.") from None
    if not Path(name).exists():
        raise InstrumentError(
            f"The simulated scene {name!r} is neither a cube file nor one of "
            f"{', '.join(SCENE_NAMES)}."
        )
    from instrument.formats.cubes.contents import read_cube_contents

    cube = read_cube_contents(Path(name))
    return create_cube_scene(name, cube.values, cube.wavelengths_nm)


def create_tile(reflectance: float | FloatArray, name: str = "tile") -> Scene:
    """Create a uniform tile, with one reflectance or one for each of `WAVELENGTHS_NM`."""
    spectrum = np.broadcast_to(reflectance, (1, len(WAVELENGTHS_NM)))
    return Scene(name, np.ones((1, 1, 1), np.float32), spectrum)


@cache
def create_white_tile() -> Scene:
    """Create a tile of reflectance 1."""
    return create_tile(1.0, "white")


@cache
def create_grey_tile() -> Scene:
    """Create a tile of reflectance 0.12."""
    return create_tile(0.12, "grey")


@cache
def cap() -> Scene:
    """Return the scene of a capped lens, with no light."""
    return create_tile(0.0, "cap")


def laser(wavelength_nm: float, power: float = 1.0) -> Scene:
    """Return a spectral line that fills the field, as bright at `power` 1 as the white tile.

    Raises `InstrumentError` if `wavelength_nm` is outside `WAVELENGTHS_NM`.
    """
    if not WAVELENGTHS_NM[0] <= wavelength_nm <= WAVELENGTHS_NM[-1]:
        raise InstrumentError(
            f"The simulated bench has no {wavelength_nm:g} nm laser. Choose a wavelength from "
            f"{WAVELENGTHS_NM[0]:g} to {WAVELENGTHS_NM[-1]:g} nm."
        )
    line = np.maximum(1 - np.abs(WAVELENGTHS_NM - wavelength_nm), 0)
    return replace(create_tile(power * line, f"laser:{wavelength_nm:g}"), luminous=True)


@cache
def create_chart() -> Scene:
    """Create a chart of twenty colours above five greys, on a dark background."""
    shapes = [compute_gaussian(nm, 28) for nm in (455, 485, 515, 545, 575)]
    shapes += [compute_sigmoid(nm, 18) for nm in (500, 535, 565, 590, 615)]
    shapes += [compute_sigmoid(nm, -22) for nm in (490, 530, 580)]
    shapes += [1 - compute_gaussian(nm, 42) for nm in (525, 570)]
    colours = [0.05 + 0.7 * shape for shape in shapes]
    colours += [0.2 + 0.35 * shapes[index] for index in (0, 3, 6, 8, 13)]
    greys = [np.full(len(WAVELENGTHS_NM), level) for level in (0.9, 0.6, 0.36, 0.2, 0.08, 0.12)]
    weights, spectra = _factor_spectra(np.array(colours + greys))
    return Scene("chart", weights[get_chart_labels()], spectra)


def get_chart_labels() -> NDArray[np.intp]:
    """Return the chart's image as patch indices from 0 to 24, with -1 for the background."""
    start = (_IMAGE_SIDE_PX - 4 * _CHART_PITCH_PX - _CHART_PATCH_PX) // 2
    index, within = np.divmod(np.arange(_IMAGE_SIDE_PX) - start, _CHART_PITCH_PX)
    inside = (index >= 0) & (index < 5) & (within < _CHART_PATCH_PX)
    return np.where(inside[:, None] & inside, 5 * index[:, None] + index, -1)


@cache
def create_moving_discs() -> Scene:
    """Create three coloured discs that circle over a dark, uniform background."""
    axis = np.linspace(-1, 1, _IMAGE_SIDE_PX)
    coordinates = axis + 1j * axis[:, None]
    discs = [
        np.abs(coordinates - 0.36 * np.exp(2j * np.pi * index / 3)) < 0.26 for index in range(3)
    ]
    images = np.stack([np.ones(coordinates.shape), *discs], axis=-1).astype(np.float32)
    background = np.full(len(WAVELENGTHS_NM), 0.1)
    spectra = np.array(
        [
            background,
            0.7 * compute_sigmoid(595, 18),
            0.7 * compute_gaussian(535, 28),
            0.8 * compute_gaussian(465, 28),
        ]
    )
    return Scene("moving", images, spectra, orbit_period_s=6.0)


def freeze_scene(scene: Scene, time_s: float) -> Scene:
    """Return the still scene that `scene` is at `time_s`."""
    offset = scene.offset + scene.compute_displacement(time_s)
    return replace(scene, offset=offset, orbit_period_s=None)


def create_cube_scene(name: str, cube: NDArray[np.floating], wavelengths_nm: FloatArray) -> Scene:
    """Create a scene of `cube` (rows, columns, bands) as reflectance, scaled down if over 1."""
    values = np.nan_to_num(cube, posinf=0).clip(0).reshape(-1, cube.shape[-1])
    weights, bands = _factor_spectra(values / max(values.max(), 1))
    spectra = np.array([np.interp(WAVELENGTHS_NM, wavelengths_nm, band) for band in bands])
    return Scene(name, weights.reshape(*cube.shape[:2], -1), spectra)


def _factor_spectra(spectra: NDArray[np.floating]) -> tuple[NDArray[np.float32], FloatArray]:
    """Factor `spectra` into weights and the fewest basis spectra: each costs one FFT per frame."""
    _, singular, basis = np.linalg.svd(
        spectra if len(spectra) < spectra.shape[1] else np.linalg.qr(spectra, mode="r"),
        full_matrices=False,
    )
    residual_rms = np.sqrt(np.cumsum(singular[::-1] ** 2)[::-1] / spectra.size)
    retained = basis[: max(1, np.count_nonzero(residual_rms > _SPECTRAL_TOLERANCE))]
    return (spectra @ retained.T).astype(np.float32), retained.astype(float)

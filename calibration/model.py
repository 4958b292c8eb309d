"""The calibration of a bench: it converts raw frames and patterns to the ideal CASSI model."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeFloat

from calibration import encoding
from calibration.cells import CellMap
from calibration.dark import DarkModel
from calibration.devices import ApertureRecord, CameraRecord, describe_differences
from calibration.errors import CalibrationError
from calibration.geometry import CubeGrid, Geometry
from calibration.mask import MaskModel, MaskRenderer
from calibration.polynomial import Polynomial2D
from calibration.report import StepReport
from calibration.resampling import CubicInterpolator, compute_block_mean
from calibration.store import read_file
from calibration.validation import validate_calibration


@dataclass(frozen=True, eq=False)
class Calibration:
    """Everything measured by `instrument calibrate`. Look-up tables are built on first use."""

    created_utc: str
    camera: CameraRecord
    aperture: ApertureRecord
    dark: DarkModel
    settle_s: NonNegativeFloat
    geometry: Geometry
    grid: CubeGrid
    mask: MaskModel
    steps: tuple[StepReport, ...] = ()

    unit: ClassVar[str] = "counts/ms"

    def __post_init__(self) -> None:
        dark, pixel_count = self.dark, self.camera.shape[0] * self.camera.shape[1]
        maps = (dark.offset, dark.offset_per_gain, dark.current_per_s)
        if any(level.shape not in ((1, 1), self.camera.shape) for level in maps):
            raise ValueError("a dark map does not have the sensor's shape")
        if dark.defects.dtype.kind != "i" or np.any(
            (dark.defects < 0) | (dark.defects >= pixel_count)
        ):
            raise ValueError("a defective pixel is not on the sensor")
        if np.prod(self.frame_shape) * self.grid.samples_per_pixel**2 > 4 * pixel_count:
            raise ValueError("the grid is larger than the sensor")
        if self.aperture.programmable != (self.mask.image is None):
            raise ValueError("a fixed mask, and no other aperture, has a measured image")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a calibration file. Raises `CalibrationError` if it is unreadable or invalid."""
        return cls.from_bytes(read_file(Path(path)), f"The calibration {path}")

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "The calibration") -> Self:
        """Parse a calibration file. Raises `CalibrationError`, naming `source`, if invalid."""
        calibration, checksum = encoding.decode_record("calibration", cls, data, source)
        try:
            validate_calibration(calibration)
        except ValueError as error:
            raise CalibrationError(
                f"{source} is invalid: {error}. Restore it from a copy, or run `instrument "
                "calibrate`."
            ) from error
        vars(calibration).update(_file_bytes=data, id=checksum)
        return calibration

    def to_bytes(self) -> bytes:
        """Serialize the calibration. One that was loaded gives the bytes that were read."""
        return self._file_bytes

    @cached_property
    def id(self) -> str:
        """The checksum of the contents, by which cubes name their calibration."""
        return self.from_bytes(self._file_bytes).id

    @cached_property
    def wavelengths_nm(self) -> NDArray[np.float64]:
        """Band centres: even in pixels, so uneven in nm."""
        return self._compute_wavelengths(np.arange(self.grid.bands))

    @cached_property
    def band_edges_nm(self) -> NDArray[np.float64]:
        """Band boundaries, shape (bands + 1,)."""
        return self._compute_wavelengths(np.arange(self.grid.bands + 1) - 0.5)

    @property
    def fwhm_nm(self) -> NDArray[np.float64]:
        """Band widths, shape (bands,).

        A monochromatic line divides linearly between the two nearest bands, so the FWHM of a
        band's response equals the distance between its edges.
        """
        return np.diff(self.band_edges_nm)

    @property
    def measured_utc(self) -> str:
        """The time of the oldest step. Redoing one step renews `created_utc`, but not this."""
        return min([self.created_utc, *filter(None, (step.measured_utc for step in self.steps))])

    @property
    def extrapolated(self) -> NDArray[np.bool_]:
        """Whether each band lies entirely outside the range of the calibration lines."""
        edges, lines = self.band_edges_nm, self.geometry.curve.lines_nm
        return (edges[1:] < min(lines)) | (edges[:-1] > max(lines))

    @property
    def caveats(self) -> tuple[str, ...]:
        """The limitations of this calibration, as sentences for a cube's provenance."""
        lines, notes = self.geometry.curve.lines_nm, []
        if not self.geometry.curve.verified:
            notes.append("Wavelengths are unverified: no calibration line tested the curve.")
        if self.extrapolated.any():
            notes.append(f"Wavelengths outside {min(lines):g}-{max(lines):g} nm are extrapolated.")
        if warned_steps := [step.name for step in self.steps if step.verdict == "warn"]:
            notes.append(f"The calibration's report has warnings under: {', '.join(warned_steps)}.")
        return tuple(notes)

    @property
    def step(self) -> int:
        """The dispersion, in cube pixels per band."""
        return self.grid.step

    @property
    def cube_shape(self) -> tuple[int, int, int]:
        """The shape of a cube: (H, W, bands)."""
        return (*self.grid.shape, self.grid.bands)

    @property
    def frame_shape(self) -> tuple[int, int]:
        """The shape of a rectified frame: (H, W + step * (bands - 1))."""
        return self.grid.frame_shape

    @property
    def cell_shape(self) -> tuple[int, int]:
        """The shape on which masks are designed."""
        return self.grid.shape[0] // self.grid.cell, self.grid.shape[1] // self.grid.cell

    @property
    def cell_step(self) -> int:
        """The dispersion, in cells per band."""
        return self.grid.step // self.grid.cell

    @property
    def blur_pixels(self) -> float:
        """The blur's standard deviation in cube pixels, averaged over the field and the bands."""
        variance = self._evaluate_over_field(self.mask.blur_variance).mean()
        variance += self.mask.compute_extra_variance(self.wavelengths_nm)
        return float(np.sqrt(max(variance, 0)) / self.grid.pixel_px)

    @cached_property
    def sensor_region(self) -> tuple[slice, slice]:
        """The bounding box on the sensor of every band of the field."""
        rows, columns = self.grid.to_flat_axes(
            *(np.linspace(0, n - 1, 9) for n in self.frame_shape)
        )
        positions = self.geometry.flat_to_sensor.evaluate_lattice(
            rows, columns + self.grid.first_shift_px
        )
        row_span, column_span = (
            slice(max(0, round(x.min())), round(x.max()) + 1) for x in positions
        )
        return row_span, column_span

    def require_devices(self, camera: object, aperture: object) -> None:
        """Raise `CalibrationError` unless the devices' info matches what was calibrated."""
        differences = describe_differences("camera", self.camera, camera)
        differences += describe_differences("aperture", self.aperture, aperture)
        if differences:
            raise CalibrationError(
                f"Calibration {self.id} is for other devices or settings: "
                f"{'; '.join(differences)}. "
                "Restore them in the rig file, or run `instrument calibrate`."
            )

    def rectify(self, raw: NDArray, exposure_us: float, gain_db: float) -> NDArray[np.float32]:
        """Resample a raw frame onto the cube's grid, in counts/ms at 0 dB.

        `raw` has the camera's shape, and the result has `frame_shape`. Saturated and defective
        pixels become NaN. Raises `CalibrationError` for a frame of another shape.
        """
        _require_shape("frame", raw, self.camera.shape)
        count_rate = self.dark.compute_count_rate(raw, exposure_us, gain_db)
        count_rate[raw >= self.camera.saturation] = np.nan
        return compute_block_mean(self._interpolator(count_rate), self.grid.samples_per_pixel)

    def to_cells(self, image: NDArray) -> NDArray[np.float32]:
        """Average a frame or a mask on the cube's grid over cells, for a mask designer."""
        return compute_block_mean(image, self.grid.cell)

    def pattern_for(self, mask: NDArray) -> NDArray[np.bool_]:
        """Return the mirror pattern for a 0/1 `mask` of `cell_shape`, or of shape (H, W).

        Raises `CalibrationError` for another shape, or if the aperture is a fixed mask.
        """
        if not self.aperture.programmable:
            raise CalibrationError("A fixed mask cannot display patterns. Acquire single shots.")
        return self._cell_map.expand_to_mirrors(np.asarray(mask)) != self.mask.inverted

    def predict_mask(
        self, pattern: NDArray[np.bool_] | None, line_nm: float | None = None
    ) -> NDArray[np.float32]:
        """Return the transmission (H, W), in 0..1, of `pattern`. A fixed mask ignores `pattern`.

        The blur is the mean over the bands, or that at `line_nm`. The line spread along the row
        depends on the spectrum, so the reconstruction estimates it. Raises `CalibrationError` if
        `pattern` does not have the aperture's shape.
        """
        if self.mask.image is not None:
            mask = self._fixed_mask
        else:
            pattern = np.asarray(pattern, bool)
            _require_shape("pattern", pattern, self.aperture.shape)
            mask = (self._band_renderer if line_nm is None else self._create_renderer(line_nm))(
                pattern
            )
        return np.clip(mask, 0, 1)

    def _compute_wavelengths(self, band: NDArray) -> NDArray[np.float64]:
        return self.geometry.curve.compute_wavelength_nm(self.grid.compute_band_shift_px(band))

    def _evaluate_over_field(self, polynomial: Polynomial2D) -> NDArray[np.float32]:
        axes = self.grid.to_flat_axes(*map(np.arange, self.grid.shape))
        return polynomial.compose(self.geometry.flat_to_mirror, *axes).evaluate_lattice(*axes)[0]

    def _create_renderer(self, wavelengths_nm: NDArray | float) -> MaskRenderer:
        grid, model = self.grid, self.mask
        blur, falloff = (
            self._evaluate_over_field(model.blur_variance),
            self._evaluate_over_field(model.falloff),
        )
        blur += model.compute_extra_variance(wavelengths_nm)
        blur += grid.pixel_px**2 * (1 - 1 / grid.samples_per_pixel**2) / 12
        mirrors = self.geometry.compute_cube_mirrors(grid)
        return MaskRenderer(model, self.aperture.shape, mirrors, blur, falloff, grid.pixel_px)

    @cached_property
    def _band_renderer(self) -> MaskRenderer:
        return self._create_renderer(self.wavelengths_nm)

    @cached_property
    def _fixed_mask(self) -> NDArray[np.float32]:
        image = np.asarray(self.mask.image, np.float32)
        positions = self.geometry.flat_to_mirror.evaluate_lattice(
            *self.grid.compute_sample_axes(self.grid.shape)
        )
        return compute_block_mean(
            CubicInterpolator(positions, image.shape)(image), self.grid.samples_per_pixel
        )

    @cached_property
    def _interpolator(self) -> CubicInterpolator:
        rows, columns = self.grid.compute_sample_axes(self.frame_shape)
        positions = self.geometry.flat_to_sensor.evaluate_lattice(
            rows, columns + self.grid.first_shift_px
        )
        return CubicInterpolator(positions, self.camera.shape)

    @cached_property
    def _cell_map(self) -> CellMap:
        return CellMap(self.geometry, self.grid, self.aperture.shape)

    @cached_property
    def _file_bytes(self) -> bytes:
        return encoding.encode_record("calibration", self)


def _require_shape(name: str, array: NDArray, shape: tuple[int, int]) -> None:
    if array.shape != shape:
        raise CalibrationError(
            f"A {name} of shape {array.shape} does not fit a calibration made for {shape}. "
            "Use the calibration of the bench that acquired it, or run `instrument calibrate`."
        )

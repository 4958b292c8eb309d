"""Step 7: the joint choice of cube pixel size, cell size, step and field."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.fits.area import find_largest_rectangle
from calibration.fits.blur import PIXEL_VARIANCE
from calibration.fits.images import create_thumbnail
from calibration.geometry import CubeGrid
from calibration.polynomial import Polynomial2D, make_lattice
from calibration.report import PlotSeries, StepPlot
from calibration.state import CalibrationState, require_result
from calibration.steps.base import CalibrationStep, CapturedFrame, FitResult, StepFailedError

_CELL_SIDE = 2
"""Cube pixels along a cell's side: the fewest that sample it without loss."""
_CELL_SIGMAS = 2.355
"""A cell narrower than the blur's full width at half maximum keeps too little contrast."""
_FIELD_MULTIPLE = 16


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    options, geometry = state.procedure, require_result(state.geometry)
    blue, red = geometry.compute_shift_px(options.range_nm).tolist()
    min_cell_px = _compute_min_cell_px(state)
    band_count = min(options.bands, int((red - blue) / min_cell_px) + 1)
    if band_count < 2:
        raise StepFailedError(
            f"The range spans {red - blue:.1f} px, less than one cell of {min_cell_px:.1f} px. "
            "Focus the relay, widen the range, or use a stronger prism."
        )
    band_px = (red - blue) / (band_count - 1)
    step = _CELL_SIDE * max(1, int(band_px / min_cell_px))
    pixel_px = band_px / step
    origin, shape = _find_largest_field(state, pixel_px, (blue, red))
    grid = CubeGrid(origin, pixel_px, shape, band_count, step, _CELL_SIDE, blue)

    centres = geometry.curve.compute_wavelength_nm(
        grid.compute_band_shift_px(np.arange(band_count))
    )
    widths = np.diff(
        geometry.curve.compute_wavelength_nm(
            grid.compute_band_shift_px(np.arange(band_count + 1) - 0.5)
        )
    )
    message = (
        f"{shape[0]} x {shape[1]} pixels of {pixel_px:.2f} sensor px, {_CELL_SIDE} to a cell's "
        "side; "
        f"{band_count} bands at step {step}, {widths[0]:.1f} to {widths[-1]:.1f} nm wide."
    )
    if band_count < options.bands:
        message += (
            f" Cells of {min_cell_px:.1f} px, the smallest that keep their contrast, resolve no "
            "more."
        )
    lines = geometry.curve.lines_nm
    is_extrapolated = (centres + widths / 2 < lines[0]) | (centres - widths / 2 > lines[-1])
    series = [PlotSeries("bands", centres[~is_extrapolated], widths[~is_extrapolated])]
    if is_extrapolated.any():
        series.append(PlotSeries("extrapolated", centres[is_extrapolated], widths[is_extrapolated]))
    plot = StepPlot("Band centre (nm)", "Band width (nm)", tuple(series))
    return FitResult("pass", band_count, message, _draw_field(state, grid), plot, {"grid": grid})


def _compute_min_cell_px(state: CalibrationState) -> float:
    model, to_mirror = state.mask_model, require_result(state.geometry).flat_to_mirror
    variance = model.blur_variance(to_mirror(to_mirror.centre))[0] - PIXEL_VARIANCE
    variance += model.compute_extra_variance(np.linspace(*state.procedure.range_nm))
    return max(_CELL_SIDE, _CELL_SIGMAS * math.sqrt(max(variance, 0)), state.feature_px)


def _find_largest_field(
    state: CalibrationState, pixel_px: float, end_shifts_px: tuple[float, float]
) -> tuple[tuple[float, float], tuple[int, int]]:
    """Return the flat position of the first pixel, and the rows and columns."""
    geometry, lit = require_result(state.geometry), require_result(state.lit)
    outline = geometry.flat_to_sensor.invert(make_lattice(*lit.bounding_box, 3))
    stride = math.ceil(np.ptp(outline, axis=0).max() / pixel_px / 700)
    rows, columns = (np.arange(axis.min(), axis.max(), pixel_px * stride) for axis in outline.T)

    def is_inside(points: NDArray, shape: tuple[int, int], margin: float) -> NDArray[np.bool_]:
        last = np.subtract(shape, 1 + margin)[:, None, None]
        return np.all((points >= margin) & (points <= last), axis=0)

    allowed = lit.contains_points(
        np.moveaxis(geometry.flat_to_sensor.evaluate_lattice(rows, columns), 0, -1)
    )
    if state.aperture.programmable:
        mirrors = geometry.flat_to_mirror.evaluate_lattice(rows, columns)
        allowed &= is_inside(mirrors, state.aperture.shape, 0)
    for shift in end_shifts_px:
        pixels = geometry.flat_to_sensor.evaluate_lattice(rows, columns + shift)
        allowed &= is_inside(pixels, state.camera.shape, 1 + pixel_px / 2)
    top, left, *counts = find_largest_rectangle(allowed)
    available = (np.array(counts) - 1) * stride + 1
    shape = (
        np.minimum(available, state.procedure.field or available)
        // _FIELD_MULTIPLE
        * _FIELD_MULTIPLE
    )
    if shape.min() < _FIELD_MULTIPLE:
        raise StepFailedError(
            "No field has all of its bands on the sensor. Widen the camera's region, centre the "
            "spectrum on it, or narrow the range."
        )
    origin = (rows[top], columns[left]) + pixel_px * (available - shape) / 2
    return tuple(origin.tolist()), tuple(shape.tolist())


def _draw_field(state: CalibrationState, grid: CubeGrid) -> NDArray[np.uint8]:
    """Draw the lit area, the frame and (brightest) the field, in sensor coordinates."""
    shape = state.camera.shape
    axes = (np.arange(0, length, math.ceil(max(shape) / 128)) for length in shape)
    pixels = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    geometry = require_result(state.geometry)
    sparse = make_lattice((0, 0), shape, 9)
    to_flat = Polynomial2D.fit(sparse, geometry.flat_to_sensor.invert(sparse), degree=3)
    row, column = np.moveaxis((to_flat(pixels) - grid.origin) / grid.pixel_px, -1, 0)
    starts = grid.compute_band_shift_px(np.arange(grid.bands))[:, None, None] / grid.pixel_px
    fraction = np.mean((column >= starts) & (column < starts + grid.shape[1]), axis=0)
    fraction *= (row >= 0) & (row < grid.shape[0])
    return create_thumbnail(
        require_result(state.lit).contains_points(pixels) + 2 * fraction + (fraction > 0),
        white_level=4,
    )


STEP = CalibrationStep(
    name="field",
    title="Field and cell size",
    prompt="This step takes no frames. It fits the cube's grid to the measured geometry.",
    quantity="Band count",
    unit="",
    request_frames=lambda state: [],
    fit=_fit_frames,
    dependencies=("dispersion",),
    select_options=lambda options: (options.bands, options.field),
)

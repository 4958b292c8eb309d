"""Step 6: light outside the band range, and dead pixels from the same uniform illumination."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.fits.images import compute_bright_level, create_thumbnail
from calibration.fits.spectrum import estimate_shift_spectrum
from calibration.options import Illumination
from calibration.report import PlotSeries, StepPlot
from calibration.resampling import CubicInterpolator
from calibration.state import CalibrationState, require_result
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    FitResult,
    FrameRequest,
    StepFailedError,
    compute_signal,
    grade_value,
    require_usable_signal,
)
from calibration.steps.patterns import (
    create_random_pattern,
    create_uniform_pattern,
    predict_pattern_image,
)

_ROWS, _COLUMNS = 160, 192
_LIMITS_PERCENT = (2.0, 4.0)
_SEARCH_FRACTION = 0.8
"""The search margin at each end, as a fraction of the range: 380 to 1100 nm for 450 to 650."""
_GUARD_PX = 2.0
"""Light within this distance of an end band's centre is attributed to that band."""


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    lamp = Illumination("lamp")
    return [
        FrameRequest(lamp, create_uniform_pattern(state, True)),
        FrameRequest(lamp, create_random_pattern(state), frame_count=4),
    ]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    require_usable_signal(state, frames[0])
    coded, geometry = compute_signal(state, frames[1]), require_result(state.geometry)
    range_nm = state.procedure.range_nm
    blue, red = geometry.compute_shift_px(range_nm)
    margin = _SEARCH_FRACTION * (red - blue) + _GUARD_PX
    shifts = np.arange(blue - margin, red + margin)
    centre = geometry.flat_to_mirror.centre
    rows = centre[0] + np.arange(_ROWS) - _ROWS / 2
    columns = centre[1] + (blue + red) / 2 + np.arange(_COLUMNS) - _COLUMNS / 2
    positions = geometry.flat_to_sensor.evaluate_lattice(rows, columns)
    on_sensor = np.all(
        (positions >= 1) & (positions <= np.subtract(coded.shape, 2)[:, None, None]), axis=0
    )
    region_frame = np.where(
        on_sensor, CubicInterpolator(positions, coded.shape)(coded), np.float32("nan")
    )
    sources = columns[0] - shifts[-1] + np.arange(_COLUMNS + len(shifts) - 1)
    mask = _predict_mask(state, frames[1].request.pattern, rows, sources)
    weights, explained_fraction = estimate_shift_spectrum(region_frame, mask)
    if explained_fraction < 0.3 or weights.sum() <= 0:
        raise StepFailedError(
            "The pattern is not detected under the lamp: the bench moved, the aperture does "
            "not switch, or the view is not the plain white tile. Correct that, or redo the map."
        )

    weights /= weights.sum()
    guard = max(_GUARD_PX, (red - blue) / (state.procedure.bands - 1))
    below, above = (
        max(0.0, float(weights[side].sum()))
        for side in (shifts < blue - guard, shifts > red + guard)
    )
    verdict = grade_value(100 * (below + above), *_LIMITS_PERCENT)
    dead = _find_dead_pixels(compute_signal(state, frames[0]))
    message = (
        f"{below:.1%} of the light lies below {range_nm[0]:g} nm and {above:.1%} above "
        f"{range_nm[1]:g} nm. {len(dead)} dead pixels."
    )
    if verdict != "pass":
        message += (
            " No reconstruction can explain light outside the bands: a filter is missing or too "
            "wide. Fit a band-pass filter for the range, or widen the range."
        )
    outside = np.clip(shifts, blue, red) != shifts
    percent = 100 * np.convolve(weights, [0.25, 0.5, 0.25], mode="same")
    series = (
        PlotSeries("in the range", (shifts - blue)[~outside], percent[~outside], "line"),
        PlotSeries("outside", (shifts - blue)[outside], percent[outside]),
    )
    plot = StepPlot(
        f"Shift from {range_nm[0]:g} nm (px)", "Fraction of the light (% per px)", series
    )
    thumbnail = create_thumbnail(coded, crop=True)
    return FitResult(
        verdict, 100 * (below + above), message, thumbnail, plot, {"dead": dead}, _LIMITS_PERCENT
    )


def _predict_mask(
    state: CalibrationState, pattern: NDArray | None, rows: NDArray, columns: NDArray
) -> NDArray:
    """Return the mask on a lattice of the flat plane, with NaN where it was not measured."""
    geometry = require_result(state.geometry)
    pixels = geometry.flat_to_sensor.evaluate_lattice(rows, columns)
    lit = require_result(state.lit).contains_points(np.moveaxis(pixels, 0, -1))
    mask = predict_pattern_image(
        state, pattern, geometry.flat_to_mirror.evaluate_lattice(rows, columns)
    )
    return np.where(lit, mask, np.float32("nan"))


def _find_dead_pixels(flat: NDArray) -> NDArray[np.int32]:
    """Find pixels that are far dimmer than a neighbour along each axis."""
    padded = np.pad(flat, 1, mode="reflect")
    neighbours = np.minimum(
        np.maximum(padded[:-2, 1:-1], padded[2:, 1:-1]),
        np.maximum(padded[1:-1, :-2], padded[1:-1, 2:]),
    )
    dead = (flat < 0.25 * neighbours) & (neighbours > 0.2 * compute_bright_level(flat))
    return np.flatnonzero(dead).astype(np.int32)


STEP = CalibrationStep(
    name="stray",
    title="Light outside the bands",
    prompt="This step measures the lamp's spectrum through the bench, to test the filter.",
    quantity="Out-of-band light",
    unit="%",
    request_frames=_request_frames,
    fit=_fit_frames,
    dependencies=("dispersion",),
)

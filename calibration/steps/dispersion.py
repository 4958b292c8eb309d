"""Step 5: the shift of the pattern with wavelength, across the field."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.fits import curve as prism
from calibration.fits.blur import fit_blur
from calibration.fits.flattening import FlatPlaneFit, Track, fit_flat_plane
from calibration.fits.images import create_thumbnail, extract_windows
from calibration.fits.tracking import estimate_global_shift, track_patches
from calibration.geometry import DispersionCurve, Geometry
from calibration.options import Illumination
from calibration.polynomial import Polynomial2D, make_lattice
from calibration.report import PlotSeries, StepPlot, Verdict
from calibration.resampling import CubicInterpolator
from calibration.state import CalibrationState, require_result
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    Confirmation,
    FitResult,
    FrameRequest,
    StepFailedError,
    compute_signal,
    require_usable_signal,
)
from calibration.steps.patterns import (
    choose_tile_side,
    create_random_pattern,
    predict_pattern_image,
)

_MIN_PATCH_COUNT = 16
_MIN_DISPERSION_PX = 2.0
_MAX_RESIDUAL_PX = 0.4
_BLUR_TILE_SIDE = 64
_DIRECTIONS = ("right", "down", "left", "up")
_SWAPPED_MESSAGE = (
    "The direction of the dispersion was not confirmed, so the lines were probably swapped. Use "
    "each line when its own wavelength is requested."
)


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    options, pattern = state.procedure, create_random_pattern(state)
    lines = sorted(options.fitted_nm, key=lambda nm: nm != options.reference_nm)
    return [FrameRequest(Illumination("line", nm), pattern) for nm in lines]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    for frame in frames:
        require_usable_signal(state, frame)
    options, reference = state.procedure, compute_signal(state, frames[0])
    _require_unmoved(state, reference, frames[0])
    tracks = [_track_line(state, reference, frame) for frame in frames[1:]]
    nm = np.array([frame.request.illumination.wavelength_nm for frame in frames])
    displacements = np.array([(0, 0), *(np.median(shifts, axis=0) for _, shifts in tracks)])
    axis = _estimate_dispersion_axis(nm, displacements)
    low, high = require_result(state.lit).bounding_box
    margin_px = 1.5 * np.abs(displacements).max(axis=0)
    box = (
        np.maximum(low - margin_px, 0),
        np.minimum(high + margin_px, np.subtract(reference.shape, 1)),
    )
    flat = fit_flat_plane(tracks, axis, box)
    order = np.argsort(nm)
    nm, shifts = nm[order], np.array([0, *flat.shifts_px])[order]

    nonlinearity_px, thumbnail = (
        prism.compute_nonlinearity_px(nm, shifts),
        create_thumbnail(reference),
    )
    # A fourth line constrains the curve, so typical nonlinearity is a limit only for three.
    limits = (
        prism.compute_tolerance_px(nm, shifts, prism.TYPICAL_NONLINEARITY)
        if len(nm) == 3
        else None,
        prism.compute_tolerance_px(nm, shifts, prism.MAX_NONLINEARITY),
    )
    if error_message := _diagnose_fit(nm, shifts, flat):
        return FitResult(
            "fail",
            nonlinearity_px,
            error_message,
            thumbnail,
            _create_plot(nm, shifts),
            limits=limits,
        )
    curve = prism.fit_curve(nm, shifts, options.reference_nm)
    if np.any(np.diff(curve.compute_shift_px(np.linspace(*options.range_nm))) <= 0):
        raise StepFailedError(
            "`range_nm` extends so far beyond the lines that the fitted curve is not monotonic "
            "over it. Add lines near its ends, or narrow it."
        )
    pixels = make_lattice(low, high, 25)
    pixels = pixels[require_result(state.lit).contains_points(pixels)]
    mirrors = require_result(state.sensor_to_mirror)(pixels)
    to_mirror = Polynomial2D.fit(flat.flat_to_sensor.invert(pixels), mirrors, degree=5)
    geometry = Geometry(flat.flat_to_sensor, to_mirror, curve)

    angle = math.degrees(math.atan2(*axis))
    direction = _DIRECTIONS[round(angle / 90) % 4]
    verdict, caveat = _grade_curve(curve, nm, shifts)
    span_px = np.ptp(curve.compute_shift_px(options.range_nm))
    smile = f"; smile {_compute_smile_px(state, geometry):.2f} px" * state.aperture.programmable
    message = (
        f"Red lies {direction}, at {angle:z.2f} degrees clockwise from right. "
        "{:g} to {:g} nm".format(*options.range_nm)
        + f" spans {span_px:.1f} px{smile}.{caveat}"
    )
    question = (
        f"These lines would fit equally well if they were swapped. As measured, {nm[-1]:g} nm is "
        f"{shifts[-1] - shifts[0]:.0f} px further {direction} in the camera's image than {nm[0]:g} "
        f"nm. A prism deviates blue further towards its base. Is red {direction}?"
    )
    is_ambiguous = prism.is_prism_dispersion(nm, shifts[::-1])
    state_updates = {"geometry": geometry, "extra_blur": _fit_extra_blur(state, geometry, frames)}
    plot = _create_plot(nm, shifts, curve, options.range_nm)
    value = nonlinearity_px if curve.verified else None
    confirmation = Confirmation(question, _SWAPPED_MESSAGE) if is_ambiguous else None
    return FitResult(verdict, value, message, thumbnail, plot, state_updates, limits, confirmation)


def _require_unmoved(state: CalibrationState, reference: NDArray, frame: CapturedFrame) -> None:
    """Raise `StepFailedError` unless the reference line is where the map was measured."""
    side = choose_tile_side(state)
    corners = require_result(state.lit).select_tiles(side, 5)
    for corner in corners[len(corners) // 2 :][:1]:
        mirrors = require_result(state.sensor_to_mirror).evaluate_lattice(
            *corner[:, None] + np.arange(side)
        )
        predicted = predict_pattern_image(state, frame.request.pattern, mirrors)
        observed, zero = extract_windows(reference, corner[None], side)[0], np.zeros((1, 2), int)
        _, shifts = track_patches(predicted, observed, zero, side, zero[0])
        if len(shifts) and np.hypot(*shifts[0]) <= _MAX_RESIDUAL_PX:
            return
    raise StepFailedError(
        f"Under the {frame.request.illumination.name} the pattern is over {_MAX_RESIDUAL_PX:g} px "
        "from its mapped position: another line was used then or now, the bench moved, or the "
        "aperture does not switch. Check the source; if it is correct, redo the map."
    )


def _track_line(state: CalibrationState, reference: NDArray, frame: CapturedFrame) -> Track:
    shifted, side = compute_signal(state, frame), choose_tile_side(state)
    if (shift := estimate_global_shift(reference, shifted)) is not None:
        result = track_patches(
            reference, shifted, require_result(state.lit).select_tiles(side, 14), side, shift
        )
        if len(result[0]) >= _MIN_PATCH_COUNT:
            return result
    raise StepFailedError(
        f"The pattern is not detected under the {frame.request.illumination.name}: other light is "
        "mixed in, the aperture does not switch, or the image is out of focus or off the sensor. "
        "Illuminate the whole tile with that line alone."
    )


def _estimate_dispersion_axis(nm: NDArray, displacements: NDArray) -> NDArray:
    longest = displacements[np.hypot(*displacements.T).argmax()]
    if np.hypot(*longest) < _MIN_DISPERSION_PX:
        raise StepFailedError(
            f"All lines are within {_MIN_DISPERSION_PX:g} px of each other: one source was used "
            "each time, or the prism is missing. Use each line when its wavelength is requested."
        )
    axis = longest / np.hypot(*longest)
    return axis if (nm - nm.mean()) @ displacements @ axis > 0 else -axis


def _diagnose_fit(nm: NDArray, shifts: NDArray, flat: FlatPlaneFit) -> str | None:
    if flat.rms_px > _MAX_RESIDUAL_PX:
        return (
            f"The lines do not shift the pattern along one axis (RMS residual {flat.rms_px:.1f} "
            f"px, limit {_MAX_RESIDUAL_PX:g}): the bench moved, or other light is mixed in. "
            "Correct that, and redo the map."
        )
    if not prism.is_prism_dispersion(nm, shifts):
        return f"{prism.diagnose_lines(nm, shifts)} Check each source and the order of use."
    return None


def _grade_curve(curve: DispersionCurve, nm: NDArray, shifts: NDArray) -> tuple[Verdict, str]:
    if not curve.verified:
        return "warn", " Wavelengths are unverified: add a line well between the outer two."
    if len(nm) == 3 and not prism.is_prism_dispersion(nm, shifts, prism.TYPICAL_NONLINEARITY):
        return "warn", (
            " The curve is more nonlinear than that of most prisms, so a wavelength may be "
            "several nm out. A fourth line would resolve this."
        )
    return "pass", ""


def _compute_smile_px(state: CalibrationState, geometry: Geometry) -> float:
    """Return the sag of the image of a straight slit that crosses the lit area."""
    to_mirror = geometry.flat_to_mirror
    radius_px = min(np.ptp(require_result(state.lit).bounding_box, axis=0)) / 2
    ends = to_mirror(np.add(to_mirror.centre, [(-radius_px, 0), (radius_px, 0)]))
    return abs(float(to_mirror.invert(ends.mean(axis=0))[1]) - to_mirror.centre[1])


def _fit_extra_blur(
    state: CalibrationState, geometry: Geometry, frames: Sequence[CapturedFrame]
) -> tuple[tuple[float, float], ...]:
    """Return each line's blur variance minus the reference line's, at the field's centre."""
    if (pattern := frames[0].request.pattern) is None:
        return ()
    rows, columns = np.add.outer(
        geometry.flat_to_mirror.centre, np.arange(_BLUR_TILE_SIDE) - _BLUR_TILE_SIDE / 2
    )
    mirrors, variances = geometry.flat_to_mirror.evaluate_lattice(rows, columns), {}
    for frame in frames:
        nm, signal = frame.request.illumination.wavelength_nm, compute_signal(state, frame)
        positions = geometry.flat_to_sensor.evaluate_lattice(
            rows, columns + geometry.compute_shift_px(nm)
        )
        tile = CubicInterpolator(positions, signal.shape)(signal)
        variances[nm] = fit_blur(tile, mirrors, pattern != state.inverted)
    reference = variances[state.procedure.reference_nm]
    return tuple((nm, variances[nm] - reference) for nm in sorted(variances))


def _create_plot(
    nm: NDArray,
    shifts: NDArray,
    curve: DispersionCurve | None = None,
    range_nm: Sequence[float] = (),
) -> StepPlot:
    series = [PlotSeries("lines", nm.astype(float), shifts)]
    if curve:
        sample_nm = np.linspace(min(nm[0], *range_nm), max(nm[-1], *range_nm), 41)
        series.append(PlotSeries("curve", sample_nm, curve.compute_shift_px(sample_nm), "line"))
    return StepPlot("Wavelength (nm)", "Shift (px)", tuple(series))


STEP = CalibrationStep(
    name="dispersion",
    title="Dispersion",
    prompt="This step tracks one pattern from line to line. Change only the light source.",
    quantity="Curve nonlinearity",
    unit="px",
    request_frames=_request_frames,
    fit=_fit_frames,
    dependencies=("map", "mask"),
    select_options=lambda options: (options.fitted_nm, options.range_nm),
)

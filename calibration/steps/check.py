"""Step 8: test of the finished calibration on a pattern and a line that no fit used."""

from collections.abc import Sequence

import numpy as np

from calibration.fits.images import create_thumbnail
from calibration.fits.line import match_line
from calibration.options import Illumination
from calibration.report import PlotSeries, StepPlot, Verdict
from calibration.state import CalibrationState
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    FitResult,
    FrameRequest,
    StepFailedError,
    grade_value,
    require_usable_signal,
)
from calibration.steps.mask import RMS_FAIL_LIMIT, RMS_WARN_LIMIT

_SEVERITY: tuple[Verdict, ...] = ("pass", "warn", "fail")
_ACROSS_LIMITS_PX = (0.25, 0.5)
_ALONG_LIMITS_BANDS = (0.15, 0.5)


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    options, pattern = state.procedure, None
    if state.aperture.programmable:
        calibration = state.to_calibration("")
        cells = np.random.default_rng(8).random(calibration.cell_shape) < 0.5
        pattern = calibration.pattern_for(cells)
    return [
        FrameRequest(Illumination("line", options.held_out_nm or options.fitted_nm[-1]), pattern, 4)
    ]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    (frame,) = frames
    require_usable_signal(state, frame)
    calibration, nm = state.to_calibration(""), frame.request.illumination.wavelength_nm
    count_rate = calibration.dark.compute_count_rate(frame.counts, frame.exposure_us, frame.gain_db)
    if (match := match_line(calibration, count_rate, frame.request.pattern, nm)) is None:
        raise StepFailedError(
            f"The pattern is not detected under the {nm:g} nm line: other light is mixed in, "
            "or the aperture does not switch. Illuminate the whole tile with that line alone."
        )
    across, along = np.sqrt(np.mean(match.residuals_px**2, axis=0))
    geometry, band_px = calibration.geometry, calibration.grid.pixel_px * calibration.step
    along_limits_px = np.multiply(_ALONG_LIMITS_BANDS, band_px)
    measured_nm = geometry.curve.compute_wavelength_nm(
        geometry.compute_shift_px(nm) + np.median(match.residuals_px[:, 1])
    )
    checks: list[tuple[Verdict, str]] = [
        (
            grade_value(across, *_ACROSS_LIMITS_PX),
            "The bench moved since the map: steady it and redo the map.",
        ),
        (
            grade_value(along, *along_limits_px),
            "A wavelength is typed wrongly, lines were swapped, or the bench moved: check each "
            "source and redo the dispersion.",
        ),
        (
            grade_value(match.mask_rms, RMS_WARN_LIMIT, RMS_FAIL_LIMIT),
            "The illumination is uneven or the focus changed: correct it, or redo the mask.",
        ),
        (
            "pass" if state.procedure.held_out_nm else "warn",
            "The pattern is new, but this line was also fitted. Give a check line to test the "
            "wavelengths independently.",
        ),
    ]
    verdict, remedy = max(checks, key=lambda check: _SEVERITY.index(check[0]))
    message = (
        f"The {nm:g} nm line reads {measured_nm:.1f} nm. The RMS residual is {along:.2f} px along "
        f"the dispersion (limit {along_limits_px[0]:.2f}) and {across:.2f} px across it (limit "
        f"{_ACROSS_LIMITS_PX[0]:g}); the mask's RMS error is {match.mask_rms:.3f} (limit "
        f"{RMS_WARN_LIMIT:g})."
    )
    if verdict != "pass":
        message += f" {remedy}"
    series = PlotSeries("patches", *match.residuals_px.T[::-1].astype(np.float32))
    plot = StepPlot("Residual along the dispersion (px)", "Residual across it (px)", (series,))
    # The reported residual is that of the direction which is nearer to its limit.
    residual_px, limits = max(
        (across, _ACROSS_LIMITS_PX),
        (along, tuple(along_limits_px)),
        key=lambda pair: pair[0] / pair[1][0],
    )
    thumbnail = create_thumbnail(match.observed, crop=True)
    return FitResult(verdict, residual_px, message, thumbnail, plot, limits=limits)


STEP = CalibrationStep(
    name="check",
    title="Independent check",
    prompt="This step predicts the frame of a new pattern, and compares it with the measured one.",
    quantity="Line position RMS residual",
    unit="px",
    request_frames=_request_frames,
    fit=_fit_frames,
    dependencies=("dark", "settle", "stray", "field"),
    select_options=lambda options: options.held_out_nm,
)

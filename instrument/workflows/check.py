"""Verification of a rig's calibration, from a few shots that are not saved."""

from dataclasses import dataclass
from threading import Event

from calibration import Calibration
from calibration.options import Illumination
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.core.diagnostic import Diagnostic
from instrument.errors import InstrumentError
from instrument.pipeline.drift import (
    Drift,
    compute_held_out_error,
    measure_line_drift,
    measure_scene_drift,
)
from instrument.pipeline.rectify import MIN_DRIFT_PX, rectify_measurement
from instrument.pipeline.validation import validate_exposure
from instrument.rig import Rig
from instrument.workflows.cubes import Method
from instrument.workflows.operators import illuminate_tile
from recon.sampling.designs import RANDOM_DESIGN

_SHOT_COUNT = 4
_MAX_HELD_OUT_ERROR = 0.15
_RECALIBRATE = "Run `instrument calibrate`."


@dataclass(frozen=True)
class CheckResult:
    """The result of a check. A field is None if it was not measured; `diagnostics` say why."""

    diagnostics: list[Diagnostic]
    across: Drift | None
    along: Drift | None = None
    held_out_error: float | None = None

    @property
    def holds(self) -> bool:
        """Whether no diagnostic reports a problem."""
        return all(diagnostic.status != "problem" for diagnostic in self.diagnostics)


def check_scene(
    rig: Rig, calibration: Calibration, method: Method, cancel: Event | None = None
) -> CheckResult:
    """Measure the drift across the dispersion and the held-out error, on any still, lit scene."""
    is_programmable = calibration.aperture.programmable
    plan = ShotPlan(_SHOT_COUNT, RANDOM_DESIGN) if is_programmable else ShotPlan()
    acquirer = Acquirer(rig, calibration, plan, cancel)
    acquirer.start()
    rectified = rectify_measurement(acquirer.measure(), calibration)
    validate_exposure(rectified)
    frames, masks = rectified.frames, rectified.masks

    across = measure_scene_drift(frames, masks, calibration)
    error = None
    if is_programmable:
        error = compute_held_out_error(frames, masks, method.get_reconstructor(calibration))
    along = Diagnostic(
        "Drift along the dispersion",
        "warning",
        "Not measured: in an unknown scene it cannot be told from a change of colour.",
        "Light the white tile with a known line, and run `instrument check` with `line`.",
    )
    diagnostics = [_grade_drift("across", across, calibration), along, _grade_held_out_error(error)]
    return CheckResult(diagnostics, across, held_out_error=error)


def check_line(
    rig: Rig, calibration: Calibration, line_nm: float, cancel: Event | None = None
) -> CheckResult:
    """Measure the drift across and along the dispersion, on the white tile under one known line.

    Raises `InstrumentError` if `line_nm` is outside the bands, or if the frame shows no such line.
    """
    blue_nm, red_nm = calibration.band_edges_nm[[0, -1]]
    if not blue_nm <= line_nm <= red_nm:
        raise InstrumentError(
            f"{line_nm:g} nm is outside the bands, which run from {blue_nm:.0f} to {red_nm:.0f} "
            "nm. Use a line in that range."
        )
    acquirer = Acquirer(rig, calibration, ShotPlan(shots=1, average=4), cancel)
    with illuminate_tile(rig.bench, Illumination("line", line_nm)):
        acquirer.start()
        shot = acquirer.measure().shots[0]
    if (drifts := measure_line_drift(shot, calibration, line_nm)) is None:
        raise InstrumentError(
            f"The frame does not show the mask as one {line_nm:g} nm line would. Light the white "
            "tile evenly with that line alone. If it is so lit, run `instrument calibrate`."
        )
    across, along = drifts
    return CheckResult(
        [_grade_drift("across", across, calibration), _grade_drift("along", along, calibration)],
        across,
        along,
    )


def _grade_drift(axis_name: str, drift: Drift | None, calibration: Calibration) -> Diagnostic:
    subject = f"Drift {axis_name} the dispersion"
    if drift is None:
        detail = "Too little of the frame shows its mask to measure it."
        remedy = "Check again on the lit white tile. If that is no better, calibrate."
        return Diagnostic(subject, "problem", detail, remedy)
    detail = (
        f"{drift.mean_px:+.3f} +/- {drift.margin_px:.3f} sensor px (95 % confidence), "
        f"and up to {drift.worst_px:.2f} px in parts of the field."
    )
    if drift.worst_px < MIN_DRIFT_PX * calibration.grid.pixel_px:
        return Diagnostic(subject, "ok", detail)
    remedy = (
        _RECALIBRATE if axis_name == "across" else f"Is the line's wavelength right? {_RECALIBRATE}"
    )
    return Diagnostic(subject, "problem", detail, remedy)


def _grade_held_out_error(error: float | None) -> Diagnostic:
    subject = "Shot left out of the reconstruction"
    if error is None:
        remedy = "`instrument check` with `line` compares the mask with its measured image."
        return Diagnostic(
            subject, "warning", "Not measured: a fixed mask has only one shot.", remedy
        )
    detail = f"Predicted from {_SHOT_COUNT - 1} others to {error:.1%} RMS."
    if error <= _MAX_HELD_OUT_ERROR:
        return Diagnostic(subject, "ok", detail)
    remedy = "Check again on the white tile under the lamp. If that is no better, calibrate."
    return Diagnostic(subject, "problem", detail, remedy)

"""The definition of a step: a prompt, the frames that it requests, and a fit with a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.errors import CalibrationError
from calibration.fits.images import (
    compute_bright_level,
    create_thumbnail,
    interpolate_nans,
    subsample_image,
)
from calibration.options import CalibrationOptions, Illumination
from calibration.report import StepPlot, StepReport, Verdict
from calibration.state import CalibrationState, require_result

_NO_SIGNAL_LEVEL, _MIN_SIGNAL_LEVEL = 0.01, 0.15
_MAX_SATURATED_FRACTION = 0.002


@dataclass(frozen=True, eq=False)
class FrameRequest:
    """A request for the mean of `frame_count` frames of `pattern` (None for a fixed mask).

    If `exposure_us` is None, the first request under each illumination sets the exposure for the
    rest, so it must be the brightest. If `delay_s` is None, the measured settle time is used.
    """

    illumination: Illumination
    pattern: NDArray[np.bool_] | None
    frame_count: int = 2
    exposure_us: float | None = None
    gain_db: float = 0.0
    delay_s: float | None = None


@dataclass(frozen=True, eq=False)
class CapturedFrame:
    """The frame for a `request`, with the settings as read back and the measured delay."""

    request: FrameRequest
    counts: NDArray
    exposure_us: float
    gain_db: float
    delay_s: float


@dataclass(frozen=True)
class Confirmation:
    """A yes-or-no `question` for the operator, and the step's failure message if it is denied."""

    question: str
    rejection_message: str


@dataclass(frozen=True, eq=False)
class FitResult:
    """The result of a step's fit. `state_updates` holds new values of `CalibrationState` fields.

    `limits` are the values above which the step warns and fails. With a `confirmation`, the
    verdict holds only if the operator answers yes.
    """

    verdict: Verdict
    value: float | None
    message: str
    thumbnail: NDArray[np.uint8]
    plot: StepPlot | None = None
    state_updates: dict[str, Any] = field(default_factory=dict)
    limits: tuple[float | None, float | None] = (None, None)
    confirmation: Confirmation | None = None


class StepFailedError(CalibrationError):
    """The frames do not allow the step's quantity to be measured."""


@dataclass(frozen=True, eq=False)
class CalibrationStep:
    """One step. Its result is invalidated when one of its `dependencies` is redone.

    It is also invalidated when the options that `select_options` returns change.
    """

    name: str
    title: str
    prompt: str
    quantity: str
    unit: str
    request_frames: Callable[[CalibrationState], list[FrameRequest]]
    fit: Callable[[CalibrationState, Sequence[CapturedFrame]], FitResult]
    dependencies: tuple[str, ...] = ()
    select_options: Callable[[CalibrationOptions], object] = lambda options: None

    def run_fit(self, state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
        """Fit `frames`. A `StepFailedError` becomes a result with the verdict "fail"."""
        try:
            return self.fit(state, frames)
        except StepFailedError as error:
            counts = frames[0].counts if frames else np.zeros((8, 8))
            thumbnail = create_thumbnail(counts, white_level=state.camera.saturation)
            return FitResult("fail", None, str(error), thumbnail)

    def create_report(self, result: FitResult, measured_utc: str) -> StepReport:
        """Return the report to store for `result`."""
        value, warn_limit, fail_limit = (
            None if number is None else float(number) for number in (result.value, *result.limits)
        )
        return StepReport(
            name=self.name,
            title=self.title,
            verdict=result.verdict,
            measure=self.quantity,
            number=value,
            unit=self.unit,
            message=result.message,
            picture=result.thumbnail,
            plot=result.plot,
            warn_limit=warn_limit,
            fail_limit=fail_limit,
            measured_utc=measured_utc,
        )


def reject_result(result: FitResult) -> FitResult:
    """Return `result` as a failure, after the operator has denied its confirmation."""
    message = require_result(result.confirmation).rejection_message
    return replace(result, verdict="fail", message=message, confirmation=None)


def compute_signal(state: CalibrationState, frame: CapturedFrame) -> NDArray[np.float32]:
    """Return `frame` in counts/ms, with isolated defective pixels interpolated."""
    dark = require_result(state.dark)
    count_rate = dark.compute_count_rate(frame.counts, frame.exposure_us, frame.gain_db)
    return np.nan_to_num(interpolate_nans(count_rate), copy=False)


def require_usable_signal(state: CalibrationState, frame: CapturedFrame) -> None:
    """Raise `StepFailedError` if `frame`, the brightest of its source, is saturated or dim."""
    full_scale, source = state.camera.saturation, frame.request.illumination.name
    dark, exposure_ms = require_result(state.dark), frame.exposure_us / 1000
    count_rate = subsample_image(dark.compute_count_rate(frame.counts, frame.exposure_us, 0.0))
    is_saturated = (subsample_image(frame.counts) >= full_scale) & ~np.isnan(count_rate)
    if is_saturated.mean() > _MAX_SATURATED_FRACTION:
        raise StepFailedError(
            f"The {source} saturates {is_saturated.mean():.1%} of the pixels at {exposure_ms:g} "
            f"ms (limit {_MAX_SATURATED_FRACTION:.1%}). Attenuate or stabilize it, or close the "
            "iris."
        )
    level = compute_bright_level(count_rate) * exposure_ms / full_scale
    if level < _NO_SIGNAL_LEVEL:
        raise StepFailedError(
            f"No light from the {source} is detected in {exposure_ms:g} ms: the lens cap is on, "
            "the source is off or far too dim, or the aperture stays closed. Remove the cap and "
            "illuminate the tile."
        )
    if level < _MIN_SIGNAL_LEVEL:
        raise StepFailedError(
            f"The {source} is too dim: {level:.0%} of full scale in {exposure_ms:g} ms (minimum "
            f"{_MIN_SIGNAL_LEVEL:.0%}). Raise its power, move it closer, or open the iris."
        )


def require_switching(opened: NDArray, closed: NDArray) -> None:
    """Raise `StepFailedError` unless `opened` is more than twice as bright as `closed`."""
    if not compute_bright_level(closed) < 0.5 * compute_bright_level(opened):
        raise StepFailedError(
            "The aperture does not switch: the contrast of all open to all closed is below 2:1. "
            "Check its power and its cable, and that it is not parked or showing another source."
        )


def grade_value(value: float, warn_limit: float, fail_limit: float) -> Verdict:
    """Return "pass" up to `warn_limit`, "warn" up to `fail_limit`, and otherwise "fail"."""
    return "pass" if value <= warn_limit else "warn" if value <= fail_limit else "fail"

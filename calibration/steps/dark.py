"""Step 1: the dark level of every pixel at any exposure and gain, and the hot pixels."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.dark import DarkModel, to_linear_gain
from calibration.fits.images import compute_robust_std, create_thumbnail, subsample_image
from calibration.options import Illumination
from calibration.report import PlotSeries, StepPlot
from calibration.resampling import compute_block_mean
from calibration.state import CalibrationState
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    FitResult,
    FrameRequest,
    StepFailedError,
    grade_value,
)
from calibration.steps.patterns import create_checkerboards

_SHORT_US, _LONG_US = 100.0, 500_000.0
_HOT_FRACTION = 0.05
"""The fraction of full scale by which a defective pixel differs from the rest."""
_MAX_DARK_SIGNAL_FRACTION = 0.1
"""The fraction of full scale that dark current may reach in the long exposure."""
_BLOCK_SIDE = 16


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    cap, (board, complement) = Illumination("cap"), create_checkerboards(state)
    return [
        FrameRequest(cap, board, 4, _LONG_US),
        FrameRequest(cap, complement, 4, _LONG_US),
        FrameRequest(cap, complement, 8, _SHORT_US),
        FrameRequest(cap, complement, 8, _SHORT_US),
        FrameRequest(cap, complement, 8, _SHORT_US, gain_db=12.0),
        FrameRequest(cap, complement, 4, _LONG_US / 5, gain_db=6.0),
    ]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    long_a, long_b, short_a, short_b, amplified, held_out = frames
    full_scale = state.camera.saturation
    short, long = (short_a.counts + short_b.counts) / 2, (long_a.counts + long_b.counts) / 2
    short_noise, long_noise = (
        compute_robust_std(subsample_image(a.counts - b.counts)) / 2
        for a, b in ((short_a, short_b), (long_a, long_b))
    )
    dark_signal = long - short
    defects = (
        (long >= full_scale)
        | _find_outliers(dark_signal, full_scale)
        | _find_outliers(short, full_scale)
    )
    _require_darkness(long, dark_signal, long_a.counts - long_b.counts, full_scale)

    # A camera whose gain is fixed reads back the same gain, and then needs no term for it.
    gain_span = to_linear_gain(amplified.gain_db) - to_linear_gain(short_a.gain_db) or math.inf
    span_s = (long_a.exposure_us - short_a.exposure_us) / 1e6 * to_linear_gain(short_a.gain_db)
    gain_noise = short_noise * math.hypot(1, math.sqrt(2) * to_linear_gain(amplified.gain_db))
    per_gain = _denoise_map(amplified.counts - short, gain_noise, defects) / np.float32(gain_span)
    current = _denoise_map(dark_signal, math.hypot(short_noise, long_noise), defects) / np.float32(
        span_s
    )
    offset = _denoise_map(short, short_noise, defects)
    offset -= (to_linear_gain(short_a.gain_db) - 1) * float(np.median(per_gain))
    dark = DarkModel(
        offset, per_gain, current, np.flatnonzero(defects).astype(np.int32), 4 * short_noise
    )

    error = np.where(
        defects,
        np.nan,
        held_out.counts - dark.compute_level(held_out.exposure_us, held_out.gain_db),
    )
    residual = float(np.sqrt(np.nanmean(compute_block_mean(error, _BLOCK_SIDE) ** 2)))
    warn_limit = max(full_scale / 2000, 0.5)
    limits = warn_limit, 10 * warn_limit
    verdict = grade_value(residual, *limits)
    message = (
        f"Black level {np.median(subsample_image(offset)):.1f} counts, read noise "
        f"{dark.read_noise_counts:.1f} counts, dark current "
        f"{np.median(subsample_image(current)):.0f} "
        f"counts/s, {len(dark.defects)} hot pixels."
    )
    if verdict != "pass":
        message += " The level drifts. Let the camera warm up and check that the cap is tight."
    elif np.mean(subsample_image(short) <= dark.read_noise_counts) > 0.5:
        verdict = "warn"
        message += " Noise is clipped at zero, which biases weak signals. Raise the black level."
    values, counts = np.unique(
        np.floor(subsample_image(long)[~subsample_image(defects)] + 0.5), return_counts=True
    )
    plot = StepPlot(
        "Counts after 0.5 s", "Pixels", (PlotSeries("dark frame", values, counts * 1.0, "line"),)
    )
    thumbnail = create_thumbnail(long, white_level=2 * float(np.median(subsample_image(long))) + 1)
    return FitResult(verdict, residual, message, thumbnail, plot, {"dark": dark}, limits)


def _find_outliers(image: NDArray, full_scale: int) -> NDArray[np.bool_]:
    return np.abs(image - np.median(subsample_image(image))) > _HOT_FRACTION * full_scale


def _require_darkness(
    long: NDArray, dark_signal: NDArray, pattern_difference: NDArray, full_scale: int
) -> None:
    """Raise `StepFailedError` if the signal exceeds dark current or depends on the pattern."""
    change = compute_block_mean(pattern_difference, _BLOCK_SIDE)
    noise = compute_robust_std(subsample_image(np.diff(pattern_difference, axis=1))) / _BLOCK_SIDE
    if (
        np.percentile(subsample_image(dark_signal), 98) > _MAX_DARK_SIGNAL_FRACTION * full_scale
        or np.mean(subsample_image(long) >= full_scale) > 0.02
        or np.percentile(np.abs(change - np.median(change)), 90)
        > 6 * noise + max(full_scale / 4000, 0.25)
    ):
        raise StepFailedError(
            "Light reaches the sensor: the lens cap is off, or the housing leaks. "
            "Put the cap on, and cover the bench if necessary."
        )


def _denoise_map(image: NDArray, noise: float, defects: NDArray) -> NDArray[np.float32]:
    """Shrink each pixel towards the mean by the fraction of the variance that is `noise`."""
    sample = subsample_image(image)[~subsample_image(defects)]
    mean, std = float(sample.mean()), compute_robust_std(sample)
    shrinkage = 1 - (noise / std) ** 2 if std > 1.15 * noise else 0.0
    difference = np.where(defects, 0, image - mean)
    difference = np.where(np.abs(difference) > 6 * max(noise, std), 1, shrinkage) * difference
    quantum = max(noise, 1 / 16)  # finer steps would only store noise
    quantized = np.round(difference / quantum)
    return ((quantized if quantized.any() else quantized[:1, :1]) * quantum + mean).astype(
        np.float32
    )


STEP = CalibrationStep(
    name="dark",
    title="Dark level",
    prompt="Let the camera warm up first. This step records what the sensor reads with no light.",
    quantity="Dark model residual",
    unit="counts",
    request_frames=_request_frames,
    fit=_fit_frames,
)

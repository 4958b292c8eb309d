"""Step 2: the aperture's settle time after its acknowledgement, and its polarity."""

from collections.abc import Sequence

import numpy as np

from calibration.fits.images import compute_bright_level, create_thumbnail, subsample_image
from calibration.report import PlotSeries, StepPlot
from calibration.state import CalibrationState
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    FitResult,
    FrameRequest,
    StepFailedError,
    compute_signal,
    require_switching,
    require_usable_signal,
)
from calibration.steps.patterns import create_checkerboards

MAX_SETTLE_S = 0.5
"""The delay that is assumed to be sufficient for any aperture."""

_DELAYS_MS = (300, 180, 110, 70, 50, 35, 25, 18, 18, 12, 12, 8, 8, 5, 5, 3, 3, 1.5, 0)
"""Longest first: until one is too short, each switch then starts from a settled pattern."""
_MAX_STALE_FRACTION = 0.003
_MARGIN_FACTOR, _MARGIN_MS = 1.2, 2.0
"""Trigger latency makes the measured settle time shorter than the true one."""


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    illumination, boards = state.procedure.reference_illumination, create_checkerboards(state)
    if not state.aperture.programmable:
        return [FrameRequest(illumination, None)]
    on = np.ones(state.aperture.shape, bool)
    settled = [
        FrameRequest(illumination, pattern, delay_s=MAX_SETTLE_S)
        for pattern in (boards[0], on, ~on, boards[1])
    ]
    timed = [
        FrameRequest(illumination, board, 1, delay_s=ms / 1000)
        for ms in _DELAYS_MS
        for board in boards
    ]
    return settled + timed


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    require_usable_signal(state, frames[0])
    thumbnail = create_thumbnail(frames[0].counts)
    if not state.aperture.programmable:
        return FitResult("pass", 0.0, "A fixed mask needs no time to settle.", thumbnail)
    first, on, off, second = (subsample_image(compute_signal(state, frame)) for frame in frames[:4])
    inverted = bool(off.mean() > on.mean())
    require_switching(*((off, on) if inverted else (on, off)))

    # Each frame is a mix of the two boards. Their ratio is insensitive to source flicker.
    min_difference = compute_bright_level(np.abs(on - off)) / 4
    regions = [first - second > min_difference, second - first > min_difference]
    if min(region.mean() for region in regions) < 0.002:
        raise StepFailedError(
            f"The aperture does not switch between two checkerboards in {MAX_SETTLE_S:g} s, or the "
            "camera sees too little of it. Check its link, and centre and focus its image."
        )
    boards = np.array([[board[region].mean() for board in (first, second)] for region in regions])
    timed, stale_fractions = frames[4:], np.zeros(len(frames) - 4)
    for index, frame in enumerate(timed):
        signal = subsample_image(compute_signal(state, frame))
        mixture = np.linalg.solve(boards, [signal[region].mean() for region in regions])
        stale_fractions[index] = abs(mixture[1 - index % 2]) / max(np.abs(mixture).sum(), 1e-12)
    delays_ms = np.array([frame.delay_s * 1000 for frame in timed])
    too_short_ms = delays_ms[stale_fractions > _MAX_STALE_FRACTION].max(initial=-1)
    is_plotted = delays_ms <= max(4 * too_short_ms + 20, np.median(delays_ms))
    series = PlotSeries("switches", delays_ms[is_plotted], 100 * stale_fractions[is_plotted])
    plot = StepPlot("Delay after the acknowledgement (ms)", "Old pattern in frame (%)", (series,))

    sufficient_ms = delays_ms[delays_ms > too_short_ms]
    if len(sufficient_ms) < 2:
        message = (
            f"The aperture has not settled {_DELAYS_MS[0]} ms after its acknowledgement, or it "
            "flickers. Switch off any image processing, dithering and dimming in the display."
        )
        return FitResult("fail", None, message, thumbnail, plot)
    settle_ms = round(_MARGIN_FACTOR * float(np.sort(sufficient_ms)[1]) + _MARGIN_MS, 1)
    message = f"After {settle_ms:g} ms, under {_MAX_STALE_FRACTION:.1%} of the old pattern is left."
    state_updates = {"settle_s": settle_ms / 1000, "inverted": inverted}
    return FitResult("pass", settle_ms, message, thumbnail, plot, state_updates)


STEP = CalibrationStep(
    name="settle",
    title="Settle time",
    prompt="This step alternates two checkerboards at decreasing delays, until frames mix them.",
    quantity="Settle time",
    unit="ms",
    request_frames=_request_frames,
    fit=_fit_frames,
)

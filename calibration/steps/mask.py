"""Step 4: polarity, leakage, fall-off and blur of the mask, under the reference line."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.fits.blur import (
    PIXEL_VARIANCE,
    compute_autocorrelation,
    estimate_feature_px,
    fit_blur,
)
from calibration.fits.images import (
    compute_bright_level,
    compute_scaled_rms,
    create_thumbnail,
    extract_windows,
)
from calibration.mask import MaskModel, MaskRenderer
from calibration.polynomial import Polynomial2D
from calibration.report import PlotSeries, StepPlot
from calibration.state import CalibrationState, require_result
from calibration.steps.base import (
    CalibrationStep,
    CapturedFrame,
    FitResult,
    FrameRequest,
    StepFailedError,
    compute_signal,
    grade_value,
    require_switching,
    require_usable_signal,
)
from calibration.steps.patterns import (
    compute_pixels_per_mirror,
    create_random_pattern,
    create_uniform_pattern,
)

RMS_WARN_LIMIT, RMS_FAIL_LIMIT = 0.05, 0.12
_TILE_SIDE = 40
_SPOT_SIDE = 4
_LEAKAGE_WARN_LIMIT = 0.1
_MIN_CONTRAST = 0.15


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    illumination = state.procedure.reference_illumination
    if not state.aperture.programmable:
        return [FrameRequest(illumination, None, frame_count=8)] * 2
    patterns = (
        create_uniform_pattern(state, True),
        create_uniform_pattern(state, False),
        create_random_pattern(state),
    )
    return [FrameRequest(illumination, pattern) for pattern in patterns]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    require_usable_signal(state, frames[0])
    corners = require_result(state.lit).select_tiles(_TILE_SIDE, 5)
    if not len(corners):
        raise StepFailedError(
            f"Less than {_TILE_SIDE} x {_TILE_SIDE} pixels are lit. Illuminate the whole tile "
            "evenly."
        )
    images = [compute_signal(state, frame) for frame in frames]
    if not state.aperture.programmable:
        return _fit_fixed_mask(images[0], images[1], corners)
    opened, closed, coded = images
    require_switching(opened, closed)
    falloff, leakage, min_falloff = _fit_levels(state, opened, closed)

    to_mirror, pattern = (
        require_result(state.sensor_to_mirror),
        require_result(frames[2].request.pattern),
    )
    mirrors = [
        to_mirror.evaluate_lattice(*(corner[:, None] + np.arange(_TILE_SIDE))) for corner in corners
    ]
    floor = 0.02 * compute_bright_level(opened)
    tiles = extract_windows(coded, corners, _TILE_SIDE) / np.maximum(
        extract_windows(opened, corners, _TILE_SIDE), floor
    )
    _require_contrast(tiles)
    open_mirrors = pattern != state.inverted
    fits = [
        fit_blur(tile, tile_mirrors, open_mirrors)
        for tile, tile_mirrors in zip(tiles, mirrors, strict=True)
    ]
    variances, centres = np.array(fits), to_mirror(corners + (_TILE_SIDE - 1) / 2)
    blur = Polynomial2D.fit(centres, variances, 2) if len(corners) >= 12 else None
    blur = blur or Polynomial2D.from_constant(np.median(variances))
    model = MaskModel(state.inverted, leakage, falloff, blur)

    ones = np.ones((_TILE_SIDE, _TILE_SIDE), np.float32)
    renderers = (
        MaskRenderer(model, state.aperture.shape, tile_mirrors, ones * np.float32(variance), ones)
        for tile_mirrors, variance in zip(mirrors, blur(centres)[:, 0], strict=True)
    )
    predicted = np.array([render(pattern) for render in renderers])
    rms = compute_scaled_rms(tiles, predicted)
    limits = RMS_WARN_LIMIT, RMS_FAIL_LIMIT
    verdict = grade_value(rms, *limits)
    sigmas = np.sqrt(np.maximum(variances - PIXEL_VARIANCE, 0))
    message = (
        f"Commanded on is {'closed' if state.inverted else 'open'}. Blur sigma "
        f"{sigmas.min():.2f} to {sigmas.max():.2f} px, leakage {leakage:.1%}, "
        f"fall-off {1 - min_falloff:.0%}."
    )
    if verdict != "pass":
        message += (
            " The pattern is not as predicted: the bench moved since the map, the aperture does "
            "not switch fully, or there is glare. Steady the bench, clean the optics, redo the map."
        )
    elif leakage > _LEAKAGE_WARN_LIMIT:
        verdict = "warn"
        message += (
            f" Leakage above {_LEAKAGE_WARN_LIMIT:.0%} reduces the contrast. Check the polarisers "
            "and baffles."
        )
    middle = len(tiles) // 2, _TILE_SIDE // 2
    positions = np.arange(float(_TILE_SIDE))
    series = (
        PlotSeries("observed", positions, tiles[middle]),
        PlotSeries("model", positions, predicted[middle], "line"),
    )
    state_updates = {"mask": model, "feature_px": 1.4 * compute_pixels_per_mirror(state)}
    plot = StepPlot("Position along a row (px)", "Transmission", series)
    return FitResult(
        verdict, rms, message, create_thumbnail(coded, crop=True), plot, state_updates, limits
    )


def _require_contrast(tiles: NDArray) -> float:
    means = np.maximum(tiles.mean(axis=(1, 2)), 1e-6)
    contrast = float(np.median(tiles.std(axis=(1, 2)) / means))
    if contrast < _MIN_CONTRAST:
        raise StepFailedError(
            f"The mask's contrast is {contrast:.0%} (minimum {_MIN_CONTRAST:.0%}): it is out of "
            "focus, the source has more than one line, or the aperture does not switch. Focus it, "
            "and use the line alone."
        )
    return contrast


def _fit_levels(
    state: CalibrationState, opened: NDArray, closed: NDArray
) -> tuple[Polynomial2D, float, float]:
    """Return the fall-off with peak 1, the leakage, and the fall-off's lowest value."""
    corners = require_result(state.lit).select_tiles(3 * _SPOT_SIDE, 40) + _SPOT_SIDE
    on, off = (
        np.median(extract_windows(image, corners, _SPOT_SIDE), axis=(1, 2))
        for image in (opened, closed)
    )
    mirrors = require_result(state.sensor_to_mirror)(corners + (_SPOT_SIDE - 1) / 2)
    smooth = Polynomial2D.fit(mirrors, on, 4)(mirrors)
    falloff = Polynomial2D.fit(mirrors, smooth / smooth.max(), 4)
    return falloff, max(0.0, float(off.sum() / on.sum())), float(smooth.min() / smooth.max())


def _fit_fixed_mask(first: NDArray, second: NDArray, corners: NDArray) -> FitResult:
    """Store the mean of two frames as the mask, and estimate its error from their difference."""
    scale = compute_bright_level(first + second)
    image = np.clip((first + second) / scale, 0, None)
    tiles = extract_windows(image, corners, _TILE_SIDE)
    contrast = _require_contrast(tiles)
    correlation = compute_autocorrelation(tiles)
    feature_px = estimate_feature_px(correlation)
    min_transmission = float(np.percentile(tiles, 0.5))
    stored = (np.round(image * 1024) / 1024).astype(np.float16)
    model = MaskModel(
        False,
        min_transmission,
        Polynomial2D.from_constant(1),
        Polynomial2D.from_constant(0),
        image=stored,
    )
    message = (
        f"Measured image: mean {tiles.mean():.2f}, darkest {min_transmission:.1%}, "
        f"contrast {contrast:.0%}, features of {feature_px:.1f} px."
    )
    series = PlotSeries("mask", np.arange(float(len(correlation))), correlation, "line")
    plot = StepPlot("Shift (px)", "Autocorrelation", (series,))
    rms = compute_scaled_rms(
        *(extract_windows(half, corners, _TILE_SIDE) / scale for half in (first, second))
    )
    limits = RMS_WARN_LIMIT / 2, RMS_FAIL_LIMIT / 2
    verdict = grade_value(rms, *limits)
    if verdict != "pass":
        message += " It changed while it was measured. Steady the bench and the light."
    state_updates = {"mask": model, "feature_px": feature_px}
    return FitResult(
        verdict, rms, message, create_thumbnail(image, crop=True), plot, state_updates, limits
    )


STEP = CalibrationStep(
    name="mask",
    title="Mask on the sensor",
    prompt="This step measures blur, leakage and fall-off, so the light must be even.",
    quantity="Mask model RMS error",
    unit="",
    request_frames=_request_frames,
    fit=_fit_frames,
    dependencies=("map",),
)

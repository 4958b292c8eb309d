"""Step 3: the map from sensor pixels to mirrors, under the reference line."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calibration.fits.area import MIN_LIT_FRACTION, LitArea
from calibration.fits.dots import DotLattice, decode_indices, find_dots, fit_map
from calibration.fits.images import compute_bright_level, create_thumbnail, interpolate_nans
from calibration.polynomial import Polynomial2D, make_lattice
from calibration.report import PlotSeries, StepPlot
from calibration.state import CalibrationState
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
from calibration.steps.patterns import create_uniform_pattern

_MIN_DOT_COUNT = 25
_RESIDUAL_LIMITS_PX = (0.3, 0.6)
_MIN_VISIBLE_FRACTION = 0.85
"""The visible area of the aperture, as a fraction of that of a centred one."""


def _request_frames(state: CalibrationState) -> list[FrameRequest]:
    illumination = state.procedure.reference_illumination
    if not state.aperture.programmable:
        return [FrameRequest(illumination, None)]
    patterns = DotLattice(state.aperture.shape, state.camera.shape).create_patterns()
    dots, *bits = (pattern != state.inverted for pattern in patterns)
    uniform_requests = [
        FrameRequest(illumination, create_uniform_pattern(state, opened))
        for opened in (True, False)
    ]
    return [
        *uniform_requests,
        FrameRequest(illumination, dots),
        *(FrameRequest(illumination, bit, 1) for bit in bits),
    ]


def _fit_frames(state: CalibrationState, frames: Sequence[CapturedFrame]) -> FitResult:
    require_usable_signal(state, frames[0])
    opened = compute_signal(state, frames[0])
    if not state.aperture.programmable:
        return _fit_fixed_mask(opened)
    closed = compute_signal(state, frames[1])
    require_switching(opened, closed)
    modulation = opened - closed
    divisor = np.where(
        modulation > MIN_LIT_FRACTION / 2 * compute_bright_level(modulation),
        modulation,
        np.float32("nan"),
    )
    dots, *bits = ((compute_signal(state, frame) - closed) / divisor for frame in frames[2:])

    dot_mirrors = DotLattice(state.aperture.shape, state.camera.shape).centres
    pixels = find_dots(interpolate_nans(dots))
    indices = decode_indices(pixels, dots, bits)
    readable = (indices >= 0) & (indices < len(dot_mirrors))
    pixels, indices = pixels[readable], indices[readable]
    if len(set(indices)) < _MIN_DOT_COUNT:
        raise StepFailedError(
            f"Only {len(set(indices))} dots of the pattern can be decoded (minimum "
            f"{_MIN_DOT_COUNT}): the source has more than one line, the pattern is out of focus or "
            "mostly off the sensor, or the aperture does not switch. Use the line alone, and "
            "focus and centre the aperture's image."
        )
    mapping, residuals, inliers = fit_map(pixels, dot_mirrors[indices])
    rms_px = float(np.sqrt(np.mean(np.sum(residuals[inliers] ** 2, axis=1))))
    verdict = grade_value(rms_px, *_RESIDUAL_LIMITS_PX) if inliers.mean() > 0.8 else "fail"
    if verdict == "fail":
        message = (
            "The dots do not fit a smooth map. The bench moved or vibrated, patterns are "
            "displayed late or scaled, or the source has more than one line. Correct that and run "
            "the step again."
        )
    else:
        _require_in_view(state, mapping)
        message = f"{inliers.sum()} dots. {_describe_map(mapping, state)}"
    series = PlotSeries(
        "dots", residuals[inliers, 1].astype(np.float32), residuals[inliers, 0].astype(np.float32)
    )
    plot = StepPlot("Residual along rows (px)", "Residual along columns (px)", (series,))
    state_updates = {"sensor_to_mirror": mapping, "lit": LitArea.from_image(modulation)}
    return FitResult(
        verdict, rms_px, message, create_thumbnail(dots), plot, state_updates, _RESIDUAL_LIMITS_PX
    )


def _fit_fixed_mask(signal: NDArray) -> FitResult:
    """Find the lit area. A fixed mask is off centre if only one side of the sensor is unlit."""
    lit = LitArea.from_image(signal)
    before, after = (
        lit.bounding_box[0] / signal.shape,
        1 - (lit.bounding_box[1] + lit.block) / signal.shape,
    )
    is_clipped = np.minimum(before, after) <= 0
    if np.any(is_clipped & (np.maximum(before, after) > 1 - _MIN_VISIBLE_FRACTION)):
        raise StepFailedError(
            "The mask lies partly off the sensor, or only part of the tile is lit. "
            "Centre the mask's image, or move the camera's region."
        )
    message = "A fixed mask is measured in sensor coordinates, so it needs no map."
    state_updates = {"sensor_to_mirror": Polynomial2D.create_identity(), "lit": lit}
    return FitResult("pass", None, message, create_thumbnail(signal), None, state_updates)


def _require_in_view(state: CalibrationState, mapping: Polynomial2D) -> None:
    """Raise `StepFailedError` if decentring loses field. Overfilling the sensor is allowed."""
    last_pixel = np.subtract(state.camera.shape, 1)
    last_mirror = np.subtract(state.aperture.shape, 1)
    slope = mapping.compute_jacobian(mapping.centre)
    from_centre = (make_lattice((0, 0), last_pixel, 100) - last_pixel / 2) @ slope.T
    decentring = (
        mapping(mapping.centre) + slope @ (last_pixel / 2 - mapping.centre) - last_mirror / 2
    )
    visible_count, centred_count = (
        np.all(np.abs(from_centre + offset) <= last_mirror / 2 + 0.5, axis=1).sum()
        for offset in (decentring, 0)
    )
    if visible_count < _MIN_VISIBLE_FRACTION * centred_count:
        down, right = np.linalg.solve(slope, decentring)
        raise StepFailedError(
            f"The pattern lies partly off the sensor: {1 - visible_count / centred_count:.0%} of "
            "the view is lost. "
            f"Move the aperture's image {abs(down):.0f} px {'down' if down > 0 else 'up'} and "
            f"{abs(right):.0f} px {'right' if right > 0 else 'left'}, or move the camera's region."
        )


def _describe_map(mapping: Polynomial2D, state: CalibrationState) -> str:
    to_sensor = np.linalg.inv(mapping.compute_jacobian(mapping.centre))
    area = np.linalg.det(to_sensor)
    angle = math.degrees(math.atan2(to_sensor[0, 1], to_sensor[1, 1]))
    radius_px = min(*state.camera.shape, mapping.scale * 2) / 2
    edges = np.array(mapping.centre) + radius_px * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
    scales = np.abs(np.linalg.det(mapping.compute_jacobian(edges))) ** -0.5
    keystone = np.hypot(*(scales[:2] - scales[2:])) / scales.mean()
    return (
        f"{math.sqrt(abs(area)):.3f} px per mirror, rotated {angle:z.2f} degrees clockwise, "
        f"{'flipped' if area < 0 else 'not flipped'}; keystone {keystone:.1%}."
    )


STEP = CalibrationStep(
    name="map",
    title="Aperture-to-sensor map",
    prompt="Keep the bench still. This step finds numbered dots of the aperture on the sensor.",
    quantity="Dot position RMS residual",
    unit="px",
    request_frames=_request_frames,
    fit=_fit_frames,
    select_options=lambda options: options.reference_nm,
)

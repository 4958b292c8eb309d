"""Reflectance: a cube divided by the cube of a white tile under the same illumination."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

import numpy as np

from calibration import Calibration
from instrument.core.measurement import Measurement, Shot, WhiteReference
from instrument.pipeline.errors import UnusableMeasurementError
from recon.sampling.designs import is_adaptive_design, is_direct_design
from recon.uncertainty.white import divide_by_white

if TYPE_CHECKING:
    from instrument.pipeline.illumination import IlluminationModel
    from instrument.pipeline.solve import Solution

REFLECTANCE_UNIT = "reflectance"

_MAX_WHITE_AGE = timedelta(hours=8)
_MAX_REFLECTANCE = 1.2
_MIN_EXCESS_BAND_FRACTION = 0.25
_MAX_NARROW_REFLECTANCE = 1.6
"""The limit in fewer bands: one shot can overshoot in the few where the lamp is dim."""
_MAX_EXCESS_AREA = 0.01
"""The fraction of the field that may exceed `_MAX_REFLECTANCE`, as glints do."""
_MAX_SAMPLED_SIDE = 64


def get_white_mismatch(
    white: WhiteReference, measurement: Measurement, calibration: Calibration
) -> str | None:
    """Return why `white` would give wrong reflectance for `measurement`, or None."""
    is_scan = is_direct_design(measurement.setup.design)
    if white.calibration != calibration.id:
        reason = "was taken under another calibration"
    elif is_scan != is_direct_design(white.measurement.setup.design):
        reason = "is not a scan" if is_scan else "is a scan, and this measurement is not"
    else:
        return None
    option = ' with `masks="scan"`' if is_scan else ""
    return (
        f"The cube is not reflectance, because the white {reason}. Run `instrument white`{option}."
    )


def select_white_shots(white: WhiteReference, measurement: Measurement) -> tuple[int, ...]:
    """Return the indices of the white's shots with the measurement's masks, or else of as many.

    A backend's bias depends on the masks and mostly on their number, so it cancels in the ratio.
    Adaptive masks that share their first mask differ little, and count as the same.
    """
    white_shots, shot_count = white.measurement.shots, len(measurement.shots)
    matches = [_find_pattern(white_shots, shot) for shot in measurement.shots]
    indices = tuple(index for index in matches if index is not None)
    if len(indices) == shot_count:
        return indices
    designs = (white.measurement.setup.design, measurement.setup.design)
    first_index = matches[0]
    if (
        all(map(is_adaptive_design, designs))
        and first_index is not None
        and first_index + shot_count <= len(white_shots)
    ):
        return tuple(range(first_index, first_index + shot_count))
    return tuple(range(min(len(white_shots), shot_count)))


def compute_reflectance(solution: "Solution", white: "IlluminationModel") -> "Solution":
    """Divide `solution` by the illumination `white`, in place, and add the white's error."""
    measurement, estimate = solution.measurement, solution.estimate
    if estimate is None:
        values = np.divide(solution.values, white.values, out=solution.values)
    else:
        estimate = divide_by_white(estimate, white.values, white.error)
        values = estimate.values

    tile_text = "its certified curve" if white.has_certificate else "a reflectance of 1"
    details = {"white": white.name, "white_utc": white.provenance.captured_utc}
    measurement = replace(measurement, unit=REFLECTANCE_UNIT).annotate(
        assumption=f"The white tile is taken to have {tile_text}.",
        **{key: value for key, value in details.items() if value},
    )
    if not measurement.limits.is_calibrated:
        measurement = measurement.annotate(
            assumption="The white has the frames' exposure and gain."
        )
    times_utc = (measurement.provenance.captured_utc, white.provenance.captured_utc)
    if all(times_utc):
        captured, white_captured = map(datetime.fromisoformat, times_utc)
        if (age := abs(captured - white_captured)) > _MAX_WHITE_AGE:
            measurement = measurement.annotate(
                assumption="The lamp has kept its brightness since the white, which is "
                f"{age / timedelta(hours=1):.0f} hours old."
            )
    for warning in white.provenance.warnings:
        measurement = measurement.annotate(warning=f"In the white: {warning}")
    return replace(solution, values=values, estimate=estimate, measurement=measurement)


def validate_reflectance(values: np.ndarray) -> None:
    """Raise `UnusableMeasurementError` if areas of (H, W, bands) reflect more than a white."""
    stride = max(3, max(values.shape[:2]) // _MAX_SAMPLED_SIDE)
    samples = values[::stride, ::stride]
    if min(samples.shape) < 3:
        return
    # The minimum over adjacent samples and bands ignores noise, and ringing at edges.
    samples = np.minimum(samples[..., 1:], samples[..., :-1])
    samples = np.minimum(samples[1:], samples[:-1])
    samples = np.minimum(samples[:, 1:], samples[:, :-1])
    peaks = np.fmax.reduce(samples, axis=2)
    is_broad = (samples > _MAX_REFLECTANCE).mean(axis=2) >= _MIN_EXCESS_BAND_FRACTION
    is_excessive = is_broad | (peaks > _MAX_NARROW_REFLECTANCE)
    if (area := is_excessive.mean()) > _MAX_EXCESS_AREA:
        raise UnusableMeasurementError(
            f"Reflectance exceeds {_MAX_REFLECTANCE:g} in {area:.0%} of the field and reaches "
            f"{np.median(peaks[is_excessive]):.2f}, so there is no cube: the lamp, the iris or the "
            "filter has changed since the white, or the white was not of the white tile. Acquire a "
            "new white. For a sample that emits light or is glossy, set `fluorescent`."
        )


def _find_pattern(shots: tuple[Shot, ...], target: Shot) -> int | None:
    pattern = np.asarray(target.pattern)
    matches = (np.array_equal(np.asarray(shot.pattern), pattern) for shot in shots)
    return next((index for index, is_equal in enumerate(matches) if is_equal), None)

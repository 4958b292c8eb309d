"""Reconstruction of registered frames, with correction of changes between their shots."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from instrument.pipeline.block_model import BlockModel
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.motion import find_changed_readings, find_stale_readings, merge_newest_shot
from instrument.pipeline.protocols import CubeReconstructor
from instrument.pipeline.rectified import RectifiedMeasurement
from instrument.pipeline.shot_gains import (
    Gains,
    compute_level_error,
    estimate_scan_gains,
    estimate_shot_gains,
    normalize_gains,
)
from recon.solvers.scan import solve_scan
from recon.uncertainty.error_model import CubeEstimate
from recon.uncertainty.scan import estimate_scan_cube
from recon.uncertainty.white import add_scale_error

_MAX_GAIN_RATIO = 4.0
_GAIN_ROUND_COUNT = 2
"""The cube absorbs about a tenth of a gain error, so a large error takes a second round."""
_MAX_STALE_FRACTION = 0.7
"""Above this fraction of stale readings, the older shots are left out altogether."""


@dataclass(frozen=True, eq=False)
class Solution:
    """The cube `values` (H, W, bands), their `estimate` if requested, and the corrected input."""

    values: NDArray[np.float32]
    estimate: CubeEstimate | None
    measurement: RectifiedMeasurement

    def remove_padding(self) -> "Solution":
        """Return the solution, and its frames, without the measurement's `padding_px`."""
        if not (padding_px := self.measurement.padding_px):
            return self
        columns = slice(padding_px, -padding_px)
        values, estimate = np.ascontiguousarray(self.values[:, columns]), self.estimate
        if estimate is not None:
            estimate = estimate._replace(values=values, std=estimate.std[:, columns].copy())
        frames = self.measurement.frames[..., columns]
        return Solution(values, estimate, replace(self.measurement, frames=frames, padding_px=0))


def solve_measurement(
    measurement: RectifiedMeasurement,
    reconstructor: CubeReconstructor | None,
    with_std: bool,
    illuminant: np.ndarray | None = None,
) -> Solution:
    """Reconstruct the scene as it was at the newest shot.

    Unequal gains are divided out, and where the scene changed, the newest shot alone counts. Either
    needs further reconstructions. `illuminant` (bands,) is the mean spectrum of the white.
    """
    if measurement.is_scan:
        return _solve_scan(measurement, with_std)
    assert reconstructor is not None
    inputs = {"side_image": measurement.side_image, "illuminant": illuminant}
    masks, step, stale = measurement.model_masks, measurement.step, None
    if measurement.previous_frame is not None and len(masks) > 1:
        stale = find_changed_readings(measurement.frames[-1], measurement.previous_frame)
    used_shots = slice(-1 if stale is not None and stale.mean() > _MAX_STALE_FRACTION else 0, None)

    def reconstruct_shots(corrected: RectifiedMeasurement) -> tuple[Solution, NDArray[np.float32]]:
        frames = corrected.frames
        if stale is not None:
            frames = frames.copy()
            frames[:-1, stale] = np.nan
        frames, used_masks = frames[used_shots], masks[used_shots]
        if not with_std:
            return Solution(reconstructor(frames, used_masks, **inputs), None, corrected), frames
        estimate = reconstructor.estimate_cube(frames, used_masks, **inputs)
        return Solution(estimate.values, estimate, corrected), frames

    (solution, frames), gains = reconstruct_shots(measurement), None
    if len(frames) > 1:
        model = BlockModel.from_cube(solution.values, step)
        for _ in range(_GAIN_ROUND_COUNT):
            if (factors := estimate_shot_gains(frames, masks, model)) is None:
                break
            gains = normalize_gains(factors if gains is None else gains * factors)
            del solution, model
            solution, frames = reconstruct_shots(_divide_gains(measurement, gains))
            model = BlockModel.from_cube(solution.values, step)
        if stale is None and (stale := find_stale_readings(frames, masks, model)) is not None:
            # These readings are only suspect, so the newest shot's cube decides pixel by pixel.
            newest = reconstructor.estimate_cube(frames[-1:], masks[-1:], **inputs)
            is_suspect = merge_newest_shot(solution.values, newest, stale)
            if solution.estimate is not None:
                solution.estimate.std[is_suspect] = newest.std[is_suspect]
    if stale is not None:
        moved_fraction = float(stale.mean())
        annotated = solution.measurement.annotate(
            warning=f"The scene changed between shots in {moved_fraction:.0%} of the frame. Only "
            "the newest shot counts there.",
            moved_fraction=round(moved_fraction, 3),
        )
        solution = replace(solution, measurement=annotated)
    return _add_level_error(solution, gains)


def _solve_scan(measurement: RectifiedMeasurement, with_std: bool) -> Solution:
    gains = estimate_scan_gains(measurement.frames, measurement.masks, measurement.step)
    if gains is not None:
        measurement = _divide_gains(measurement, gains)
    arguments = (measurement.frames, measurement.masks, measurement.step)
    if not with_std:
        return Solution(solve_scan(*arguments), None, measurement)
    estimate = estimate_scan_cube(*arguments)
    return _add_level_error(Solution(estimate.values, estimate, measurement), gains)


def _divide_gains(measurement: RectifiedMeasurement, gains: Gains) -> RectifiedMeasurement:
    if (ratio := gains.max() / gains.min()) > _MAX_GAIN_RATIO:
        raise UnusableMeasurementError(
            f"Shot {gains.argmax() + 1} is {ratio:.1f} times as bright as shot "
            f"{gains.argmin() + 1}, above the limit of {_MAX_GAIN_RATIO:g}, so there is no cube. "
            "Keep the lamp, the exposure and the sample constant during a measurement."
        )
    frames = measurement.frames / gains.astype(np.float32)[:, None, None]
    return replace(measurement, frames=frames).annotate(
        warning=f"The light changed between shots, from {gains.min():.2f} to {gains.max():.2f} "
        "times the cube's level. Each shot's gain was divided out.",
        shot_gains=gains.round(4).tolist(),
    )


def _add_level_error(solution: Solution, gains: Gains | None) -> Solution:
    if gains is None or solution.estimate is None:
        return solution
    estimate = add_scale_error(solution.estimate, compute_level_error(gains))
    return replace(solution, estimate=estimate)

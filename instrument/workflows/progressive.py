"""Progressive acquisition: add shots to a measurement until its error meets a target."""

from collections.abc import Callable
from dataclasses import replace

from instrument.core.cube import Cube
from instrument.core.measurement import Measurement
from instrument.core.target_error import ErrorTarget, TargetStatus


class TargetErrorRule:
    """A stop rule that reconstructs the shots so far whenever the target could have been met."""

    def __init__(
        self,
        target: ErrorTarget,
        reconstruct_cube: Callable[[Measurement], Cube],
        on_estimate: Callable[[Cube, TargetStatus], None],
    ) -> None:
        self.target, self._reconstruct_cube = target, reconstruct_cube
        self._on_estimate = on_estimate
        self._next_shot_count = target.first_shot_count
        self.final_cube: Cube | None = None
        """The cube of the last measurement that this rule ended."""

    def __call__(self, measurement: Measurement) -> bool:
        """Return whether the target is met, or `max_shots` is reached."""
        shot_count = len(measurement.shots)
        if shot_count == 1:
            self._next_shot_count = min(self.target.first_shot_count, self.target.max_shots)
        if shot_count < self._next_shot_count:
            return False
        cube = self._reconstruct_cube(measurement)
        status = self.target.evaluate(cube, shot_count)
        self._next_shot_count = status.next_shot_count
        self._on_estimate(cube, status)
        if status.is_final:
            self.final_cube = cube
        return status.is_final


def annotate_target_status(cube: Cube, target: ErrorTarget, shot_count: int) -> Cube:
    """Return `cube` with its status under "target_error" in the details, and a warning if unmet."""
    status, provenance = target.evaluate(cube, shot_count), cube.provenance
    provenance = replace(
        provenance,
        details=provenance.details | {"target_error": status.to_dict()},
        warnings=provenance.warnings + (() if status.is_met else (status.format_message(),)),
    )
    return replace(cube, provenance=provenance)

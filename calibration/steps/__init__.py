"""The steps of a calibration, in the order in which they are run."""

from collections.abc import Iterable

from calibration.errors import CalibrationError
from calibration.steps import check, dark, dispersion, field, mapping, mask, settle, stray
from calibration.steps.base import CalibrationStep

STEPS = tuple(
    module.STEP for module in (dark, settle, mapping, mask, dispersion, stray, field, check)
)


def get_step(name: str) -> CalibrationStep:
    """Return the step called `name`. Raises `CalibrationError` if there is none."""
    for step in STEPS:
        if step.name == name:
            return step
    names = ", ".join(step.name for step in STEPS)
    raise CalibrationError(f"There is no calibration step {name!r}. Name one of {names}.")


def add_dependents(names: Iterable[str]) -> set[str]:
    """Return `names` and the names of all steps that depend on them, directly or not."""
    closure = set(names)
    for step in STEPS:
        if closure.intersection(step.dependencies):
            closure.add(step.name)
    return closure

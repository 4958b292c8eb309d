"""The stored result of a calibration step: a thumbnail, a plot, a value and a verdict."""

from dataclasses import dataclass
from typing import Literal

from calibration.encoding import Array

Verdict = Literal["pass", "warn", "fail"]
VERDICT_LABELS = {"pass": "Passed", "warn": "Passed with a warning", "fail": "Failed"}


@dataclass(frozen=True, eq=False)
class PlotSeries:
    """One labelled curve or point set. `x` and `y` have the same length."""

    label: str
    x: Array
    y: Array
    style: Literal["line", "points"] = "points"


@dataclass(frozen=True)
class StepPlot:
    """A plot, independent of any plotting library."""

    x_label: str
    y_label: str
    series: tuple[PlotSeries, ...]


@dataclass(frozen=True, eq=False)
class StepReport:
    """The result of one step. The field names are the keys of the calibration file.

    `number` is the value of the quantity `measure`, in `unit`, or None if it was not measured. The
    step warns above `warn_limit` and fails above `fail_limit`. `picture` is an 8-bit thumbnail of a
    frame. Older files have no limits and no `measured_utc`.
    """

    name: str
    title: str
    verdict: Verdict
    measure: str
    number: float | None
    unit: str
    message: str
    picture: Array
    plot: StepPlot | None = None
    warn_limit: float | None = None
    fail_limit: float | None = None
    measured_utc: str | None = None

    def format_result(self) -> str:
        """Return quantity, value, unit and limits, as in "RMS residual 0.03 px (limit 0.3)"."""
        quantity = self.measure[:1].upper() + self.measure[1:]
        if self.number is None:
            return f"{quantity} not measured"
        result = f"{quantity} {self.number:.3g} {self.unit}".rstrip()
        if self.warn_limit is None:
            return result if self.fail_limit is None else f"{result} (limit {self.fail_limit:.3g})"
        failure = "" if self.fail_limit is None else f", fails above {self.fail_limit:.3g}"
        return f"{result} (limit {self.warn_limit:.3g}{failure})"

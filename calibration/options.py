"""The options of a calibration run, and the illuminations that it requests."""

import math
from dataclasses import dataclass
from typing import Literal

from calibration.errors import CalibrationError

_LIMITS_NM = (200, 2500)
_MIN_FIELD_SIDE = 16


@dataclass(frozen=True)
class Illumination:
    """The state of the input: lens cap on, or the white tile under one line or the lamp."""

    kind: Literal["cap", "line", "lamp"]
    wavelength_nm: float = 0.0

    @property
    def name(self) -> str:
        """The name used in messages, such as "532 nm line"."""
        return f"{self.wavelength_nm:g} nm line" if self.kind == "line" else self.kind

    @property
    def prompt(self) -> str:
        """The instruction that tells the operator to set up this illumination."""
        if self.kind == "cap":
            return "Put the lens cap on."
        source = "the lamp and filter that you measure with" if self.kind == "lamp" else None
        return (
            "With the cap off, fill the view with the white tile and light it evenly with "
            f"{source or f'the {self.name} alone'}."
        )


@dataclass(frozen=True)
class CalibrationOptions:
    """Options of a run. `lines_nm` are fitted; `check_line_nm` is held out to test the result.

    `range_nm` gives the centres of the first and the last band. `bands` and `field` (rows, columns)
    are upper limits: the optics may allow less. Invalid values raise `CalibrationError`.
    """

    lines_nm: tuple[float, ...]
    check_line_nm: float | None = None
    range_nm: tuple[float, float] = (450.0, 650.0)
    bands: int = 28
    field: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        lines = [*self.lines_nm, *([] if self.check_line_nm is None else [self.check_line_nm])]
        for nm in (*lines, *self.range_nm):
            if not _LIMITS_NM[0] <= nm <= _LIMITS_NM[1]:
                raise CalibrationError(
                    f"{nm:g} is not a wavelength from {_LIMITS_NM[0]} to {_LIMITS_NM[1]} nm. "
                    "Give wavelengths in nanometres."
                )
        if repeated := [nm for nm in lines if lines.count(nm) > 1]:
            raise CalibrationError(
                f"{repeated[0]:g} nm is listed twice, so a wavelength may be typed wrongly. "
                "List each line once, the check line included."
            )
        if len(self.lines_nm) < 2:
            raise CalibrationError(
                f"`lines_nm` has {len(self.lines_nm)} wavelength(s). The dispersion fit needs two "
                "lines, and three to be verified."
            )
        if self.range_nm[0] >= self.range_nm[1]:
            raise CalibrationError(
                f"`range_nm` is {self.range_nm[0]:g} to {self.range_nm[1]:g} nm, so the band range "
                "is empty. Give the shorter wavelength first."
            )
        if self.bands < 2:
            raise CalibrationError(f"`bands` must be 2 or more, got {self.bands}.")
        if self.field and min(self.field) < _MIN_FIELD_SIDE:
            raise CalibrationError(
                f"`field` is too small: each side must be at least {_MIN_FIELD_SIDE} pixels, got "
                f"{self.field[0]} x {self.field[1]}."
            )

    @property
    def held_out_nm(self) -> float | None:
        """The line that no fit uses: the check line, or else one inner line of four or more."""
        if self.check_line_nm is not None or len(self.lines_nm) < 4:
            return self.check_line_nm
        inner = sorted(self.lines_nm)[1:-1]
        inner.remove(self.reference_nm)
        return inner[len(inner) // 2]

    @property
    def fitted_nm(self) -> list[float]:
        """The lines that the dispersion curve is fitted to, in ascending order."""
        return sorted(nm for nm in self.lines_nm if nm != self.held_out_nm)

    @property
    def reference_nm(self) -> float:
        """The line under which the map and the mask are measured: the most central one."""
        middle = math.sqrt(self.range_nm[0] * self.range_nm[1])
        lines = sorted(self.lines_nm)
        return min(lines[1:-1] or lines, key=lambda nm: abs(nm - middle))

    @property
    def reference_illumination(self) -> Illumination:
        """The illumination by the reference line."""
        return Illumination("line", self.reference_nm)

"""A spectrum as read from another program's file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from instrument.formats.limits import FormatError


@dataclass(frozen=True, eq=False)
class ReferenceSpectrum:
    """Finite `values` at ascending wavelengths. `unit` and `column` are the file's text, or ""."""

    wavelengths_nm: np.ndarray
    values: np.ndarray
    unit: str = ""
    column: str = ""
    """The heading, or the name of the spectrum in a file of several."""
    blank_row_count: int = 0
    """Rows that were skipped because they have no reading."""

    @classmethod
    def from_rows(
        cls, path: Path, wavelengths_nm: np.ndarray, values: np.ndarray, unit: str, column: str
    ) -> Self:
        """Sort the rows of `path` and drop those with NaN.

        Raises `FormatError` if fewer than two remain, or if they are several spectra in sequence.
        """
        is_valid = np.isfinite(wavelengths_nm) & np.isfinite(values)
        wavelengths_nm, values = wavelengths_nm[is_valid], values[is_valid].astype(float)
        if len(values) < 2:
            raise FormatError(f"{path} has fewer than two readings in {column or 'its spectrum'}.")
        has_duplicates = len(np.unique(wavelengths_nm)) < max(2, 0.6 * len(values))
        if has_duplicates or _has_overlapping_sweeps(wavelengths_nm):
            raise FormatError(
                f"{path} repeats its wavelengths, so it contains several spectra. "
                "Save each spectrum to its own file."
            )
        order = np.argsort(wavelengths_nm, kind="stable")
        return cls(wavelengths_nm[order], values[order], unit, column, int((~is_valid).sum()))

    def format_csv(self) -> str:
        """Return two columns with headings, which read back exactly and unambiguously."""
        unit = re.sub(r'[",;\t\n]', " ", self.unit)
        rows = zip(self.wavelengths_nm.tolist(), self.values.tolist(), strict=True)
        lines = [f"\ufeffwavelength_nm,value{f' [{unit}]' if unit else ''}"]
        return "\n".join(lines + [f"{nm!r},{value!r}" for nm, value in rows]) + "\n"


def _has_overlapping_sweeps(wavelengths_nm: np.ndarray) -> bool:
    """Return whether a few monotonic runs cover the range 1.5 times or more."""
    steps = np.diff(wavelengths_nm)
    forward = steps[steps * np.median(steps) > 0]
    return len(forward) >= 0.8 * len(steps) and abs(forward.sum()) > 1.5 * np.ptp(wavelengths_nm)

"""Fit of shift against wavelength, and plausibility tests of the stated wavelengths.

A prism's shift is nearly linear in 1 / nm^2. The linear model tests the lines; the stored curve
adds terms where the lines support them. `nm` is in ascending order and `shifts` is in pixels.
"""

import math
from itertools import combinations

import numpy as np
from numpy.polynomial import polynomial
from numpy.typing import NDArray

from calibration.geometry import DispersionCurve

TYPICAL_NONLINEARITY, MAX_NONLINEARITY = 0.015, 0.04
"""Deviations from linearity, as fractions of the shift from 450 to 650 nm. Flint glass gives
about 1 % and crown glass 3 %; 520 nm typed for 532 gives 7 %."""

_MAX_SCATTER = 0.01
_MEASUREMENT_ERROR_PX = 0.3


def fit_curve(nm: NDArray, shifts: NDArray, reference_nm: float) -> DispersionCurve:
    """Fit a polynomial in 1 / nm^2, of degree 1 to 3, that is zero at `reference_nm`."""
    x = _to_inverse_square(nm)
    centrality = np.max(0.5 - np.abs((x - x[0]) / (x[-1] - x[0]) - 0.5))
    degree = 1 if centrality < 0.2 else 2 if len(nm) < 8 else 3
    coefficients = polynomial.polyfit(x, shifts, degree)
    coefficients[0] -= polynomial.polyval(_to_inverse_square(reference_nm), coefficients)
    return DispersionCurve(coefficients.tolist(), nm.tolist(), verified=bool(centrality >= 0.1))


def compute_nonlinearity_px(nm: NDArray, shifts: NDArray) -> float:
    """Return the largest deviation of a line from a + b / nm^2 through the outer two."""
    x = _to_inverse_square(nm)
    chord = shifts[0] + (shifts[-1] - shifts[0]) * (x - x[0]) / (x[-1] - x[0])
    return float(np.abs(shifts - chord).max())


def compute_tolerance_px(nm: NDArray, shifts: NDArray, fraction: float) -> float:
    """Return `fraction` of the lines' span in pixels, scaled up for ranges beyond 450-650 nm."""
    range_factor = max(1, math.log(nm[-1] / nm[0]) / math.log(650 / 450)) ** 2
    return max(_MEASUREMENT_ERROR_PX, fraction * range_factor * abs(shifts[-1] - shifts[0]))


def is_prism_dispersion(
    nm: NDArray, shifts: NDArray, max_nonlinearity: float = MAX_NONLINEARITY
) -> bool:
    """Return whether `shifts` are monotonic, smooth and linear to within `max_nonlinearity`."""
    x = _to_inverse_square(nm)
    smooth = polynomial.polyval(x, polynomial.polyfit(x, shifts, min(2, len(nm) - 1)))
    return bool(
        np.all(np.diff(shifts) * np.sign(shifts[-1] - shifts[0]) > -0.05)
        and compute_nonlinearity_px(nm, shifts)
        <= compute_tolerance_px(nm, shifts, max_nonlinearity)
        and np.abs(shifts - smooth).max() <= compute_tolerance_px(nm, shifts, _MAX_SCATTER)
    )


def diagnose_lines(nm: NDArray, shifts: NDArray) -> str:
    """Describe the likeliest operator error for lines that fail `is_prism_dispersion`."""
    pairs = [list(pair) for pair in combinations(range(len(nm)), 2)]
    for pair in pairs:
        if abs(np.diff(shifts[pair])[0]) < _MEASUREMENT_ERROR_PX and np.ptp(nm[pair]) > 10:
            return (
                "The {:g} and {:g} nm lines have the same shift, so one source was used twice "
                "or a wavelength is typed wrongly.".format(*nm[pair])
            )
    swaps = []
    for pair in pairs:
        swapped = shifts.copy()
        swapped[pair] = shifts[pair[::-1]]
        if is_prism_dispersion(nm, swapped):
            swaps.append((compute_nonlinearity_px(nm, swapped), *nm[pair]))
    if swaps:
        return (
            "The {:g} and {:g} nm lines seem to be swapped: exchanged, they fit a prism. "
            "Otherwise a wavelength is typed wrongly.".format(*min(swaps)[1:])
        )
    corrections = []
    for suspect_index in range(len(nm)):
        other_nm, other_shifts = np.delete(nm, suspect_index), np.delete(shifts, suspect_index)
        line = polynomial.polyfit(other_shifts, _to_inverse_square(other_nm), 1)
        x = polynomial.polyval(shifts[suspect_index], line)
        if is_prism_dispersion(other_nm, other_shifts) and 0.8 < x < 9:
            corrections.append(
                f"the line given as {nm[suspect_index]:g} nm were {1000 / math.sqrt(x):.0f} nm"
            )
    hint = f" They would fit if {', or if '.join(corrections)}." if corrections else ""
    return (
        f"The lines do not fit a prism's dispersion: a wavelength seems to be typed wrongly.{hint}"
    )


def _to_inverse_square(nm: NDArray | float) -> NDArray:
    return (1000 / np.asarray(nm)) ** 2

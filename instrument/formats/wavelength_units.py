"""Wavelength units, as headers and column headings spell them."""

import re
from collections.abc import Callable

import numpy as np

from instrument.formats.limits import FormatError

PLAUSIBLE_RANGE_NM = (100.0, 30_000.0)

_WORD = r"(?<![^\W_])(?:{})(?![^\W_])"  # delimited by anything but a letter or a digit
_CONVERSIONS_TO_NM: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    _WORD.format("nm") + "|nanom": lambda values: values,
    _WORD.format("[uµμ\ufffd]m") + "|microm|micron": lambda values: values * 1e3,
    _WORD.format("Å|AA?|Ang") + "|ngstr": lambda values: values / 10,
    r"wave ?num|1/cm|cm\W{0,2}1": lambda values: 1e7 / values,
    r"^(?:mm|millimet\w+)$": lambda values: values * 1e6,
    r"^(?:cm|centimet\w+)$": lambda values: values * 1e7,
    r"^(?:m|meters?|metres?)$|[(\[]m[)\]]": lambda values: values * 1e9,
}


def convert_to_nm(values: np.ndarray, unit_text: str) -> np.ndarray | None:
    """Convert `values` from the unit that `unit_text` names. Return None if it names none."""
    for pattern, convert in _CONVERSIONS_TO_NM.items():
        if re.search(pattern, unit_text.strip(), re.IGNORECASE):
            with np.errstate(all="ignore"):
                return np.round(convert(np.asarray(values, float)), 9)
    return None


def is_plausible_nm(values: np.ndarray) -> bool:
    """Return whether all `values` are within `PLAUSIBLE_RANGE_NM`."""
    return bool(((values >= PLAUSIBLE_RANGE_NM[0]) & (values <= PLAUSIBLE_RANGE_NM[1])).all())


def require_unambiguous_nm(values: np.ndarray, source: object, remedy: str) -> None:
    """Raise `FormatError` if wavelengths that state no unit could be visible light in ångströms."""
    if values.size and values.min() >= 1700 and 3000 < values.max() <= PLAUSIBLE_RANGE_NM[1]:
        raise FormatError(
            f"The wavelengths of {source}, {values.min():g} to {values.max():g}, have no unit and "
            f"may be ångströms or nm. {remedy}"
        )


def infer_nm(values: np.ndarray, unit_text: str, source: object, remedy: str) -> np.ndarray | None:
    """Convert an array file's wavelengths to nm. Return None for band indices or other numbers.

    Without a unit, values below 30 are micrometres. Raises as `require_unambiguous_nm`.
    """
    values = np.asarray(values, float)
    if (converted := convert_to_nm(values, unit_text)) is None:
        if not values.size or (values.max() < 100 and (values == np.round(values)).all()):
            return None
        require_unambiguous_nm(values, source, remedy)
        converted = np.round(values * 1000, 9) if values.max() < 30 else values
    return converted if is_plausible_nm(converted) else None

"""Parses numbers with either decimal mark, thousands separators and a unit."""

import re
from collections.abc import Iterable
from typing import Literal

DecimalMark = Literal[".", ","]

_NUMBER = re.compile(
    r"([-+\N{MINUS SIGN}]?(?:\d+(?:[.,'\N{RIGHT SINGLE QUOTATION MARK}\s]\d+)*\.?|[.,]\d+)"
    r"(?:e[-+]?\d+)?)\s*(?:nm|%)?",
    re.IGNORECASE,
)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\N{RIGHT SINGLE QUOTATION MARK}](?=\d{3})")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_WITH_TYPO = re.compile(r"(?:[OolI]|\d[\d.,]*[^\d\s:/-])[\d.,]*")
_WELL_FORMED = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def extract_number(cell: str) -> str | None:
    """Return the number in `cell` without its unit and spacing, or None for other text."""
    if not (match := _NUMBER.fullmatch(cell)):
        return None
    digits = _SPACED_THOUSANDS.sub("", match[1].replace("\N{MINUS SIGN}", "-"))
    return digits if any(pattern.fullmatch(digits) for pattern in _WELL_FORMED.values()) else None


def is_mistyped(cell: str, neighbour: str) -> bool:
    """Return whether `cell` is a number with one wrong character, as long as `neighbour`."""
    is_similar = sum(map(str.isdigit, cell)) >= 2 and abs(len(cell) - len(neighbour)) <= 2
    return is_similar and bool(_NUMBER_WITH_TYPO.fullmatch(cell)) and not extract_number(cell)


def is_ambiguous(digits: str) -> bool:
    """Return whether the mark in `digits` may separate thousands, as in 1,234."""
    return bool(_AMBIGUOUS_NUMBER.fullmatch(digits))


def detect_decimal_mark(numbers: Iterable[str]) -> DecimalMark | None:
    """Return the decimal mark of the first unambiguous number, or None if there is none."""
    for digits in numbers:
        point, comma = (bool(pattern.fullmatch(digits)) for pattern in _WELL_FORMED.values())
        if point != comma:
            return "." if point else ","
    return None


def parse_float(digits: str, mark: DecimalMark) -> float | None:
    """Parse `digits`. Return None if they are not a number with the decimal mark `mark`."""
    if not _WELL_FORMED[mark].fullmatch(digits):
        return None
    return float(digits.replace("," if mark == "." else ".", "").replace(mark, "."))

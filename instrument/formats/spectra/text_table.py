"""Finds the table of numbers in a text file, among titles, settings and footers."""

import csv
import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise, zip_longest
from pathlib import Path

import numpy as np

from instrument.formats.limits import FormatError, translate_read_errors
from instrument.formats.spectra.text_numbers import (
    DecimalMark,
    detect_decimal_mark,
    extract_number,
    is_ambiguous,
    is_mistyped,
    parse_float,
)

_SEPARATORS = ("\t", ";", "|", " ", ",")  # the comma last, since it may be the decimal mark
_SAMPLE_LINE_COUNT = 400
# Full-width digits and no-break spaces become plain. A unit's micro sign and exponents stay.
_COMPATIBILITY_TEXT = re.compile(r"[^\x00-\x7fµ²³¹⁻]+")
_WORD = re.compile(r'"[^"]*"|[^\s(\[]\S*(?:\s+(?:[(\[][^)\]]*[)\]]|(?:nm|%)(?!\S)))?|\S+')
_NOT_A_NUMBER = r"#\S+[!?]|[-+#]?(?:nan|inf(?:inity)?|\N{INFINITY}|n/?a|null|none|1\.#\w+)"
_NO_READING = re.compile(rf"|-+|#.*|{_NOT_A_NUMBER}", re.IGNORECASE)
_HEADING_AS_COMMENT = re.compile(rf"^(?!(?:{_NOT_A_NUMBER})(?!\w))# ?(?=[^\W\d])", re.IGNORECASE)
_UNITS = re.compile(r"[(\[].*[)\]]|nm|%|-", re.IGNORECASE)

_Row = tuple[int, list[str]]  # a line's number and its cells


@dataclass(frozen=True)
class Table:
    """The numeric rows of a text file. `names` has each column's heading, or ""."""

    path: Path
    separator: str
    names: list[str]
    rows: list[_Row]
    numeric_columns: list[int]
    decimal: DecimalMark | None

    def get_cells(self, column: int) -> list[str]:
        """Return the text of each row in `column`, which counts from 0."""
        return [cells[column] if column < len(cells) else "" for _, cells in self.rows]

    def parse_column(self, column: int, fallback: DecimalMark | None = None) -> np.ndarray:
        """Return `column` as floats, with NaN for blanks. Raises `FormatError` for other text.

        `fallback` is the decimal mark if no number in the file determines it.
        """
        cells = self.get_cells(column)
        digits = [extract_number(cell) for cell in cells]
        mark = (
            self.decimal
            or detect_decimal_mark(filter(None, digits))
            or self._file_decimal_mark
            or fallback
        )
        mark = mark or self._get_default_mark(digits)
        values = np.full(len(cells), np.nan)
        for index, (cell, number) in enumerate(zip(cells, digits, strict=True)):
            if number and (value := parse_float(number, mark)) is not None:
                values[index] = value
            elif not _NO_READING.fullmatch(cell):
                raise FormatError(
                    f"Line {self.rows[index][0]} of {self.path} has {cell[:40]!r} where a number "
                    f"with the decimal mark '{mark}' is expected. Correct or delete that line."
                )
        return values

    @cached_property
    def _file_decimal_mark(self) -> DecimalMark | None:
        numbers = (extract_number(cell) for _, cells in self.rows for cell in cells)
        return detect_decimal_mark(filter(None, numbers))

    def _get_default_mark(self, digits: list[str | None]) -> DecimalMark:
        """Return ".", unless a mark may separate thousands: then raise `FormatError`."""
        has_integers = any(number and number.isdigit() for number in digits)
        for (line, _), number in zip(self.rows, digits, strict=True):
            is_suspect = "," in (number or "") or (has_integers and self.separator == ";")
            if number and is_suspect and is_ambiguous(number):
                raise FormatError(
                    f"On line {line} of {self.path}, {number} may have decimals or thousands, and "
                    "no other number determines which. Run `instrument spectrum` with `decimal`; "
                    "with `output_path` it saves a copy that every command reads."
                )
        return "."


def find_table(
    path: Path,
    text: str,
    min_column_count: int,
    decimal: DecimalMark | None = None,
    allow_blanks: bool = True,
) -> Table | None:
    """Return the table with at least `min_column_count` numeric columns, or None.

    A table with one spectrum per line is transposed. Raises `FormatError` for a mistyped number,
    for a second table, and unless `allow_blanks` for a row that lacks a number.
    """
    text = _COMPATIBILITY_TEXT.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    with translate_read_errors(path):
        separator = _detect_separator([line for _, line in lines], min_column_count)
        rows = _transpose_if_wide(
            [(number, _split_cells(line, separator)) for number, line in lines]
        )
    layouts = [_find_numeric_columns(cells) for _, cells in rows]
    most_common = Counter(
        layout for layout in layouts if len(layout) >= min_column_count
    ).most_common(1)
    if not most_common:
        return None
    typical = most_common[0][0]
    _reject_malformed_rows(path, rows, layouts, typical, allow_blanks)

    # A line or two of numbers set apart by text is part of the title or the footer.
    runs = [list(run) for _, run in groupby(range(len(rows)), lambda i: typical[0] in layouts[i])]
    runs = [run for run in runs if any(layouts[i] == typical for i in run)]
    runs = [run for run in runs if len(run) > 2] or [max(runs, key=len)]
    _reject_second_table(path, [[rows[i] for i in run] for run in runs], typical[0])
    first = next(i for i in runs[0] if len(set(layouts[i]) & set(typical)) >= min_column_count)
    body = [rows[i] for i in range(first, runs[-1][-1] + 1) if set(layouts[i]) & set(typical)]
    names = _find_headings([cells for _, cells in rows[:first] if any(cells)], typical)
    number_counts = Counter(
        column for layout in layouts[first : runs[-1][-1] + 1] for column in layout
    )
    numeric = sorted(
        {*typical, *(column for column, n in number_counts.items() if n > len(body) / 10)}
    )
    if separator == ",":
        _reject_split_numbers(path, body, len(names) or len(rows[first][1]))
    return Table(path, separator, names + [""] * (numeric[-1] + 1), body, numeric, decimal)


def _detect_separator(lines: list[str], min_column_count: int) -> str:
    """Return the first that finds 40 % of the most numbers; splitting at commas doubles them."""
    sample = lines[:: len(lines) // _SAMPLE_LINE_COUNT + 1]
    counts = {}
    for separator in _SEPARATORS:
        row_counts = (len(_find_numeric_columns(_split_cells(line, separator))) for line in sample)
        counts[separator] = sum(count for count in row_counts if count >= min_column_count)
    return next(mark for mark, count in counts.items() if count >= 0.4 * max(counts.values()))


def _split_cells(line: str, separator: str) -> list[str]:
    line = _HEADING_AS_COMMENT.sub("", line)
    if separator == " ":
        return [word.strip('"') for word in _WORD.findall(line)]
    if '"' in line:
        return [
            c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    return [cell.strip() for cell in line.split(separator)]


def _find_numeric_columns(cells: list[str]) -> tuple[int, ...]:
    return tuple(column for column, cell in enumerate(cells) if extract_number(cell))


def _transpose_if_wide(rows: list[_Row]) -> list[_Row]:
    """Transpose a table whose few lines are each a whole spectrum."""
    max_width = max((len(cells) for _, cells in rows), default=0)
    if max_width <= len(rows) and max_width < 50:
        return rows
    wide_rows = [row for row in rows if len(_find_numeric_columns(row[1])) > max_width / 2]
    if not wide_rows or max_width <= 2 * len(wide_rows):
        return rows
    transposed = zip_longest(*(cells for _, cells in wide_rows), fillvalue="")
    return [(wide_rows[-1][0], list(cells)) for cells in transposed]


def _find_headings(above: list[list[str]], numeric: tuple[int, ...]) -> list[str]:
    """Return the line just above the numbers, joined to its line of units if it has one."""
    if len(above) > 1 and _find_numeric_columns(above[-1]):  # a first row with a blank in it
        above = above[:-1]
    if not above or len(above[-1]) < 2:
        return above[-1] if above and numeric == (0,) else []
    upper, last = [[], *above][-2:]
    if _UNITS.fullmatch(last[0]) and len(upper) == len(last) and not _find_numeric_columns(upper):
        units = [unit if not unit or unit[0] in "([" else f"[{unit}]" for unit in last]
        return [f"{name} {unit}".strip() for name, unit in zip(upper, units, strict=True)]
    return last


def _reject_malformed_rows(
    path: Path,
    rows: list[_Row],
    layouts: list[tuple[int, ...]],
    typical: tuple[int, ...],
    allow_blanks: bool,
) -> None:
    """Raise `FormatError` for a row with one bad number, which would be skipped as a title."""
    for pair in pairwise(range(len(rows))):
        for index, neighbour in (pair, pair[::-1]):
            if layouts[neighbour] != typical or layouts[index] == typical:
                continue
            (line, cells), others = rows[index], rows[neighbour][1]
            non_numeric = [column for column in typical if column not in layouts[index]]
            if len(non_numeric) != 1 or len(cells) != len(others):
                continue
            cell = cells[non_numeric[0]]
            is_blank_or_annotated = non_numeric[0] != typical[0] and (
                not cell or re.search(r"\d{3}", cell)
            )
            is_missing = is_blank_or_annotated or re.fullmatch(_NOT_A_NUMBER, cell, re.IGNORECASE)
            if (is_missing and not allow_blanks) or is_mistyped(cell, others[non_numeric[0]]):
                raise FormatError(
                    f"Line {line} of {path} has {cell[:40]!r} where the adjacent line has a "
                    "number. Correct or delete that line."
                )


def _reject_second_table(path: Path, runs: list[list[_Row]], column: int) -> None:
    """Raise `FormatError` if a later run of rows restarts at the first run's value of `column`."""
    for run in runs[1:]:
        if run[0][1][column] == runs[0][0][1][column]:
            raise FormatError(
                f"{path} contains several spectra: a second table starts on line {run[0][0]}. "
                "Save the table that you need, with its heading, to its own file."
            )


def _reject_split_numbers(path: Path, body: list[_Row], width: int) -> None:
    for line, cells in body:
        if any(cell.isdigit() for cell in cells[width:]):
            raise FormatError(
                f"Line {line} of {path} has more than {width} columns, so a comma there may be a "
                "separator or part of a number. Save the file with semicolons or tabs."
            )

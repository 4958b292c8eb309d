"""ENVI files: a text header beside a file of raw numbers."""

import glob
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from instrument.formats.limits import FormatError, read_text, require_size_within_limit
from instrument.formats.wavelength_units import infer_nm

HEADER_SUFFIX = ".hdr"

_FIELD = re.compile(r"^([^=;\n]+)=[ \t]*(\{[^}]*\}?|.*)", re.MULTILINE)
_DATA_SUFFIXES = (".img", "", ".dat", ".raw", ".bin", ".bsq", ".bil", ".bip", ".hyspex", ".sli")
_AXIS_ORDERS = {"bip": (0, 1, 2), "bil": (0, 2, 1), "bsq": (2, 0, 1)}  # of lines, samples, bands


@dataclass(frozen=True)
class EnviHeader:
    """The fields of the header at `path`, with lower-case names and without braces."""

    path: Path
    fields: dict[str, str]

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Parse `path`. Raises `FormatError` if it is not an ENVI header."""
        text = read_text(path).lstrip()
        if not text.startswith("ENVI"):
            raise FormatError(f"{path} is not an ENVI header: its first line is not 'ENVI'.")
        fields = {}
        for name, value in _FIELD.findall(re.sub(r"(?m)^;.*", "", text)):
            if value.startswith("{") and not value.endswith("}"):
                raise FormatError(f"In {path}, '{name.strip()}' has no closing brace. Add it.")
            fields[" ".join(name.lower().split())] = value.strip("{}").strip()
        return cls(path, fields)

    @property
    def shape(self) -> tuple[int, int, int]:
        """Lines, samples, bands."""
        lines, samples, bands = map(self._get_integer, ("lines", "samples", "bands"))
        return lines, samples, bands

    @property
    def is_library(self) -> bool:
        """Whether each line is a spectrum, along the samples."""
        return "spectral library" in self.fields.get("file type", "").lower()

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What `read_values` assumes where the header is silent."""
        if "byte order" in self.fields or self.fields.get("data type") == "1":
            return ()
        return (f"{self.path.name} has no 'byte order' line, so the data are little-endian.",)

    def get_list(self, name: str) -> list[str]:
        """Return the comma-separated items of a field, or [] if it is absent."""
        text = self.fields.get(name, "").rstrip(", \n")
        return [item.strip() for item in text.split(",")] if text else []

    def get_numbers(self, name: str, count: int | None = None) -> np.ndarray | None:
        """Return a field's numbers, or None if it is absent. One number is repeated `count` times.

        Raises `FormatError` if the field has other text, or another number of values.
        """
        try:
            numbers = np.array(self.fields.get(name, "").replace(",", " ").split(), float)
        except ValueError as error:
            raise FormatError(f"In {self.path}, '{name}' must be numbers ({error}).") from error
        if count is None or not numbers.size:
            return numbers if numbers.size else None
        if numbers.size not in (1, count):
            raise FormatError(
                f"In {self.path}, '{name}' has {numbers.size} values, expected {count}. Correct "
                "that line; its decimal mark must be a point."
            )
        return np.broadcast_to(numbers, count)

    def get_wavelengths_nm(self) -> np.ndarray | None:
        """Return the band centres in nm, or None if the header has none or only band indices."""
        values, unit = self.get_numbers("wavelength"), self.fields.get("wavelength units", "")
        if values is None or re.match(r"index|[gm]hz", unit, re.IGNORECASE):
            return None
        remedy = "Set 'wavelength units = Angstroms' or 'Nanometers' in the header."
        return infer_nm(values, unit, self.path, remedy)

    def get_fwhm_nm(self) -> np.ndarray | None:
        """Return the band widths in nm, or None. They share the unit of the wavelengths."""
        wavelengths_nm, widths = self.get_wavelengths_nm(), self.get_numbers("fwhm")
        if wavelengths_nm is None or widths is None or widths.size not in (1, wavelengths_nm.size):
            return None
        return widths * np.round(wavelengths_nm / self.get_numbers("wavelength"), 9)

    def find_data_path(self) -> Path:
        """Return the data file: the header's stem with any suffix.

        Raises `FormatError` if there is none, or if its size contradicts the header.
        """
        stem = self.path.stem
        byte_count = math.prod(self.shape) * self._get_dtype().itemsize
        expected_size = self._get_integer("header offset", 0) + byte_count
        names = (stem + case for suffix in _DATA_SUFFIXES for case in (suffix, suffix.upper()))
        candidates = [path for path in map(self.path.with_name, names) if path.is_file()]
        matches = [path for path in candidates if path.stat().st_size == expected_size][:1] or [
            path
            for path in self.path.parent.glob(f"{glob.escape(stem)}.*")
            if path.stem == stem and path != self.path and path.stat().st_size == expected_size
        ]
        if len(matches) > 1 or not (matches or candidates):
            problem = "several possible data files" if matches else "no data file"
            raise FormatError(f"{self.path} has {problem}. Name its data file {stem}.img.")
        path = (matches or candidates)[0]
        if not expected_size <= (size := path.stat().st_size) < expected_size + byte_count / 4:
            relation = "shorter" if size < expected_size else "longer"
            raise FormatError(
                f"{path} is {relation} than {self.path.name} states: {size:,} bytes, expected "
                f"{expected_size:,}. Check that both files are complete and belong together."
            )
        return path

    def read_values(self) -> np.ndarray:
        """Return the (lines, samples, bands) values, after gain, offset and scale factor.

        The ignore value becomes NaN. Raises `FormatError` if a required field is missing.
        """
        shape = self.shape
        require_size_within_limit(shape, str(self.path))
        is_order_irrelevant = shape[2] == 1 or shape[0] == shape[1] == 1
        interleave = self.fields.get("interleave", "bsq" if is_order_irrelevant else "").lower()
        if interleave not in _AXIS_ORDERS:
            raise FormatError(f"{self.path} needs the line 'interleave = bsq', 'bil' or 'bip'.")
        order, offset = _AXIS_ORDERS[interleave], self._get_integer("header offset", 0)
        stored = np.fromfile(self.find_data_path(), self._get_dtype(), math.prod(shape), "", offset)
        if self.assumptions and _is_byte_swapped(stored):
            raise FormatError(
                f"{self.path} has no 'byte order' line, and its values look big-endian. Add the "
                "line 'byte order = 1', or 'byte order = 0' if they are little-endian."
            )
        values = stored.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        if (ignored := self.get_numbers("data ignore value", 1)) is not None:
            values = np.where(values == float(ignored[0]), np.float32("nan"), values)
        for name, count, operation in (
            ("data gain values", shape[2], np.multiply),
            ("data offset values", shape[2], np.add),
            ("reflectance scale factor", 1, np.divide),
        ):
            if (operand := self.get_numbers(name, count)) is not None:
                if operation is np.divide and not operand[0] > 0:
                    raise FormatError(f"In {self.path}, '{name}' must be positive.")
                values = operation(values, operand.astype(np.float32))
        return values

    def _get_integer(self, name: str, default: int | None = None) -> int:
        text = self.fields.get(name, str(default))
        if not text.isdecimal():
            raise FormatError(f"{self.path} needs the line '{name} = N', with a whole number.")
        return int(text)

    def _get_dtype(self) -> np.dtype:
        from spectral.io.envi import envi_to_dtype

        if (code := str(self._get_integer("data type"))) not in envi_to_dtype:
            raise FormatError(f"{self.path} has the unknown 'data type = {code}'.")
        is_big_endian = self._get_integer("byte order", 0)
        return np.dtype(envi_to_dtype[code]).newbyteorder(">" if is_big_endian else "<")


def find_header_path(path: Path) -> Path | None:
    """Return `path` if it is a header, else the header of the data file `path`, else None."""
    if path.suffix.lower() == HEADER_SUFFIX:
        return path
    names = (stem + end for stem in (path.name, path.stem) for end in (".hdr", ".HDR"))
    for header_path in filter(Path.is_file, (path.parent / name for name in names)):
        try:
            if EnviHeader.from_file(header_path).find_data_path().samefile(path):
                return header_path
        except (FormatError, OSError):
            if path.suffix.lower() in _DATA_SUFFIXES:
                return header_path  # reading it reports the fault
    return None


def format_header(
    shape: tuple[int, ...], wavelengths_nm: np.ndarray, fields: Mapping[str, object]
) -> str:
    """Return the header for little-endian float32 (lines, samples, bands) values in C order."""
    standard_fields = {
        "samples": shape[1],
        "lines": shape[0],
        "bands": shape[2],
        "header offset": 0,
        "file type": "ENVI Standard",
        "data type": 4,
        "interleave": "bip",
        "byte order": 0,
        "wavelength units": "Nanometers",
        "wavelength": format_list(np.asarray(wavelengths_nm, float).tolist()),
    }
    lines = (f"{name} = {value}\n" for name, value in {**standard_fields, **fields}.items())
    return "ENVI\n" + "".join(lines)


def format_list(items: Iterable[object]) -> str:
    """Format `items` as an ENVI list."""
    return "{" + ", ".join(map(str, items)) + "}"


def escape_text(text: str) -> str:
    """Return one line of ASCII without braces, so that no text can end or start a field."""
    return text.encode("unicode_escape").decode().replace("{", r"\x7b").replace("}", r"\x7d")


def unescape_text(text: str) -> str:
    """Invert `escape_text`."""
    return text.encode("latin-1", "backslashreplace").decode("unicode_escape")


def _is_byte_swapped(values: np.ndarray) -> bool:
    """Return whether the opposite byte order gives far more plausible values."""

    def compute_implausibility(sample: np.ndarray) -> float:
        if sample.dtype.kind != "f":
            return float(np.abs(np.diff(sample.astype(float), prepend=0)).mean())
        with np.errstate(invalid="ignore"):
            magnitudes = np.abs(sample)
            return float((((magnitudes < 1e-25) & (sample != 0)) | (magnitudes > 1e25)).mean())

    sample = values[len(values) // 2 :][:65536]
    return compute_implausibility(sample) > 2 * compute_implausibility(sample.byteswap())

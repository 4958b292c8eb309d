"""JCAMP-DX spectra, decoded by the jcamp library."""

import io
import re
from contextlib import redirect_stdout
from pathlib import Path

from instrument.formats.limits import FormatError, translate_read_errors
from instrument.formats.spectra.reference import ReferenceSpectrum
from instrument.formats.wavelength_units import convert_to_nm, is_plausible_nm

_MAX_POINT_COUNT = 1_000_000
_LABEL = re.compile(r"^[ \t]*##([^=\n]*)=(.*)", re.MULTILINE)
_DATA_LABELS = ("XYDATA", "XYPOINTS")
_NUMERIC_LABELS = ("FIRSTX", "LASTX", "NPOINTS", "XFACTOR", "YFACTOR")
_DECIMAL_COMMA_PAIR = re.compile(r"^[ \t]*(\d+),(\d+)[,;\s]\s*(-?\d+)(?:,(\d\S*))?[ \t]*$", re.M)
_DUPLICATED_TOKEN = re.compile(r"([ ,+@%A-Ra-r-][\d.]*)([S-Zs])(\d*)")
_DIFFERENCE_THEN_ABSOLUTE = re.compile(r"[%J-Rj-r][\d.]*(?:[@A-Ia-i+,-]| +\S)")


def is_jcamp(text: str) -> bool:
    """Return whether `text` has a JCAMP-DX data table."""
    return bool(re.search(r"(?im)^[ \t]*##(?:JCAMP.?DX|XY.?DATA|XY.?POINTS)[ \t]*=", text))


def parse_jcamp(path: Path, text: str) -> list[ReferenceSpectrum]:
    """Return the spectrum of each block, named by its title.

    Raises `FormatError` if there is none, or if one is incomplete or not against wavelength.
    """
    parts = _LABEL.split(re.sub(r"\$\$.*", "", text))[1:]
    spectra = []
    labels: dict[str, str] = {}
    for label, value, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        label = re.sub(r"[\s/_-]", "", label).upper()
        if label == "TITLE":
            labels = {}
        labels[label] = value.strip()
        if label in _DATA_LABELS:
            with translate_read_errors(path):
                spectra.append(_parse_block(path, labels, re.sub(r"\s", "", value).upper(), body))
    if not spectra:
        raise FormatError(
            f"{path} is a JCAMP-DX file without ##XYDATA or ##XYPOINTS, such as a peak table. "
            "Export the spectrum in one of those forms, or as CSV."
        )
    return spectra


def _parse_block(path: Path, labels: dict[str, str], form: str, body: str) -> ReferenceSpectrum:
    import jcamp

    numbers = {name: labels[name].replace(",", ".") for name in _NUMERIC_LABELS if labels.get(name)}
    point_count = int(float(numbers.get("NPOINTS", 0)))
    if point_count > _MAX_POINT_COUNT:
        raise FormatError(f"{path} exceeds the size limit of {_MAX_POINT_COUNT:,} points.")
    if form == "(XY..XY)":
        body = _DECIMAL_COMMA_PAIR.sub(lambda m: f"{m[1]}.{m[2]} {m[3]}.{m[4] or 0}", body)
        lines = [line.replace(";", " ").replace(",", " ") for line in body.splitlines()]
        point_count = point_count or sum(len(line.split()) for line in lines) // 2
    elif form == "(X++(Y..Y))" and {"FIRSTX", "LASTX", "NPOINTS"} <= numbers.keys():
        lines = _expand_duplicates(body, point_count).splitlines()
        if _DIFFERENCE_THEN_ABSOLUTE.search("\n".join(lines)):  # which the library misreads
            raise FormatError(f"{path} mixes DIF and absolute values in a line. Export it as CSV.")
        numbers["NPOINTS"] = str(point_count)
    else:
        raise FormatError(
            f"{path} has JCAMP-DX data of the form {form[:40]}. Supported are (XY..XY), and "
            "(X++(Y..Y)) with ##FIRSTX, ##LASTX and ##NPOINTS."
        )
    header = [f"##{name}={value}" for name, value in numbers.items()]
    with redirect_stdout(io.StringIO()) as diagnostics:  # the library prints its failed checks
        block = jcamp.read([*header, f"##XYDATA={form}", *lines])
    if not len(block["x"]) == len(block["y"]) == point_count or "Y-Check" in diagnostics.getvalue():
        raise FormatError(
            f"{path} has {len(block['y'])} readable values, expected {point_count}, or fails its "
            "own check values. Copy it again, or export it as CSV."
        )
    wavelengths_nm = convert_to_nm(block["x"], x_unit := labels.get("XUNITS", ""))
    is_raman = "RAMAN" in labels.get("DATATYPE", "").upper()
    if wavelengths_nm is None or is_raman or not is_plausible_nm(wavelengths_nm):
        raise FormatError(
            f"The axis of {path} (##XUNITS={x_unit}) is not a wavelength from 100 to 30000 nm. "
            "Export the spectrum against wavelength."
        )
    unit = labels.get("YUNITS", "")
    unit = "%" if "%" in unit else unit
    return ReferenceSpectrum.from_rows(
        path, wavelengths_nm, block["y"], unit, labels.get("TITLE", "")
    )


def _expand_duplicates(body: str, point_count: int) -> str:
    """Expand DUP counts, which the library decodes only as one digit after a difference."""
    remaining_count = point_count

    def repeat_token(match: re.Match[str]) -> str:
        nonlocal remaining_count
        count = int(f"{'STUVWXYZs'.index(match[2]) + 1}{match[3]}")
        remaining_count -= count - 1
        if remaining_count < 0 or len(match[1]) > 40:
            raise ValueError("its repeat counts exceed ##NPOINTS")
        return match[1] * count

    return _DUPLICATED_TOKEN.sub(repeat_token, body)

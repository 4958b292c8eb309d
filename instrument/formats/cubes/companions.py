"""The files that belong to one cube file, beside the one that the user names."""

from contextlib import suppress
from pathlib import Path

from instrument.formats.cubes.envi import HEADER_SUFFIX, EnviHeader, find_header_path
from instrument.formats.limits import FormatError

COMPANION_ARRAYS = ("missing", "std")
"""The `Cube` attributes that ENVI and TIFF store in files of their own."""
SINGLE_ARRAY_SUFFIXES = (HEADER_SUFFIX, ".tif", ".tiff")


def get_companion_path(path: Path, attribute: str) -> Path:
    """Return the TIFF file that holds one of `COMPANION_ARRAYS` for the cube file `path`."""
    return path.with_name(f"{path.name}.{attribute}.tif")


def is_companion_file(path: Path) -> bool:
    """Return whether `path` has the name of a companion file, and so is no cube or frame."""
    return path.name.endswith(tuple(f".{attribute}.tif" for attribute in COMPANION_ARRAYS))


def get_output_files(path: Path) -> list[Path]:
    """Return every file that writing a cube to `path` may create, replace or delete."""
    suffix = path.suffix.lower()
    data_files = [path.with_suffix(".img")] if suffix == HEADER_SUFFIX else []
    attributes = COMPANION_ARRAYS if suffix in SINGLE_ARRAY_SUFFIXES else ()
    return [path, *data_files, *(get_companion_path(path, name) for name in attributes)]


def get_input_files(path: Path) -> list[Path]:
    """Return every file that reading the array file or band directory `path` may open."""
    if path.is_dir():
        return [path, *list_band_files(path)]
    files = [path]
    if header_path := find_header_path(path):
        files.append(header_path)
        with suppress(FormatError):
            files.append(EnviHeader.from_file(header_path).find_data_path())
    return files + [get_companion_path(header_path or path, name) for name in COMPANION_ARRAYS]


def list_band_files(directory: Path) -> list[Path]:
    """Return the numbered PNG files of a CAVE scene, which may be nested twice, in band order."""
    nested = directory / directory.name
    files = (nested if nested.is_dir() else directory).glob("*[0-9].png")
    return sorted(files, key=lambda file: (len(file.name), file.name))  # band 2 before band 10

"""Export of a cube in the format that a suffix selects, the PNG summary included."""

from pathlib import Path

from instrument.core.cube import Cube
from instrument.formats.cubes.writers import CUBE_SUFFIXES, write_cube
from instrument.formats.limits import FormatError
from instrument.storage import require_absent, write_file

EXPORT_SUFFIXES = (*CUBE_SUFFIXES, ".png")


def check_export_path(path: Path, *, overwrite: bool = False) -> None:
    """Raise `FormatError` for an unknown suffix, and `StorageError` if `path` exists."""
    if path.suffix.lower() not in EXPORT_SUFFIXES:
        raise FormatError(
            f"{path} names no format. Use the suffix .hdr (ENVI), .mat, .npz, .tif or .png."
        )
    if not overwrite:
        require_absent(path)


def export_cube(cube: Cube, path: Path, *, overwrite: bool = False) -> None:
    """Write `cube` to `path` atomically. Raises as `check_export_path` does."""
    check_export_path(path, overwrite=overwrite)
    if path.suffix.lower() == ".png":
        from instrument.reports.summary import render_summary_png

        write_file(path, render_summary_png(cube), overwrite=overwrite)
    else:
        write_cube(cube, path, overwrite=overwrite)

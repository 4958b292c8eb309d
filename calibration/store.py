"""Locations of calibration files. A rig's directory keeps all of its calibrations."""

import re
from pathlib import Path

from calibration.encoding import MAX_FILE_BYTES
from calibration.errors import CalibrationError


def find_latest_path(directory: Path) -> Path | None:
    """Return the calibration file with the highest number in `directory`, or None."""
    return max(_list_numbered_paths(directory).items(), default=(0, None))[1]


def get_next_path(directory: Path) -> Path:
    """Return the path for a new calibration. Files are numbered, since clocks can be set back."""
    return directory / f"calibration-{max(_list_numbered_paths(directory), default=0) + 1:04d}.json"


def get_shipped_path(preset: str) -> Path:
    """Return the path of the calibration shipped for the default seed of a simulator `preset`."""
    return Path(__file__).parent / "shipped" / f"{preset}.json"


def read_file(path: Path) -> bytes:
    """Return the bytes of `path`. Raises `CalibrationError` if it is unreadable or too large."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise CalibrationError(
                f"{path} is over {MAX_FILE_BYTES >> 20} MiB, too large to be a calibration. "
                "Name a file that `instrument calibrate` wrote."
            )
        return path.read_bytes()
    except OSError as error:
        raise CalibrationError(
            f"Cannot read the calibration {path}: {error.strerror}. "
            "Check the path, or run `instrument calibrate`."
        ) from error


def _list_numbered_paths(directory: Path) -> dict[int, Path]:
    matches = (
        re.fullmatch(r"calibration-(\d+)\.json", path.name) for path in directory.glob("*.json")
    )
    return {int(match[1]): directory / match[0] for match in matches if match}

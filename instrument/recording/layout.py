"""The paths and the size limits of the files in a recording."""

import os
import re
from pathlib import Path
from typing import NamedTuple

MANIFEST = "manifest.json"
CALIBRATION = "calibration.json"
WHITE = "white.zip"
SPARE = "spare"
"""The directory with a second copy of each file that every measurement depends on."""
SHOTS = "shots"
EVENTS = "events"
LOCK = ".lock"

MAX_SHOTS = 4096
MAX_SIDE = 16384
MAX_FILE_BYTES = 2 * 2**30
MAX_JSON_BYTES = 2**20
MAX_TEXT_CHARACTERS = 20_000

_SHOT_NAME = re.compile(r"([0-9]{6,9})-([0-9]{1,4})of([0-9]{1,4})\.npz")


class ShotIndex(NamedTuple):
    """Shot number `shot` of the `shot_count` of a `measurement`. Numbers start at 1."""

    measurement: int
    shot: int
    shot_count: int

    def get_path(self, recording_directory: Path) -> Path:
        """Return the path of the shot's file."""
        name = f"{self.measurement:06d}-{self.shot}of{self.shot_count}.npz"
        return recording_directory.joinpath(SHOTS, f"{self.measurement // 1000:03d}", name)


def get_event_path(recording_directory: Path, number: int) -> Path:
    """Return the path of the event with this `number`."""
    return recording_directory / EVENTS / f"{number:06d}.json"


def list_shots(recording_directory: Path) -> list[ShotIndex]:
    """List the shots that have a file, in acquisition order. Only file names are read."""
    names = (name for *_, names in os.walk(recording_directory / SHOTS) for name in names)
    matches = filter(None, map(_SHOT_NAME.fullmatch, names))
    indices = {ShotIndex(*map(int, match.groups())) for match in matches}
    return sorted(
        index
        for index in indices
        if index.measurement > 0 and 1 <= index.shot <= index.shot_count <= MAX_SHOTS
    )

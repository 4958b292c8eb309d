"""Selection of the rig that a command uses."""

import os
from dataclasses import replace
from pathlib import Path

from instrument.errors import InstrumentError
from instrument.rig.config import RigConfig
from instrument.rig.reading import parse_rig, read_rig
from instrument.system import get_config_directory


def get_user_rig_path() -> Path:
    """Return the path of the rig file that is used when none is named."""
    return get_config_directory() / "rig.toml"


def find_rig(named: str | Path | None = None) -> RigConfig:
    """Return the rig `named`, else INSTRUMENT_RIG's, else the user's, else the simulated bench.

    `named` is a path or "simulated". Raises `InstrumentError` if a named rig cannot be read; there
    is no fallback.
    """
    origin = ""
    if named is None and (named := os.environ.get("INSTRUMENT_RIG") or None):
        origin = " (from INSTRUMENT_RIG)"
    if named is None:
        if not os.path.lexists(get_user_rig_path()):
            return replace(find_rig("simulated"), is_default=True)
        named = get_user_rig_path()
    if str(named) == "simulated":
        return parse_rig({"camera": {}, "aperture": {}, "simulation": {}}, None)
    path = Path(named).expanduser()
    if not path.is_file():
        raise InstrumentError(
            f"There is no rig file '{named}'{origin}. Correct the name, write one with "
            '`instrument init`, or use `rig="simulated"`.'
        )
    return read_rig(path)

"""Discovery of attached devices, and creation of a rig file for them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from instrument.devices.alp.driver import ALP_VERSIONS, DEFAULT_ALP_VERSION
from instrument.devices.drivers import Candidate, DeviceKind, list_driver_names, load_driver
from instrument.errors import InstrumentError
from instrument.rig.config import RigConfig
from instrument.rig.reading import parse_rig
from instrument.rig.writing import format_rig
from instrument.storage import write_file

__all__ = [
    "ALP_VERSIONS",
    "DEFAULT_ALP_VERSION",
    "Candidate",
    "DiscoveryResult",
    "discover_devices",
    "write_rig",
]


@dataclass
class DiscoveryResult:
    """The devices found, and each driver that failed. Settings are whole rig-file tables."""

    candidates: list[Candidate] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def discover_devices(kind: DeviceKind) -> DiscoveryResult:
    """List the attached devices of `kind` through every installed driver, opening none."""
    result = DiscoveryResult()
    for name in list_driver_names(kind):
        try:
            for candidate in load_driver(kind, name).discover():
                table = {"driver": name, **candidate.settings}
                result.candidates.append(Candidate(candidate.description, table))
        except InstrumentError as error:
            result.failures.append(f"{name}: {error}")
    return result


def write_rig(path: Path, tables: dict[str, Any], *, overwrite: bool = False) -> RigConfig:
    """Validate `tables` and write them to `path` as a commented rig file.

    Raises `InstrumentError` if they are invalid, or if `path` exists and `overwrite` is False.
    """
    config = parse_rig(tables, path.absolute())
    write_file(path, format_rig(config), overwrite=overwrite)
    return config

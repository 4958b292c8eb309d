"""Driver descriptors, and their discovery through entry points.

A driver is a `Driver` published in the entry-point group `instrument.cameras` or
`instrument.apertures`. The entry point's name is the `driver` key of a rig file.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict

from instrument.core.diagnostic import Diagnostic
from instrument.errors import InstrumentError

DeviceKind = Literal["camera", "aperture"]


class Settings(BaseModel):
    """The keys of one table of a rig file. Each field's description becomes its comment."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


@dataclass(frozen=True)
class Candidate:
    """A discovered device, and the rig file settings that select it."""

    description: str
    settings: Mapping[str, Any]


SettingsT = TypeVar("SettingsT", bound=Settings)
DeviceT = TypeVar("DeviceT")


@dataclass(frozen=True)
class Driver(Generic[SettingsT, DeviceT]):
    """The descriptor of one device type. `discover` and `diagnose` must not open a device."""

    summary: str
    settings: type[SettingsT]
    open: Callable[[SettingsT], DeviceT]
    discover: Callable[[], Iterable[Candidate]] = lambda: ()
    diagnose: Callable[[SettingsT], Iterable[Diagnostic]] = lambda settings: ()


def list_driver_names(kind: DeviceKind) -> list[str]:
    """Return the sorted names of the installed drivers, without importing them."""
    return sorted(_find_entry_points(kind))


def load_driver(kind: DeviceKind, name: str) -> Driver[Any, Any]:
    """Import the driver `name`, and no other, so that a broken plug-in affects only its rigs.

    Raises `InstrumentError` if the driver is not installed or its import fails.
    """
    entry_point = _find_entry_points(kind).get(name)
    if entry_point is None:
        raise InstrumentError(
            f"There is no {kind} driver '{name}'. Choose from "
            f"{', '.join(list_driver_names(kind))}, or install the package that provides it."
        )
    try:
        return entry_point.load()
    except Exception as error:
        raise InstrumentError(
            f"The {kind} driver '{name}' ({entry_point.value}) cannot be loaded: {error}. "
            "Reinstall its package."
        ) from error


@cache
def _find_entry_points(kind: DeviceKind) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"instrument.{kind}s")}

"""Control of a CASSI hyperspectral camera: devices, recordings, workflows and the command line.

The public names are imported on first use, so that `instrument --help` does not load NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from instrument.api import (
        CaptureOptions,
        Cube,
        Instrument,
        InstrumentError,
        Observer,
        open_recording,
        read_cube,
    )

__all__ = [
    "CaptureOptions",
    "Cube",
    "Instrument",
    "InstrumentError",
    "Observer",
    "open_recording",
    "read_cube",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("instrument.api"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

"""The settings of a ViALUX DMD, and loading of the vendor's library."""

import io
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

from pydantic import Field, field_validator

from instrument.core.diagnostic import Diagnostic
from instrument.devices.drivers import Driver, Settings
from instrument.errors import DeviceError

if TYPE_CHECKING:
    from instrument.devices.alp.aperture import AlpAperture

AlpVersion = Literal["4.1", "4.2", "4.3", "4.4", "5.0", "5.1"]
ALP_VERSIONS: tuple[str, ...] = get_args(AlpVersion)
DEFAULT_ALP_VERSION: AlpVersion = "4.3"


class AlpSettings(Settings):
    """The [aperture] table for `driver = "alp"`."""

    version: AlpVersion = Field(
        default=DEFAULT_ALP_VERSION,
        description="The version of the installed ALP library: 4.1 to 5.1.",
    )
    library_directory: Path | None = Field(
        default=None,
        examples=["C:/Program Files/ALP-4.3/ALP-4.3 API"],
        description="The ALP API's directory (on Windows, the parent of x64). Found if left out.",
    )
    serial: int | None = Field(
        default=None,
        ge=1,
        lt=2**31,
        examples=[12345],
        description="Serial number. Needed only where several boards are attached.",
    )

    @field_validator("version", mode="before")
    @classmethod
    def _accept_number(cls, value: object) -> object:
        return str(value) if isinstance(value, float) else value


def open_alp(settings: AlpSettings) -> "AlpAperture":
    """Open the board that `settings` names, or the first free one. Raises `DeviceError`."""
    device = _load_library(settings)
    from instrument.devices.alp.aperture import AlpAperture

    return AlpAperture(device, settings.serial)


def _load_library(settings: AlpSettings) -> Any:
    """Return an `ALP4.ALP4` that has opened no board yet."""
    try:
        import ALP4
    except ImportError as error:
        raise DeviceError(
            f"ALP4lib cannot be imported: {error}. "
            'Install it with: pip install "cassi-instrument[alp]"'
        ) from error
    directory = settings.library_directory
    try:
        with redirect_stdout(io.StringIO()):  # ALP4lib prints the library's path
            return ALP4.ALP4(settings.version, directory.as_posix() if directory else None)
    except (OSError, ValueError) as error:
        raise DeviceError(
            f"The ALP {settings.version} library cannot be loaded: {str(error).rstrip('.')}. "
            "Install ViALUX's software, or correct version and library_directory in the rig file."
        ) from error


def _diagnose_library(settings: AlpSettings) -> Iterator[Diagnostic]:
    try:
        _load_library(settings)
    except DeviceError as error:
        yield Diagnostic("ALP library", "problem", str(error))
    else:
        yield Diagnostic("ALP library", "ok", f"Version {settings.version} is installed.")


DRIVER = Driver("a ViALUX DMD on USB", AlpSettings, open_alp, diagnose=_diagnose_library)

"""The rig file's tables for Micro-Manager devices."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, PositiveFloat, model_validator

from instrument.devices.drivers import Settings


class CoreSettings(Settings):
    """The keys that select a Micro-Manager configuration. Tables with one file share one core."""

    config_file: Path = Field(description="The Micro-Manager hardware configuration (.cfg).")
    adapter_directory: Path | None = Field(
        default=None,
        examples=["C:/Program Files/Micro-Manager-2.0"],
        description="The directory of the device adapters. Found automatically if left out.",
    )


class MicroManagerCameraSettings(CoreSettings):
    """The [camera] table for `driver = "micro-manager"`."""

    device: str | None = Field(
        default=None,
        examples=["Camera"],
        description="The camera's label. The configuration's default camera if left out.",
    )
    bit_depth: int | None = Field(
        default=None,
        ge=8,
        le=16,
        examples=[12],
        description="Significant bits per pixel. Needed only if the adapter reports too many.",
    )
    gain_property: str | None = Field(
        default=None,
        examples=["Gain"],
        description="The property that sets the gain in dB. If left out, the gain is not changed.",
    )
    width: int | None = Field(
        default=None, ge=1, examples=[1024], description="Columns to read. All if left out."
    )
    height: int | None = Field(
        default=None, ge=1, examples=[1024], description="Rows to read. All if left out."
    )
    offset_x: int = Field(default=0, ge=0, description="First column to read.")
    offset_y: int = Field(default=0, ge=0, description="First row to read.")


class MicroManagerSlmSettings(CoreSettings):
    """The [aperture] table for `driver = "micro-manager"`."""

    device: str | None = Field(
        default=None,
        examples=["GenericSLM"],
        description="The SLM's label. The configuration's default or only SLM if left out.",
    )
    refresh_hz: PositiveFloat | None = Field(
        default=None,
        examples=[60],
        description="For a modulator on a video cable: exposures become whole video frames.",
    )


class LightSourceSettings(CoreSettings):
    """The [light_source] table: the devices that set the illumination during a calibration."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    device: str = Field(description="The label of the filter wheel or the monochromator.")
    property: str = Field(
        default="Label",
        description="Its property to set: Label for a wheel, such as Wavelength otherwise.",
    )
    lines_nm: tuple[PositiveFloat, ...] = Field(
        default=(), description="The wavelengths to calibrate with, unless others are given."
    )
    positions: tuple[str, ...] = Field(
        default=(),
        description="A wheel's position for each of lines_nm. Empty for a monochromator in nm.",
    )
    lamp_position: str | None = Field(
        default=None,
        examples=["Open"],
        description="The position that passes the lamp. If left out, the operator is prompted.",
    )
    shutter: str | None = Field(
        default=None,
        examples=["Shutter"],
        description="The shutter's label. If left out, the operator is prompted for the lens cap.",
    )
    settle_s: float = Field(
        default=0.2,
        ge=0,
        le=600,
        description="The delay after the devices report that they stopped.",
    )

    @model_validator(mode="after")
    def _check_positions(self) -> Self:
        if self.positions and len(self.positions) != len(self.lines_nm):
            raise ValueError(
                f"positions has {len(self.positions)} entries and lines_nm has "
                f"{len(self.lines_nm)}; give one position for each line"
            )
        if self.property in ("Label", "State") and not self.positions:
            raise ValueError(
                "a filter wheel needs lines_nm and positions, and a monochromator needs the name "
                "of its wavelength property in property"
            )
        return self

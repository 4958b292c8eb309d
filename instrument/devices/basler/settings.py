"""The rig file keys of the Basler driver."""

from typing import Literal

from pydantic import Field

from instrument.devices.drivers import Settings


class BaslerSettings(Settings):
    """The `[camera]` table of a rig with a Basler camera."""

    serial: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        examples=["21234567"],
        description="Serial number. Needed only where several cameras are attached.",
    )
    transport: Literal["usb", "gige"] = Field(
        default="usb", description='"usb", or "gige" to search the network for the camera.'
    )
    bit_depth: Literal[8, 10, 12] = Field(
        default=12, description="Bits per pixel: 12, 10 or 8. A 10-bit camera gives 10 for 12."
    )
    binning: int = Field(default=1, ge=1, description="Sum this many pixels each way.")
    width: int | None = Field(
        default=None,
        ge=1,
        examples=[1024],
        description="Columns to read, after binning. All of them if left out.",
    )
    height: int | None = Field(
        default=None,
        ge=1,
        examples=[1024],
        description="Rows to read, after binning. All of them if left out.",
    )
    offset_x: int = Field(default=0, ge=0, description="First column to read.")
    offset_y: int = Field(default=0, ge=0, description="First row to read.")
    black_level: float = Field(
        default=4.0,
        ge=0,
        description="In the camera's unit; 0 clips noise. Calibrate again after a change.",
    )
    trigger: Literal["Line1", "Line2", "Line3", "Line4"] | None = Field(
        default=None,
        examples=["Line3"],
        description="The input wired to the aperture's trigger output. No wire if left out.",
    )
    packet_size: int | None = Field(
        default=None,
        ge=1,
        examples=[1500],
        description="GigE only: bytes per packet, at most the network adapter's MTU.",
    )
    packet_delay: int | None = Field(
        default=None,
        ge=0,
        examples=[1000],
        description="GigE only: the delay between packets, in the camera's ticks.",
    )

"""Discovery, opening and diagnostics of DLPC900 boards."""

from collections.abc import Iterator
from typing import Any, Literal, Self

import hid
from pydantic import Field, model_validator

from instrument.core.diagnostic import Diagnostic
from instrument.devices.dlpc900.aperture import Dlpc900
from instrument.devices.dlpc900.board import Dlpc900Board
from instrument.devices.dlpc900.video import Dlpc900Video
from instrument.devices.drivers import Candidate, Driver, Settings, load_driver
from instrument.devices.interfaces import Aperture
from instrument.devices.usb import diagnose_usb_access
from instrument.errors import DeviceError

_VENDOR_ID, _PRODUCT_ID = 0x0451, 0xC900


class Dlpc900Settings(Settings):
    """The `[aperture]` table of a rig with a DLPC900 board."""

    serial: str | None = Field(
        default=None,
        coerce_numbers_to_str=True,
        examples=["LCR2"],
        description="USB serial number. Needed only where several boards are attached.",
    )
    video_input: Literal["hdmi", "displayport"] | None = Field(
        default=None,
        examples=["hdmi"],
        description='"hdmi" or "displayport" sends patterns as video. Uploads by USB if left out.',
    )
    screen: str | None = Field(
        default=None,
        examples=["HDMI-1"],
        description="With video_input: the name of the board's screen on the desktop.",
    )
    standby_on_close: bool = Field(
        default=False,
        description="Enter standby on closing, as TI asks before power-off. Otherwise idle.",
    )

    @model_validator(mode="after")
    def _require_both_video_keys(self) -> Self:
        if (self.video_input is None) != (self.screen is None):
            raise ValueError("video_input and screen must be given together")
        return self


def open_board(settings: Dlpc900Settings) -> Aperture:
    """Open the board with `settings.serial`, or the only attached one.

    Raises `DeviceError` unless exactly one board matches and is usable.
    """
    boards = [
        board for board in _enumerate_boards() if settings.serial in (None, board["serial_number"])
    ]
    if not boards:
        qualifier = f"with serial {settings.serial} " if settings.serial else ""
        raise DeviceError(
            f"No DLPC900 {qualifier}was found on USB. Check its cable and power; "
            "`instrument init` lists the attached devices."
        )
    if len(boards) > 1:
        raise DeviceError(
            "Several DLPC900 boards are attached. Set serial in the rig file, or unplug the others."
        )
    device = hid.device()
    try:
        device.open_path(boards[0]["path"])
    except OSError as error:
        raise DeviceError(
            "The DLPC900 cannot be opened. Close TI's own program, "
            "and run `instrument doctor` to check permissions."
        ) from error
    if settings.video_input is None:
        return Dlpc900(device, boards[0]["serial_number"] or "", settings.standby_on_close)

    def open_display() -> Aperture:
        display_driver = load_driver("aperture", "display")
        return display_driver.open(display_driver.settings(screen=settings.screen))

    board = Dlpc900Board(device, settings.standby_on_close)
    return Dlpc900Video(board, settings.video_input, open_display)


def _enumerate_boards() -> list[dict[str, Any]]:
    """List each board's first HID interface, which takes commands. Some systems number it -1."""
    interfaces = hid.enumerate(_VENDOR_ID, _PRODUCT_ID)
    return [interface for interface in interfaces if interface["interface_number"] <= 0]


def _discover_boards() -> Iterator[Candidate]:
    for board in _enumerate_boards():
        serial = board["serial_number"]
        yield Candidate(
            f"DLPC900, serial {serial or 'unread'}", {"serial": serial} if serial else {}
        )


def _diagnose_host(settings: Dlpc900Settings) -> Iterator[Diagnostic]:
    return diagnose_usb_access("DLPC900 permissions", _VENDOR_ID)


DRIVER = Driver(
    "a DLP LightCrafter 6500 or 9000 on USB",
    Dlpc900Settings,
    open_board,
    _discover_boards,
    _diagnose_host,
)

"""Commands over HID. The controller silently ignores an invalid one, so each requests a reply."""

import logging
from typing import Protocol

from instrument.devices.dlpc900 import commands
from instrument.devices.dlpc900.commands import (
    ERROR_FLAG,
    READ_FLAG,
    REPLY_FLAG,
    REPORT_BYTES,
    Dlpc900Command,
)
from instrument.errors import DeviceError

logger = logging.getLogger(__name__)

REPLY_TIMEOUT_MS = 5000
RESTART_REMEDY = (
    "Close TI's own program if it is running, switch the board off and on, and reconnect."
)
_UNLOGGED_COMMANDS = {data_command for _, data_command in commands.IMAGE_COMMANDS}


class HidDevice(Protocol):
    """The subset of an open `hid.device` that the driver uses."""

    def write(self, report: bytes, /) -> int:
        """Send one report, and return the number of bytes written or -1."""

    def read(self, size: int, timeout_ms: int, /) -> list[int]:
        """Return one report of up to `size` bytes, or an empty list after `timeout_ms`."""

    def close(self) -> None:
        """Release the device."""


class CommandRejectedError(DeviceError):
    """The controller answered a command with the error `code`."""

    def __init__(self, command: int, code: int) -> None:
        self.code = code
        super().__init__(
            f"The DLPC900 rejected command {command:04X} with error {code} "
            f"({commands.ERROR_DESCRIPTIONS.get(code, 'not documented')}). {RESTART_REMEDY}"
        )


class ReplyTimeoutError(DeviceError):
    """The controller accepted a request but sent no reply, as in standby."""


class HidLink:
    """One request at a time to an open controller. Every method raises `DeviceError` on failure."""

    def __init__(self, device: HidDevice) -> None:
        self._device = device
        self._sequence = 0

    def write_command(self, command: int, data: bytes) -> None:
        """Send `command` with `data`, and wait for its acknowledgement."""
        if command not in _UNLOGGED_COMMANDS:
            logger.debug("Write %04X: %s", command, data.hex(" "))
        self._send_request(REPLY_FLAG, command, data)

    def read_register(self, command: int, size: int = 1) -> bytes:
        """Return the first `size` bytes of the controller's reply to `command`."""
        reply = self._send_request(READ_FLAG | REPLY_FLAG, command, b"")
        logger.debug("Read %04X: %s", command, reply[:size].hex(" "))
        if len(reply) < size:
            raise DeviceError(
                f"The DLPC900's reply to {command:04X} has {len(reply)} bytes, not {size}. "
                f"{RESTART_REMEDY}"
            )
        return reply[:size]

    def _send_request(self, flags: int, command: int, data: bytes) -> bytes:
        self._sequence = (self._sequence + 1) % 256
        try:
            for report in commands.encode_reports(flags, self._sequence, command, data):
                if self._device.write(report) < 0:
                    raise OSError("write error")
            reply = self._receive_reply()
        except (OSError, ValueError) as error:  # hidapi raises ValueError once it is closed
            raise DeviceError(
                f"The connection to the DLPC900 was lost ({error}). "
                "Check its USB cable and power, then reconnect."
            ) from error
        if reply[0] & ERROR_FLAG and command != Dlpc900Command.LAST_ERROR:
            raise CommandRejectedError(command, self.read_register(Dlpc900Command.LAST_ERROR)[0])
        return reply[4 : 4 + int.from_bytes(reply[2:4], "little")]

    def _receive_reply(self) -> bytes:
        """Return the reply to the last request, skipping replies to earlier ones."""
        while len(reply := bytes(self._device.read(REPORT_BYTES, REPLY_TIMEOUT_MS))) >= 4:
            if reply[1] == self._sequence:
                return reply
        raise ReplyTimeoutError(f"The DLPC900 does not answer. {RESTART_REMEDY}")

"""Opens the serial port or socket that the rig file names, and no other."""

import errno
import re
import select
import socket
from contextlib import suppress

import serial
from pydantic import Field, field_validator
from serial.urlhandler import protocol_socket

from instrument.devices.drivers import Settings
from instrument.errors import DeviceError
from instrument.system import PORT_ERRORS

PERMISSION_REMEDY = (
    "Close any program that has it open. On Linux, join the dialout group "
    "(sudo usermod -aG dialout $USER) and log in again."
)
POLL_S = 0.05
_OPEN_ERRORS: tuple[type[Exception], ...] = (*PORT_ERRORS, ValueError)


class SerialSettings(Settings):
    """The `[aperture]` table of a rig with a serial aperture."""

    port: str = Field(
        description='A device such as "COM3" or "/dev/ttyUSB0", or socket://HOST:PORT.'
    )
    baud: int = Field(default=921600, ge=300, le=2**31 - 1, description="Must match the device.")

    @field_validator("port")
    @classmethod
    def _validate_port(cls, port: str) -> str:
        """Reject pyserial's other URL schemes, some of which write files."""
        if not port or ("://" in port and not re.fullmatch(r"socket://[^/?#\s]+:\d{1,5}", port)):
            raise ValueError("give a device name or socket://HOST:PORT")
        return port


class _SocketPort(protocol_socket.Serial):
    """pyserial's `socket://`, without its byte-by-byte reads and its 0.3 s pause on closing."""

    _socket: socket.socket

    def open(self) -> None:
        super().open()
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    @property
    def in_waiting(self) -> int:
        readable, _, _ = select.select([self._socket], [], [], 0)
        return len(self._socket.recv(4096, socket.MSG_PEEK)) if readable else 0

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._socket.close()


Port = serial.Serial | _SocketPort


def open_port(settings: SerialSettings) -> Port:
    """Open the port as 8N1 with no flow control. Reads time out after `POLL_S`."""
    port_class = _SocketPort if settings.port.startswith("socket://") else serial.Serial
    try:
        return port_class(
            settings.port, settings.baud, timeout=POLL_S, write_timeout=5, exclusive=True
        )
    except _OPEN_ERRORS as error:
        raise DeviceError(
            f"Cannot open port {settings.port}: {_format_open_error(error)}"
        ) from error


def close_port(port: Port) -> None:
    """Close `port`, ignoring the errors of one that has been unplugged."""
    with suppress(*PORT_ERRORS):
        port.close()


def _format_open_error(error: Exception) -> str:
    code = getattr(error, "errno", None)
    if code in (errno.EBUSY, errno.EAGAIN):
        return "another program is using it. Close that program."
    if code == errno.EACCES or "PermissionError" in str(error):
        return f"access is denied. {PERMISSION_REMEDY}"
    if "socket://" in str(error):
        return "nothing answers there. Start `instrument bridge` on that computer, or correct port."
    cause = "there is no such port" if code == errno.ENOENT else str(error)
    return f"{cause}. Check the cable; `instrument init` lists the ports."

"""The emulated controller behind hidapi's interface."""

import struct
from collections import deque

from instrument.simulator.dlpc900.controller import (
    BAD_PARAMETER,
    Dlpc900Emulator,
    NoReplyError,
    ProtocolViolationError,
)

_REPORT_BYTES, _MAX_MESSAGE_BYTES = 64, 512
_READ_FLAG, _REPLY_FLAG, _ERROR_FLAG = 0x80, 0x40, 0x20
_LAST_ERROR = 0x0100


class EmulatedHid:
    """One connection to `controller`. Clear `is_connected` to simulate a pulled cable."""

    def __init__(self, controller: Dlpc900Emulator) -> None:
        self.is_connected = True
        self._controller = controller
        self._message = b""
        self._replies: deque[bytes] = deque(maxlen=1)  # one buffer: an unread reply is lost
        self._last_error = 0

    def write(self, report: bytes) -> int:
        """Accept one report, report ID included, and return its length, or -1 on failure."""
        if not self.is_connected or len(report) != 1 + _REPORT_BYTES or report[0] != 0:
            return -1
        self._message += report[1:]
        flags, sequence, length, command = struct.unpack_from("<BBHH", self._message)
        if len(self._message) >= 4 + length:
            data, self._message = self._message[6 : 4 + length], b""
            try:
                reply, self._last_error = self._execute_command(flags, command, data), 0
            except ProtocolViolationError as error:
                reply, self._last_error, flags = b"", error.args[0], flags | _ERROR_FLAG
            except NoReplyError:
                return len(report)
            if flags & _REPLY_FLAG:
                self._replies.append(struct.pack("<BBH", flags, sequence, len(reply)) + reply)
        return len(report)

    def read(self, size: int, timeout_ms: int) -> list[int]:
        """Return the pending reply, or at once an empty list. Raises `OSError` if disconnected."""
        if not self.is_connected:
            raise OSError("read error")
        return list(self._replies.pop().ljust(size, b"\x00")) if self._replies else []

    def close(self) -> None:
        """End the connection. The controller keeps its state."""
        self.is_connected = False

    def _execute_command(self, flags: int, command: int, data: bytes) -> bytes:
        if 6 + len(data) > _MAX_MESSAGE_BYTES:
            raise ProtocolViolationError(BAD_PARAMETER)
        if not flags & _READ_FLAG:
            self._controller.write_command(command, data)
            return b""
        if command == _LAST_ERROR:
            return bytes([self._last_error])
        return self._controller.read_register(command)

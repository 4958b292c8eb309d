"""The display aperture's driver, which runs the pattern window in a child process."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from pydantic import Field

from instrument.devices.drivers import Candidate, Driver, Settings
from instrument.devices.interfaces import ApertureInfo, Pattern
from instrument.devices.patterns import pack_pattern
from instrument.errors import DeviceError
from instrument.system import format_qt_failure

REPLY_TIMEOUT_S = 30.0
_NO_SCALING_ENVIRONMENT = {
    "QT_ENABLE_HIGHDPI_SCALING": "0",
    "QT_SCALE_FACTOR": "1",
    "QT_SCREEN_SCALE_FACTORS": "",
}


class DisplaySettings(Settings):
    """The [aperture] table for `driver = "display"`."""

    screen: str = Field(min_length=1, description='The screen\'s name, such as "HDMI-1".')
    refreshes: int = Field(
        default=3,
        ge=0,
        le=60,
        description="Video frames that a pattern takes to reach the modulator.",
    )


class _WindowProcess:
    def __init__(self, *arguments: str) -> None:
        self._has_started = False
        with ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "gui.projector", *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=os.environ | _NO_SCALING_ENVIRONMENT,
            )
            stack.enter_context(suppress(OSError))  # from closing a broken pipe
            stack.enter_context(self._child)
            stack.callback(self._child.kill)
            self.close = stack.pop_all().close

    def send_request(self, request: bytes = b"") -> dict[str, Any]:
        """Send `request` and return the reply. A failure ends the process, so no reply is stale."""
        if self._log.closed:
            raise DeviceError("The pattern window is closed. Reconnect it.")
        watchdog = threading.Timer(REPLY_TIMEOUT_S, self._child.kill)
        watchdog.start()
        try:
            return self._exchange_messages(request)
        except BaseException:
            self.close()
            raise
        finally:
            watchdog.cancel()
            watchdog.join()

    def _exchange_messages(self, request: bytes) -> dict[str, Any]:
        assert self._child.stdin and self._child.stdout
        with suppress(OSError):  # the child has exited, and its last line gives the cause
            self._child.stdin.write(request)
            self._child.stdin.flush()
        if line := self._child.stdout.readline():
            reply = json.loads(line)
            if "error" in reply:
                raise DeviceError(reply["error"])
            self._has_started = True
            return reply
        if self._has_started:
            raise DeviceError(
                "The pattern window has exited: its screen or the desktop session ended. "
                "Check the screen's cable, then reconnect."
            )
        self._log.seek(0)
        raise DeviceError(format_qt_failure(self._log.read().decode(errors="replace")))


class DisplayAperture:
    """A screen as an aperture: white is on and black is off.

    `frame_period_us` is the duration of one video frame. The modulator dithers or inverts within a
    frame, so exposures should be multiples of it.
    """

    def __init__(self, settings: DisplaySettings) -> None:
        self._window = _WindowProcess(settings.screen, str(settings.refreshes))
        screen = self._window.send_request()
        rows, columns = screen["shape"]
        self.info = ApertureInfo(screen["model"] or "display", screen["name"], (rows, columns))
        self.frame_period_us: float = 1e6 / screen["refresh_hz"]

    def preload(self, patterns: Sequence[Pattern]) -> None:
        """Do nothing: a screen has no pattern memory."""

    def show(self, pattern: Pattern) -> None:
        """Display `pattern`, and return once it has had time to reach the modulator."""
        self._window.send_request(pack_pattern(pattern, self.info))

    def close(self) -> None:
        """Close the pattern window. Closing twice is safe."""
        self._window.close()


def _discover_screens() -> Iterator[Candidate]:
    with closing(_WindowProcess()) as process:
        screens = process.send_request()["screens"]
    for screen in screens:
        if name := screen["name"]:
            rows, columns = screen["shape"]
            description = f"screen {name}, {columns} x {rows} {screen['model']}".rstrip()
            yield Candidate(description, {"screen": name})


DRIVER = Driver(
    "a DMD or SLM that is a screen of this computer",
    DisplaySettings,
    DisplayAperture,
    _discover_screens,
)

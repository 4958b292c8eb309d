"""The pattern window's process: `python -m gui.projector [SCREEN REFRESHES]`.

It writes one line of JSON when it is ready, and one for each bit-packed pattern on stdin once that
is displayed. With no arguments the line lists the screens. It exits when stdin closes, or after an
"error" line.
"""

import json
import os
import signal
import sys
import threading
import time
from typing import NoReturn

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal
from PyQt6.QtGui import QGuiApplication, QScreen

from gui.projector.window import PatternWindow
from instrument.devices.interfaces import Pattern
from instrument.devices.patterns import unpack_pattern
from instrument.errors import DeviceError


class Projector(QObject):
    """Displays each pattern from stdin on the screen `name`, and acknowledges it."""

    _pattern_received = pyqtSignal(object)

    def __init__(self, application: QGuiApplication, name: str, refresh_count: int) -> None:
        super().__init__()
        self._name = name
        self._screen = _find_screen(name)
        self._latency_s = refresh_count / self._screen.refreshRate()
        self._window = PatternWindow(self._screen)
        application.screenRemoved.connect(self._handle_screen_removed)
        self._screen.geometryChanged.connect(self._exit_on_screen_loss)
        self._pattern_received.connect(self._show_pattern)
        self._show_pattern(np.zeros(self._window.shape, np.bool_))
        threading.Thread(target=self._read_patterns, daemon=True).start()

    def _read_patterns(self) -> None:
        shape = self._window.shape
        byte_count = (shape[0] * shape[1] + 7) // 8
        while len(bits := sys.stdin.buffer.read(byte_count)) == byte_count:
            self._pattern_received.emit(unpack_pattern(bits, shape))
        os._exit(0)

    def _show_pattern(self, pattern: Pattern) -> None:
        try:
            self._window.present_pattern(pattern)
        except DeviceError as error:
            _exit_with_error(str(error))
        time.sleep(self._latency_s)
        QGuiApplication.processEvents()
        if self._screen.name() != self._name:  # Qt keeps an unnamed placeholder for the last screen
            self._exit_on_screen_loss()
        _send_reply(**_describe_screen(self._screen))

    def _handle_screen_removed(self, screen: QScreen) -> None:
        if screen is self._screen:
            self._exit_on_screen_loss()

    def _exit_on_screen_loss(self) -> None:
        """Exit immediately, before Qt moves the window to another screen."""
        _exit_with_error(
            f"Screen {self._name} was unplugged, moved or resized. "
            "Check its cable and the display settings, then reconnect."
        )


def _find_screen(name: str) -> QScreen:
    screens = QGuiApplication.screens()
    matches = [screen for screen in screens if screen.name() == name]
    if len(matches) != 1:
        _exit_with_error(
            f"There is {'more than one' if matches else 'no'} screen named '{name}'; found "
            f"{', '.join(repr(screen.name()) for screen in screens)}. Check the cable, extend the "
            "desktop onto the aperture, or change screen in the rig file."
        )
    return matches[0]


def _describe_screen(screen: QScreen) -> dict[str, object]:
    shape = screen.size().height(), screen.size().width()
    return {
        "name": screen.name(),
        "model": screen.model(),
        "shape": shape,
        "refresh_hz": screen.refreshRate(),
    }


def _send_reply(**message: object) -> None:
    print(json.dumps(message), flush=True)


def _exit_with_error(message: str) -> NoReturn:
    _send_reply(error=message)
    os._exit(1)


def main() -> None:
    """List the screens, or run the pattern window, according to the command line."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides when the pattern may go
    application = QGuiApplication([])
    if len(sys.argv) == 1:
        _send_reply(screens=[_describe_screen(screen) for screen in application.screens()])
    else:
        _projector = Projector(application, sys.argv[1], int(sys.argv[2]))
        application.exec()


if __name__ == "__main__":
    main()

"""A window that covers one screen, with one screen pixel for each value of a pattern."""

import time

import numpy as np
from numpy.typing import NDArray
from PyQt6.QtCore import QRect, Qt
from PyQt6.QtGui import (
    QBackingStore,
    QExposeEvent,
    QGuiApplication,
    QImage,
    QPainter,
    QRegion,
    QScreen,
    QWindow,
)
from typing_extensions import override

from instrument.devices.interfaces import Pattern
from instrument.errors import DeviceError

DISPLAY_TIMEOUT_S = 3.0
_BLACK, _WHITE = np.uint32(0xFF000000), np.uint32(0xFFFFFFFF)
_READABLE_PLATFORMS = ("xcb", "windows")


class PatternWindow(QWindow):
    """A frameless, always-on-top window. `shape` is its (rows, columns)."""

    def __init__(self, screen: QScreen) -> None:
        super().__init__(screen)
        self._screen, self._name = screen, screen.name()
        self._area = QRect(0, 0, screen.size().width(), screen.size().height())
        self.shape = (self._area.height(), self._area.width())
        self._pixels: NDArray[np.uint32] = np.full(self.shape, _BLACK)
        self._store = QBackingStore(self)
        self._store.resize(screen.size())
        self.setFlags(
            Qt.WindowType.FramelessWindowHint
            | Qt.WindowType.WindowStaysOnTopHint
            | Qt.WindowType.WindowDoesNotAcceptFocus
            | Qt.WindowType.X11BypassWindowManagerHint
        )
        self.setCursor(Qt.CursorShape.BlankCursor)
        self.setGeometry(screen.geometry())
        self.showFullScreen()

    def present_pattern(self, pattern: Pattern) -> None:
        """Paint `pattern`, and verify it by a screenshot where the platform allows one.

        Raises `DeviceError` if the screen is scaled, or does not show it within the timeout.
        """
        self._pixels = pattern * _WHITE | _BLACK
        deadline = time.monotonic() + DISPLAY_TIMEOUT_S
        while True:
            self._paint_pattern()
            QGuiApplication.sync()
            if self.isExposed() and self._is_on_screen():
                return
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"Screen {self._name} does not show the pattern: something covers it, or the "
                    "desktop session ended. Turn off the screen saver, move other windows and "
                    "panels off that screen, and reconnect."
                )
            self.raise_()
            time.sleep(0.002)

    @override
    def exposeEvent(self, event: QExposeEvent | None) -> None:
        self._paint_pattern()

    def _paint_pattern(self) -> None:
        if self.isExposed():
            (rows, columns), pixels = self.shape, self._pixels.tobytes()
            image = QImage(pixels, columns, rows, QImage.Format.Format_RGB32)
            self._store.beginPaint(QRegion(self._area))
            with QPainter(self._store.paintDevice()) as painter:
                painter.drawImage(0, 0, image)
            self._store.endPaint()
            self._store.flush(QRegion(self._area))

    def _is_on_screen(self) -> bool:
        if self.devicePixelRatio() != 1:
            raise DeviceError(
                f"The desktop enforces scaling on screen {self._name}, so patterns would not be "
                "exact. Set that screen to 100 % in the display settings."
            )
        if self.screen() is not self._screen or self.size() != self._area.size():
            return False
        if QGuiApplication.platformName() not in _READABLE_PLATFORMS:
            return True
        screenshot = self._screen.grabWindow().toImage().convertToFormat(QImage.Format.Format_RGB32)
        bits = screenshot.constBits()
        if bits is None or screenshot.size() != self._area.size():
            return False
        values = np.frombuffer(bits.asstring(screenshot.sizeInBytes()), np.uint32)
        return np.array_equal(values | _BLACK, self._pixels.ravel())

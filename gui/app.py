"""Starts the desktop app, and configures process-wide state."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from PyQt6.QtCore import QtMsgType, qInstallMessageHandler
from PyQt6.QtWidgets import QApplication
from pyqtgraph.util.garbage_collector import GarbageCollector

from gui.controllers.session import Session
from gui.window import MainWindow
from instrument.system import format_qt_failure

_SWITCH_INTERVAL_S = 0.001
"""The interpreter's thread switch interval. A short one keeps the event loop responsive."""


def run_app(rig: str | None = None, paths: Sequence[Path] = ()) -> None:
    """Run the event loop until the window has closed and both devices are released."""
    app = _start_qt()
    app.setApplicationName("CASSI instrument")
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    session = Session()
    try:
        window = MainWindow(session)
        window.closed.connect(app.exit)
        sys.excepthook = lambda _, error, __: session.report_error(error)  # else Qt aborts
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: app.exit())
        # Qt's objects must not be collected on a worker's thread, and a collection that walked
        # every imported module would stall the window. The timer also lets signals be handled.
        collector = GarbageCollector(interval=0.25)
        gc.freeze()
        window.start(rig, paths)
        app.exec()
        collector.timer.stop()
    finally:
        session.close()


def _start_qt() -> QApplication:
    """Create the application. On a fatal Qt message, exit with an error before Qt aborts."""
    messages: list[str] = []

    def handle_qt_message(kind: QtMsgType, context: object, text: str | None) -> None:
        messages.append(text or "")
        if kind == QtMsgType.QtFatalMsg:
            print("Error:", format_qt_failure("\n".join(messages)), file=sys.stderr, flush=True)
            os._exit(1)

    previous_handler = qInstallMessageHandler(handle_qt_message)
    app = QApplication(["instrument"])
    qInstallMessageHandler(previous_handler)
    return app

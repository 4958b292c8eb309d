import gc
import logging
import threading

import pytest

import instrument.devices.basler.binding  # noqa: F401  # before Qt, as the app imports it
from instrument.pipeline.worker_client import WorkerProcess
from tests.support.rigs import write_rig_file


class PersistentWorkerProcess(WorkerProcess):
    """Outlives each window, so that torch is imported once."""

    def close(self):
        pass


@pytest.fixture(scope="session")
def worker_process():
    worker = PersistentWorkerProcess()
    yield worker
    WorkerProcess.close(worker)


@pytest.fixture
def launch_window(qapp, worker_process, tmp_path, monkeypatch, caplog):
    """Yield a factory of windows on the aligned bench. Fail on a leaked thread or logged error."""
    from PyQt6.QtCore import QEvent

    from gui import dialogs
    from gui.controllers.session import Session
    from gui.window import MainWindow

    windows, threads = [], set(threading.enumerate())

    def open_window(rig=..., paths=(), screen=None):
        windows.append(window := MainWindow(Session(worker_process)))
        window.capture_screen.directory.setText(str(tmp_path / "recordings"))
        window.start(write_rig_file(tmp_path) if rig is ... else rig, paths)
        if screen:
            window.show_screen(screen)
        return window

    gc.disable()  # as in the app: Qt's objects must not be collected on a worker's thread
    gc.freeze()
    yield open_window
    monkeypatch.setattr(dialogs, "confirm_action", lambda *_: True)
    for window in windows:
        window.close()
        window.deleteLater()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    windows.clear()
    gc.collect()
    gc.unfreeze()
    gc.enable()
    assert set(threading.enumerate()) <= threads
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.ERROR]

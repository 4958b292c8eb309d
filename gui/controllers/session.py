"""What all screens share: the rig, the threads, the log and the operator's preferences."""

import logging
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

from PyQt6.QtCore import QObject, QStandardPaths, pyqtSignal

from gui.controllers.choices import spell_labels
from gui.controllers.lanes import ReconstructionLanes
from gui.controllers.preferences import Preferences
from gui.controllers.rig import RigController
from gui.controllers.threads import MainThreadDispatcher, WorkerThread
from instrument.api import WorkerProcess, create_method
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.core.log_files import log_to_file
from instrument.errors import CancelledError
from instrument.system import count_usable_cores, get_config_directory
from instrument.workflows.cubes import Method

logger = logging.getLogger("gui")


class Session(QObject):
    """`cubes` reconstructs, `views` prepares what is drawn, and `files` reads and writes.

    `series` reconstructs whole series, so that `cubes` stays free for the displayed measurement.
    """

    message_posted = pyqtSignal(str, bool)
    """A message for the operator, and whether it is an error."""

    def __init__(self, worker: WorkerProcess | None = None) -> None:
        super().__init__()
        self.log_path = get_config_directory() / "gui.log"
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(log_to_file(self.log_path))
        self.preferences = Preferences(get_config_directory() / "gui.ini")
        logger.info("Started.")

        self.closing = Event()
        self.dispatcher = MainThreadDispatcher()
        # Masks have their own process, so that the next shot does not wait for the last cube.
        self._worker, self._mask_worker = worker or WorkerProcess(), worker or WorkerProcess()
        self._worker.start()
        self.cubes, self.series, self.views, self.files, self._devices, self._live = (
            WorkerThread(name, self.dispatcher, self.report_error)
            for name in ("cubes", "series", "views", "files", "devices", "live")
        )
        self.live_lanes = ReconstructionLanes((self.cubes, self._live), self.dispatcher)
        self.rig = RigController(
            self._devices, (self._worker, self._mask_worker), self.format_error, self.report_error
        )

    @property
    def recordings_directory(self) -> Path:
        """The directory in which captures and live view create their recordings."""
        location = QStandardPaths.StandardLocation.DocumentsLocation
        default = Path(QStandardPaths.writableLocation(location), "CASSI recordings")
        return Path(self.preferences.get_text("folder") or default).expanduser().absolute()

    def create_method(self, backend: str | None, lane_index: int = 0, **options: Any) -> Method:
        """Return the method that runs `backend` in a worker. `options` are its other fields.

        A worker leaves one core to the window. On two cores that would leave half the processor
        idle, so the second of `live_lanes` borrows the mask worker there. On more, both lanes
        share one worker, and one prepares its frames while the other reconstructs.
        """
        use_mask_worker = lane_index > 0 and count_usable_cores() == 2
        worker = self._mask_worker if use_mask_worker else self._worker
        return create_method(backend, worker=worker, **options)

    def show_message(self, message: str, is_error: bool = False) -> None:
        """Log `message` and show it to the operator."""
        logger.log(logging.WARNING if is_error else logging.INFO, message)
        self.message_posted.emit(spell_labels(message), is_error)

    def report_error(self, error: BaseException) -> None:
        """Show `error` to the operator, unless it is a cancellation."""
        if not isinstance(error, CancelledError):
            self.show_message(self.format_error(error), is_error=True)

    def format_error(self, error: BaseException) -> str:
        """Return the cause and the remedy of `error`. The traceback of a bug goes to the log."""
        if isinstance(error, EXPECTED_ERRORS):
            return spell_labels(format_error(error))
        logger.error("Unexpected error:", exc_info=error)
        return f"The program failed ({error!r}). Please report it, with the log {self.log_path}."

    def close(self) -> None:
        """Release the devices and finish every file. Closing twice is safe."""
        if self.closing.is_set():
            return
        self.closing.set()
        self.dispatcher.close()
        self.rig.release()
        self._worker.close()
        self._mask_worker.close()
        for thread in (self._devices, self.files, self.cubes, self.series, self.views, self._live):
            thread.close()
        self.preferences.sync()
        logger.info("Closed.")
        self._exit_stack.close()

"""The open instrument. One thread owns both devices, and runs either a preview or one job."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Literal

from PyQt6.QtCore import QObject, Qt, pyqtSignal

from gui.controllers.threads import ErrorCallback, WorkerThread
from instrument.api import (
    SCENE_NAMES,
    Instrument,
    References,
    WorkerProcess,
    cancel_device_waits,
    load_scene,
)
from instrument.errors import CancelledError, DeviceError, InstrumentError
from instrument.rig import Rig, RigConfig
from instrument.workflows.live import probe_camera

__all__ = ["SCENE_NAMES", "DeviceTask", "RigController"]

logger = logging.getLogger("gui")

DeviceTask = Callable[[Instrument, Event], Any]
"""Runs on the devices' thread, and returns soon after the event is set."""
ConnectionState = Literal["closed", "connecting", "ready", "lost"]


class RigController(QObject):
    """`error_message` is why the rig is not ready, and `job` is the title of the running job."""

    changed = pyqtSignal()
    became_idle = pyqtSignal()
    """Emitted when a preview can start."""
    _retry_posted = pyqtSignal(str)

    def __init__(
        self,
        thread: WorkerThread,
        workers: tuple[WorkerProcess, WorkerProcess],
        format_error: Callable[[Exception], str],
        on_error: ErrorCallback,
    ) -> None:
        super().__init__()
        self._thread, self._workers = thread, workers
        self._format_error, self._on_error = format_error, on_error
        self.state: ConnectionState = "closed"
        self.error_message, self.job = "", ""
        self.lost_device: Literal["camera", "aperture"] | None = None
        self.config: RigConfig | None = None
        self.instrument: Instrument | None = None
        self.exposure_us: float | None = None
        self.gain_db = 0.0
        self._rig_name: str | Path | None = None
        self._open_instrument: Instrument | None = None  # `instrument`, for the devices' thread
        self._cancel = Event()
        self._retry_posted.connect(self.report_retry, Qt.ConnectionType.QueuedConnection)

    @property
    def rig(self) -> Rig | None:
        """The open devices."""
        return self.instrument.rig if self.instrument else None

    @property
    def references(self) -> References:
        """The active calibration and white references."""
        return self.instrument.references if self.instrument else References()

    @property
    def camera_options(self) -> dict[str, Any]:
        """The operator's exposure and gain, as fields of `CaptureOptions`."""
        exposure_ms = self.exposure_us and self.exposure_us / 1000
        return {"exposure_ms": exposure_ms, "gain_db": self.gain_db}

    @property
    def is_programmable(self) -> bool:
        """False only for an open rig with a fixed mask."""
        return self.rig is None or self.rig.aperture.info.programmable

    @property
    def is_idle(self) -> bool:
        """Whether the rig is ready and runs no job."""
        return self.state == "ready" and not self.job

    @property
    def unavailable_reason(self) -> str:
        """Why no new frames arrive, or an empty string."""
        if self.job:
            return f"The rig is busy: {self.job}."
        reasons = {"closed": "No rig is connected.", "connecting": "Connecting…", "ready": ""}
        return reasons.get(self.state, "A device is lost.")

    def open(self, rig_name: str | Path | None) -> None:
        """Release the current rig, and open a rig file, "simulated" or the default rig."""
        self.release()
        self._rig_name, self.config, self.exposure_us, self.gain_db = rig_name, None, None, 0.0
        self._set_state("connecting")
        task = partial(self._open_devices, rig_name)
        self._submit_task(task, self._handle_opened, self._handle_connection_error)

    def reconnect(self) -> None:
        """Reopen the devices after a disconnection or a failed open."""
        if (rig := self.rig) is None:
            self.open(self._rig_name)
        elif self.state == "lost":
            self._set_state("connecting")
            self._submit_task(
                lambda cancel: rig.reconnect(),
                lambda _: self._set_state("ready"),
                self._handle_connection_error,
            )

    def release(self) -> None:
        """Cancel what is running and close the devices."""
        self._cancel.set()
        self._thread.submit_task(self._close_devices)
        self.instrument = None
        self._set_state("closed")

    def start_preview(self, task: DeviceTask | None) -> None:
        """Run `task` until the next preview or job, if the rig is idle. None parks the mirrors."""
        if self.is_idle and self.instrument:
            preview = partial(task or _park_aperture, self.instrument)
            self._submit_task(preview, lambda _: None, self.report_error, key="preview")

    def run_job(
        self,
        title: str,
        task: DeviceTask,
        on_success: Callable[[Any], object],
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Interrupt the preview to run `task`. `on_error` is called after an error is reported.

        Raises `InstrumentError` if the rig is not idle.
        """
        if not self.is_idle or self.instrument is None:
            raise InstrumentError(f"{self.unavailable_reason} Try again when it is ready.")

        def finish_job(callback: Callable[[Any], object] | None, outcome: Any) -> None:
            self.job = ""
            if callback:
                callback(outcome)
            self._set_state(self.state, "" if self.state == "ready" else self.error_message)

        def handle_error(error: Exception) -> None:
            self.report_error(error)
            finish_job(on_error, error)

        self.job = title
        job = partial(task, self.instrument)
        self._submit_task(job, partial(finish_job, on_success), handle_error)
        self.changed.emit()

    def cancel_job(self) -> None:
        """Request that the running job stops."""
        if self.job:
            self._cancel.set()

    def post_retry(self, message: str) -> None:
        """Call `report_retry` on the GUI thread, from any thread."""
        self._retry_posted.emit(message)

    def report_retry(self, message: str) -> None:
        """Show an error from which the job is recovering. An empty `message` clears it."""
        if self.job and self.state == "ready" and message != self.error_message:
            logger.warning(message or "The job continues.")
            self._set_state("ready", message)

    def report_error(self, error: Exception) -> None:
        """Report `error`. After a `DeviceError` the rig is lost until `reconnect`."""
        if not isinstance(error, DeviceError) or (rig := self.rig) is None:
            self._on_error(error)
        elif self.state == "ready":
            self._handle_disconnect(error)
            self._thread.submit_task(partial(probe_camera, rig), self._set_failed_device)

    def set_scene(self, name: str, thread: WorkerThread) -> None:
        """Load one of `SCENE_NAMES`, or a cube file, on `thread` into a simulated bench."""
        if self.rig and (bench := self.rig.bench):
            thread.submit_task(
                lambda: setattr(bench, "scene", load_scene(name)), lambda _: self.changed.emit()
            )

    def unplug_device(self, device: Literal["camera", "aperture"]) -> None:
        """Disconnect a simulated device, for practice."""
        if self.rig and self.rig.simulator and self.state == "ready":
            if device == "camera":
                self.rig.camera.unplug()  # type: ignore[attr-defined]
            else:
                self.rig.simulator.station.drop_link()

    def _submit_task(
        self,
        task: Callable[[Event], Any],
        on_success: Callable[[Any], object],
        on_error: ErrorCallback,
        key: str | None = None,
    ) -> None:
        """Cancel the previous task, and queue `task` with a new cancellation event."""
        self._cancel.set()
        self._cancel = cancel = Event()

        def run_task() -> Any:
            with cancel_device_waits(cancel):
                return task(cancel)

        self._thread.submit_task(run_task, on_success, on_error, key)

    def _set_state(self, state: ConnectionState, error_message: str = "") -> None:
        if state != self.state:
            logger.info("The rig is %s. %s", state, error_message)
        self.state, self.error_message = state, error_message
        if state != "lost":
            self.lost_device = None
        self.changed.emit()
        if self.is_idle:
            self.became_idle.emit()

    def _handle_disconnect(self, error: Exception) -> None:
        self._cancel.set()
        self._set_state("lost" if self.rig else "closed", self._format_error(error))

    def _set_failed_device(self, camera_works: bool) -> None:
        if self.state == "lost":
            self.lost_device = "aperture" if camera_works else "camera"
            self.changed.emit()

    def _open_devices(self, rig_name: str | Path | None, cancel: Event) -> Instrument:
        worker, mask_worker = self._workers
        self._open_instrument = Instrument.open(rig_name, worker=worker, mask_worker=mask_worker)
        return self._open_instrument

    def _handle_opened(self, instrument: Instrument) -> None:
        if self.state == "connecting" and instrument is self._open_instrument:
            self.instrument, self.config = instrument, instrument.rig.config
            self._set_state("ready")

    def _handle_connection_error(self, error: Exception) -> None:
        if not isinstance(error, CancelledError):  # which means that another rig is being opened
            self._set_state("lost" if self.rig else "closed", self._format_error(error))

    def _close_devices(self) -> None:
        instrument, self._open_instrument = self._open_instrument, None
        if instrument:
            instrument.close()


def _park_aperture(instrument: Instrument, cancel: Event) -> None:
    instrument.park_aperture()

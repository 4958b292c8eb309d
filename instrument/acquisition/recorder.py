"""Numbers the shots of a series, queues their writes, and reports what has been synced."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from instrument.acquisition.disk_space import require_free_space
from instrument.acquisition.write_queue import WriteQueue
from instrument.core.measurement import AcquisitionMetadata, Measurement, Shot
from instrument.errors import InstrumentError
from instrument.recording import RecordingWriter
from instrument.recording.layout import ShotIndex

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Observer:
    """Callbacks of a capture. `on_saved` runs on the writer's thread, after fsync.

    The others run on the caller's thread, and delay acquisition while they run.
    """

    on_shot: Callable[[ShotIndex, Shot], None] = lambda index, shot: None
    on_saved: Callable[[int, Measurement], None] = lambda number, measurement: None
    on_status: Callable[[str], None] = lambda message: None
    """Receives a fault from which the series is recovering."""
    on_start: Callable[[AcquisitionMetadata], None] = lambda setup: None
    on_estimate: Callable[..., None] = lambda cube, status: None
    """With a target error, receives each intermediate `Cube` and its `TargetStatus`."""


@dataclass
class SeriesResult:
    """How the recording in `folder` ended. `error` is None if it finished.

    `saved_count` measurements are complete and synced, and `newest` is the number of the last.
    `unconfirmed_count` more are stored, but one frame of each disagrees with its mask.
    `gap_count` gaps are recorded, and `lost_frame_count` triggered frames are missing in them.
    """

    folder: Path
    saved_count: int = 0
    newest: int | None = None
    unconfirmed_count: int = 0
    gap_count: int = 0
    lost_frame_count: int = 0
    skipped_count: int = 0
    error: InstrumentError | None = field(default=None, repr=False)


class SeriesRecorder:
    """The sink of a series. Its methods raise the `StorageError` of any previous write."""

    def __init__(
        self,
        writer: RecordingWriter,
        writes: WriteQueue,
        observer: Observer,
        measurement_bytes: int,
    ) -> None:
        self._writer, self._writes, self._observer = writer, writes, observer
        self._measurement_bytes = measurement_bytes
        self._number = 0
        self.result = SeriesResult(writer.directory)
        self.shots: list[Shot] = []
        """The shots of the measurement in progress."""
        self.completed_count = 0
        """Measurements whose last shot has been queued, confirmed or not."""

    def add_shot(self, shot: Shot, shot_count: int) -> None:
        """Queue the next shot of a measurement of `shot_count` shots, which it may complete.

        A measurement is numbered at its first shot, so that the numbers are consecutive.
        """
        writer, writes = self._writer, self._writes
        if not self.shots:
            self._number += 1
            writes.submit_write(self._require_free_space)
        self.shots.append(shot)
        index = ShotIndex(self._number, len(self.shots), shot_count)
        stage_shot = partial(writer.stage_shot, index, shot)
        writes.submit_staged_write(stage_shot, writer.commit_shot, writer.discard_file)
        if index.shot < shot_count:
            self._observer.on_shot(index, shot)
            return
        measurement = Measurement(writer.manifest.setup, tuple(self.shots))
        writes.submit_write(partial(self._report_saved, self._number, measurement))
        self.shots, self.completed_count = [], self.completed_count + 1
        self._observer.on_shot(index, shot)
        if not measurement.is_confirmed:
            self._handle_unconfirmed()

    def abandon_measurement(self) -> None:
        """Leave the measurement in progress incomplete. Its shots stay saved."""
        self.shots = []

    def add_gap(self, cause: str, start_utc: datetime, frame_count: int | None = None) -> None:
        """Record a gap from `start_utc` until now, with its number of frames if that is known."""
        self.result.gap_count += 1
        self.result.lost_frame_count += frame_count or 0
        self._add_event("gap", cause, start_utc, frame_count)

    def add_retry(self, cause: str) -> None:
        """Record that frames were discarded and acquired again."""
        self._add_event("retry", cause)

    def _add_event(
        self,
        kind: str,
        cause: str,
        start_utc: datetime | None = None,
        frame_count: int | None = None,
    ) -> None:
        end_utc = datetime.now(UTC)
        start_utc = min(start_utc or end_utc, end_utc)
        write = partial(self._writer.write_event, kind, cause, start_utc, end_utc, frame_count)
        self._writes.submit_write(write)

    def _require_free_space(self) -> None:
        require_free_space(self._writer.directory, 1, self._measurement_bytes)

    def _report_saved(self, number: int, measurement: Measurement) -> None:
        if not measurement.is_confirmed:
            self.result.unconfirmed_count += 1
            return
        self.result.saved_count += 1
        self.result.newest = number
        self._observer.on_saved(number, measurement)

    def _handle_unconfirmed(self) -> None:
        """Stop, unless the series has saved anything: a new calibration may recover the frames."""
        self._writes.wait_for_writes()
        message = (
            f"The frames of measurement {self._number} do not show their masks, so it is kept as "
            "unconfirmed. Check that the aperture switches and the scene is lit and in focus, "
            "then run `instrument check`."
        )
        if not self.result.saved_count:
            raise InstrumentError(message)
        logger.info(message)
        self._observer.on_status(message)

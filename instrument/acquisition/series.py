"""Records measurements on a schedule, across device failures, until finished or stopped."""

import logging
import math
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from instrument.acquisition.acquirer import Acquirer, StopRule
from instrument.acquisition.cancellation import sleep_or_cancel
from instrument.acquisition.disk_space import require_free_space
from instrument.acquisition.plan import SeriesPlan
from instrument.acquisition.recorder import Observer, SeriesRecorder, SeriesResult
from instrument.acquisition.schedule import IntervalScheduler
from instrument.acquisition.streaming import StreamGap, can_stream_triggered, stream_shots
from instrument.acquisition.write_queue import WriteQueue
from instrument.core.error_formatting import translate_errors
from instrument.core.measurement import Measurement
from instrument.devices.triggering import NoTriggerError
from instrument.errors import DeviceError, InstrumentError
from instrument.recording import RecordingWriter
from instrument.recording.records import Schedule
from instrument.recording.shot_file import estimate_shot_bytes
from instrument.recording.writer import require_empty_directory
from instrument.storage import StorageError

__all__ = ["Observer", "SeriesResult", "record_series"]

logger = logging.getLogger(__name__)

_MAX_CONSECUTIVE_FAILURES = 3
"""Failed measurements on devices that did reopen, after which reconnecting is abandoned."""
_MAX_CONSECUTIVE_GAPS = 200
"""Gaps in a triggered stream with no complete measurement between them."""
_MAX_BACKOFF_S = 5.0
_MIN_BURST_INTERVAL_S = 0.25
"""At shorter intervals a triggered series is one stream, paced by the aperture."""


def record_series(
    acquirer: Acquirer,
    directory: Path,
    attachments: Mapping[str, bytes],
    plan: SeriesPlan,
    observer: Observer,
    stop_rule: StopRule | None = None,
) -> SeriesResult:
    """Record `plan` into the new recording `directory`. `stop_rule` may end measurements early.

    Raises `InstrumentError` if it cannot start. Once the directory exists, errors are returned in
    the result.
    """
    shot_bytes = estimate_shot_bytes(acquirer.setup, acquirer.plan.average)
    measurement_bytes = acquirer.shot_count * shot_bytes
    attachment_bytes = 2 * sum(map(len, attachments.values()))
    require_empty_directory(directory)
    require_free_space(directory, plan.count or 1, measurement_bytes, attachment_bytes)
    acquirer.start()
    schedule = Schedule(count=plan.count or 0, interval_s=plan.interval_s)
    logger.info("Recording %s into %s.", plan, directory)
    with RecordingWriter(
        directory, acquirer.setup, attachments, schedule, may_stop_early=stop_rule is not None
    ) as writer:
        writes, cause = WriteQueue(), "Finished."
        recorder = SeriesRecorder(writer, writes, observer, measurement_bytes)
        result = recorder.result
        try:
            with translate_errors(), writes:
                observer.on_start(acquirer.setup)
                _SeriesRunner(acquirer, recorder, writes, plan, observer, stop_rule).run_series()
        except InstrumentError as error:
            result.error, cause = error, str(error)
        except BaseException as error:
            cause = f"Aborted by {error!r}."
            raise
        finally:
            logger.info("The recording ended: %s", cause)
            with suppress(StorageError):  # the shots are synced; `info` reports a missing end
                writer.write_event("end", cause)
    result.folder = directory if writer.directory == directory.resolve() else writer.directory
    return result


class _SeriesRunner:
    def __init__(
        self,
        acquirer: Acquirer,
        recorder: SeriesRecorder,
        writes: WriteQueue,
        plan: SeriesPlan,
        observer: Observer,
        stop_rule: StopRule | None,
    ) -> None:
        self._acquirer, self._recorder, self._writes = acquirer, recorder, writes
        self._plan, self._observer, self._stop_rule = plan, observer, stop_rule
        self._scheduler = IntervalScheduler(plan.interval_s)
        self._is_streaming = (
            plan.count != 1
            and plan.interval_s < _MIN_BURST_INTERVAL_S
            and stop_rule is None
            and can_stream_triggered(acquirer)
        )
        self._last_frame_utc: datetime | None = None
        acquirer.on_retry = recorder.add_retry

    @property
    def _is_finished(self) -> bool:
        return self._recorder.completed_count >= (self._plan.count or math.inf)

    def run_series(self) -> None:
        while not self._is_finished:
            if not self._is_streaming:
                self._scheduler.wait_for_slot(self._acquirer.cancel)
                self._recorder.result.skipped_count = self._scheduler.skipped_count
            self._record_with_retries()
            if self._plan.interval_s >= 1:  # report a failed write before the next is due
                self._writes.wait_for_writes()

    def _record_with_retries(self) -> None:
        """Record a measurement or a stream, reconnecting for as long as that can help."""
        record = self._record_stream if self._is_streaming else self._record_measurement
        progress, failure_count, deadline = -1, 0, 0.0
        while True:
            try:
                return record()
            except DeviceError as error:
                self._recorder.abandon_measurement()
                if progress != self._recorder.completed_count:
                    progress, failure_count = self._recorder.completed_count, 0
                    deadline = time.monotonic() + self._plan.reconnect_timeout_s
                failure_count += 1
                # Both devices reopen while the trigger cable is out, so only time limits that.
                if isinstance(error, NoTriggerError):
                    is_hopeless = self._plan.count == 1 or time.monotonic() > deadline
                else:
                    is_hopeless = failure_count >= _MAX_CONSECUTIVE_FAILURES
                start_utc = self._last_frame_utc or datetime.now(UTC)
                try:
                    if is_hopeless:
                        raise
                    self._reconnect_with_backoff(error, deadline)
                finally:
                    self._recorder.add_gap(str(error), start_utc)

    def _record_measurement(self) -> None:
        acquirer, recorder = self._acquirer, self._recorder
        for shot in acquirer.acquire_shots(may_stop_early=self._stop_rule is not None):
            shots, should_stop = (*recorder.shots, shot), True
            try:
                stop_rule = self._stop_rule
                should_stop = bool(stop_rule and stop_rule(Measurement(acquirer.setup, shots)))
            finally:  # a refused cube still leaves a complete measurement
                recorder.add_shot(shot, len(shots) if should_stop else acquirer.shot_count)
            if should_stop:
                return

    def _record_stream(self) -> None:
        """Save every frame. A round that lacks one becomes an incomplete measurement."""
        acquirer, recorder = self._acquirer, self._recorder
        min_period_s = self._plan.interval_s / acquirer.shot_count
        current_round, gap_count = None, 0
        with closing(stream_shots(acquirer, min_period_s)) as events:
            for event in events:
                if isinstance(event, StreamGap):
                    start_utc = self._last_frame_utc or datetime.now(UTC)
                    recorder.add_gap(event.cause, start_utc, event.frame_count)
                    if (gap_count := gap_count + 1) > _MAX_CONSECUTIVE_GAPS:
                        raise DeviceError(
                            f"{gap_count} gaps in a row left no measurement complete. "
                            f"{event.cause} Run `instrument doctor`, or set a longer `interval_s`."
                        )
                    continue
                if event.round_index != current_round:
                    recorder.abandon_measurement()
                current_round, self._last_frame_utc = event.round_index, event.shot.time_utc
                recorder.add_shot(event.shot, acquirer.shot_count)
                if not recorder.shots:
                    gap_count = 0
                if self._is_finished:
                    return

    def _reconnect_with_backoff(self, cause: DeviceError, deadline: float) -> None:
        logger.info("Reconnecting after a failure: %s", cause)
        if self._plan.count != 1:
            self._observer.on_status(f"Reconnecting after a failure: {cause}")
        backoff_s = 0.1
        while True:
            try:
                return self._acquirer.reconnect()
            except DeviceError as error:
                logger.info("Reconnection failed: %s", error)
                if self._plan.count == 1 or time.monotonic() + backoff_s > deadline:
                    raise
            sleep_or_cancel(backoff_s, self._acquirer.cancel)
            backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)

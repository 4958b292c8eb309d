"""Reads every byte of a recording, and reports which measurements are intact."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import TypeVar

from instrument.recording import layout
from instrument.recording.errors import DamagedFileError
from instrument.recording.layout import ShotIndex
from instrument.recording.reader import Recording
from instrument.recording.records import RecordingEvent

Content = TypeVar("Content")


@dataclass
class VerificationReport:
    """Measurement numbers by state. A measurement with a damaged file is in none of the lists.

    `unconfirmed` measurements are intact, but one of their frames disagrees with its pattern.
    """

    complete: list[int] = field(default_factory=list)
    incomplete: list[int] = field(default_factory=list)
    unconfirmed: list[int] = field(default_factory=list)
    damage: list[DamagedFileError] = field(default_factory=list)
    events: list[RecordingEvent] = field(default_factory=list)
    first_utc: datetime | None = None
    last_utc: datetime | None = None
    exposures_us: set[float] = field(default_factory=set)

    def try_read(self, read: Callable[[], Content]) -> Content | None:
        """Return `read()`, or None after appending its `DamagedFileError` to `damage`."""
        try:
            return read()
        except DamagedFileError as damage:
            self.damage.append(damage.with_traceback(None))
            return None


def verify_recording(
    recording: Recording, on_progress: Callable[[int, int], None] | None = None
) -> VerificationReport:
    """Verify `recording`, calling `on_progress(done_count, total_count)` after each measurement."""
    report = _read_events(recording)
    if recording.shot_indices:  # before its first shot, a recording may still lack these files
        for directory in (recording.directory, recording.directory / layout.SPARE):
            report.try_read(partial(recording.read_manifest_copy, directory / layout.MANIFEST))
            for name in recording.manifest.attachments:
                report.try_read(partial(recording.read_attachment_copy, directory / name))
    for done_count, indices in enumerate(recording.shot_indices.values(), start=1):
        _verify_measurement(recording, indices, report)
        if on_progress:
            on_progress(done_count, len(recording.shot_indices))
    report.damage += _find_deleted_shots(recording, report.events)
    return report


def find_missing_files(recording: Recording) -> list[DamagedFileError]:
    """Return an error for each deleted shot or measurement, without reading any frame.

    Call it before listing the measurements of a recording that may still be growing.
    """
    events = _read_events(recording).events
    missing_files = [
        DamagedFileError(index.get_path(recording.directory), "it is missing")
        for indices in recording.shot_indices.values()
        for index in _list_skipped_shots(indices)
    ]
    return missing_files + _find_deleted_shots(recording, events)


def _read_events(recording: Recording) -> VerificationReport:
    """Events are read before the shots are listed, so that none counts an unlisted shot."""
    report = VerificationReport()
    for path in recording.list_event_files():
        if event := report.try_read(partial(recording.read_event, path)):
            report.events.append(event)
    return report


def _list_skipped_shots(indices: list[ShotIndex]) -> list[ShotIndex]:
    skipped_numbers = set(range(1, indices[-1].shot)) - {index.shot for index in indices}
    return [indices[0]._replace(shot=number) for number in sorted(skipped_numbers)]


def _verify_measurement(
    recording: Recording, indices: list[ShotIndex], report: VerificationReport
) -> None:
    damage_count, is_confirmed, last_index = len(report.damage), True, indices[-1]
    for index in sorted(indices + _list_skipped_shots(indices)):
        if shot := report.try_read(partial(recording.read_shot, index)):
            report.first_utc = report.first_utc or shot.time_utc
            report.last_utc = shot.time_utc
            report.exposures_us.add(shot.exposure_us)
            is_confirmed &= shot.mask_check != "disagrees"
    if len(report.damage) > damage_count:
        return
    if last_index.shot < last_index.shot_count:
        report.incomplete.append(last_index.measurement)
    else:
        (report.complete if is_confirmed else report.unconfirmed).append(last_index.measurement)


def _find_deleted_shots(
    recording: Recording, events: list[RecordingEvent]
) -> list[DamagedFileError]:
    """Measurements are numbered consecutively, and each event counts the shots before it."""
    problems, expected_number = [], 1
    for number in recording.shot_indices:
        if number > expected_number:
            span = " to ".join(map(str, dict.fromkeys((expected_number, number - 1))))
            problems.append(f"the files of measurement {span} are missing")
        expected_number = number + 1
    listed_count = sum(indices[-1].shot for indices in recording.shot_indices.values())
    if not problems and events and (saved_count := events[-1].shots_saved) > listed_count:
        problems.append(f"{saved_count - listed_count} of its {saved_count} files are missing")
    return [DamagedFileError(recording.directory / layout.SHOTS, problem) for problem in problems]

"""Reads a recording, finished or in progress. Opening it reads only the manifest."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from instrument.core.measurement import Measurement, Shot, WhiteReference
from instrument.locking import get_lock_owner
from instrument.recording import layout
from instrument.recording.checksum import (
    CHECKSUM_MISMATCH,
    compute_checksum,
    parse_record,
    read_member,
    read_verified_json,
)
from instrument.recording.errors import DamagedFileError, RecordingError
from instrument.recording.layout import ShotIndex
from instrument.recording.records import FORMAT_VERSION, FormatSignature, Manifest, RecordingEvent
from instrument.recording.shot_file import read_shot
from instrument.recording.white_file import decode_white

Content = TypeVar("Content")


def is_recording(path: Path) -> bool:
    """Return whether `path` has a manifest, intact or not."""
    return (path / layout.MANIFEST).is_file() or (path / layout.SPARE / layout.MANIFEST).is_file()


class Recording:
    """A recording with the shots that existed when first listed. Reopen it to see newer ones.

    Raises `RecordingError` if `directory` is not a recording. Every read verifies its checksum
    and raises `DamagedFileError` on a mismatch.
    """

    def __init__(self, directory: str | Path) -> None:
        directory = Path(directory)
        if not directory.exists():
            raise RecordingError(f"{directory} does not exist. Check the path.")
        if not is_recording(directory):
            raise RecordingError(
                f"{directory} is not a recording: it has no {layout.MANIFEST}. "
                "Name the directory that `instrument capture` printed."
            )
        self.directory = directory.resolve()
        self.manifest = self._read_either_copy(layout.MANIFEST, self.read_manifest_copy)

    @cached_property
    def shot_indices(self) -> dict[int, list[ShotIndex]]:
        """The shots that have a file, by the number of their measurement."""
        is_growing, indices = self.lock_owner, layout.list_shots(self.directory)
        if indices and is_growing:
            # A listing can omit a file created while it ran, and still include a later one.
            last_index = indices[-1]
            indices = [index for index in layout.list_shots(self.directory) if index <= last_index]
        indices_by_number: dict[int, list[ShotIndex]] = {}
        for index in indices:
            indices_by_number.setdefault(index.measurement, []).append(index)
        return indices_by_number

    @property
    def numbers(self) -> list[int]:
        """The numbers of the measurements that have a file for every shot."""
        return [number for number, indices in self.shot_indices.items() if _is_complete(indices)]

    @property
    def lock_owner(self) -> str | None:
        """The process that is still recording, if any."""
        return get_lock_owner(self.directory / layout.LOCK)

    @cached_property
    def white(self) -> WhiteReference | None:
        """The white reference that was active, if any."""
        content = self.read_attachment(layout.WHITE)
        return None if content is None else decode_white(content, self.directory / layout.WHITE)

    def read_measurement(self, number: int, shot_count: int | None = None) -> Measurement:
        """Read measurement `number`. Passing its `shot_count` avoids listing the files.

        Raises `RecordingError` if it is absent or incomplete.
        """
        if shot_count is None:
            indices = self._get_complete_indices(number)
        else:
            indices = [ShotIndex(number, shot, shot_count) for shot in range(1, shot_count + 1)]
        source = f"{self.directory}, measurement {number}"
        shots = tuple(map(self.read_shot, indices))
        return Measurement(self.manifest.setup, shots, source, self.white)

    def read_shot(self, index: ShotIndex) -> Shot:
        """Read one shot, even of an incomplete measurement."""
        return read_shot(self.directory, index, self.manifest)

    def read_attachment(self, name: str) -> bytes | None:
        """Return the content of the attached file `name`, or None if the manifest lacks it."""
        if name not in self.manifest.attachments:
            return None
        return self._read_either_copy(name, self.read_attachment_copy)

    def list_event_files(self) -> list[Path]:
        """List the files of the recording's events, oldest first."""
        paths = (self.directory / layout.EVENTS).glob("[0-9]*.json")
        return sorted(paths, key=lambda path: (len(path.name), path.name))

    def read_event(self, path: Path) -> RecordingEvent:
        """Read one of the files from `list_event_files`."""
        return parse_record(path, read_verified_json(path, self.directory), RecordingEvent)

    def read_manifest_copy(self, path: Path) -> Manifest:
        """Read one copy of the manifest. Raises `RecordingError` for a later format."""
        content = read_verified_json(path, self.directory)
        if (version := parse_record(path, content, FormatSignature).version) > FORMAT_VERSION:
            raise RecordingError(
                f"{self.directory} is in recording format {version}, and this release reads up to "
                f"{FORMAT_VERSION}. Upgrade cassi-instrument."
            )
        return parse_record(path, content, Manifest)

    def read_attachment_copy(self, path: Path) -> bytes:
        """Read one copy of an attached file."""
        content = read_member(path, self.directory, layout.MAX_FILE_BYTES)
        if compute_checksum(content).decode() != self.manifest.attachments[path.name]:
            raise DamagedFileError(path, CHECKSUM_MISMATCH)
        return content

    def _get_complete_indices(self, number: int) -> list[ShotIndex]:
        if number not in self.shot_indices:
            raise RecordingError(
                f"{self.directory} has no measurement {number}. `instrument info` lists them."
            )
        indices = self.shot_indices[number]
        if not _is_complete(indices):
            raise RecordingError(
                f"Measurement {number} of {self.directory} has only {len(indices)} of its "
                f"{indices[-1].shot_count} shots. Choose a complete one: `instrument info` lists "
                "them."
            )
        return indices

    def _read_either_copy(self, name: str, read_copy: Callable[[Path], Content]) -> Content:
        try:
            return read_copy(self.directory / name)
        except DamagedFileError as damage:
            try:
                return read_copy(self.directory / layout.SPARE / name)
            except DamagedFileError:
                raise damage from None


def _is_complete(indices: list[ShotIndex]) -> bool:
    """Compare with the last shot's count, which is lower if a target error was met early."""
    return [index.shot for index in indices] == list(range(1, indices[-1].shot_count + 1))

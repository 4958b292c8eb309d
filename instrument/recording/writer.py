"""Creates a recording, one durable file at a time."""

import os
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, Self

from instrument.core.measurement import AcquisitionMetadata, Shot
from instrument.locking import InUseError, acquire_lock, get_lock_owner
from instrument.recording import layout
from instrument.recording.checksum import compute_checksum, encode_record
from instrument.recording.errors import RecordingError
from instrument.recording.layout import ShotIndex
from instrument.recording.records import FORMAT_VERSION, Manifest, RecordingEvent, Schedule
from instrument.recording.shot_file import encode_shot
from instrument.storage import (
    StorageError,
    create_temporary_path,
    make_directory,
    rename_with_retries,
    translate_os_errors,
    write_file,
)
from instrument.system import drop_page_cache, sync_directory, track_directory


class StagedFile(NamedTuple):
    """A synced file under its temporary name. Both paths are relative to the recording."""

    temporary_path: Path
    path: Path


def require_empty_directory(directory: Path) -> None:
    """Raise unless a recording can be created in `directory` without replacing anything."""
    if owner := get_lock_owner(directory / layout.LOCK):
        raise InUseError(f"{directory} is being recorded by {owner}. Choose another directory.")
    _require_no_content(directory)


class RecordingWriter:
    """A new recording, locked until closed. Each write returns once its file is synced.

    `attachments` are the files that reconstruction needs, such as the calibration. If the
    directory is renamed, writes continue in it under its new name. They raise `StorageError` on
    failure, and if the directory was deleted. With `may_stop_early`, the last shot of a
    measurement may state a lower shot count than those before it.
    """

    def __init__(
        self,
        directory: Path,
        setup: AcquisitionMetadata,
        attachments: Mapping[str, bytes],
        schedule: Schedule | None = None,
        may_stop_early: bool = False,
    ) -> None:
        self.manifest = Manifest(
            version=FORMAT_VERSION if may_stop_early else 1,
            id=uuid.uuid4().hex,
            created_utc=datetime.now(UTC),
            software=f"cassi-instrument {version('cassi-instrument')}",
            setup=setup,
            schedule=schedule or Schedule(),
            attachments={
                name: compute_checksum(content).decode() for name, content in attachments.items()
            },
        )
        self._shot_count = self._event_count = 0
        self._subdirectories = {Path()}
        files = {layout.MANIFEST: encode_record(self.manifest), **attachments}
        require_empty_directory(directory)
        make_directory(directory)
        with ExitStack() as stack, translate_os_errors(directory):
            stack.enter_context(acquire_lock(directory / layout.LOCK, f"The recording {directory}"))
            _require_no_content(directory)
            self._locate_directory = stack.enter_context(track_directory(directory))
            self.directory = self._locate_directory()
            """The absolute path of the recording as of the last write."""
            for name, content in files.items():
                write_file(directory / name, content)
                write_file(directory / layout.SPARE / name, content)
            self._exit_stack = stack.pop_all()

    def write_shot(self, index: ShotIndex, shot: Shot) -> None:
        """Save `shot`. Its measurement is complete once the last of its shots is saved."""
        self.commit_shot(self.stage_shot(index, shot))

    def stage_shot(self, index: ShotIndex, shot: Shot) -> StagedFile:
        """Write and sync `shot` under a temporary name. Several threads may stage at once."""
        chunks = encode_shot(shot, index, self.manifest.id)
        return self._stage_file(index.get_path(Path()), chunks)

    def commit_shot(self, staged: StagedFile) -> None:
        """Give a staged shot its final name. Shots must be committed in order, by one thread."""
        self._commit_file(staged)
        self._shot_count += 1

    def discard_file(self, staged: StagedFile) -> None:
        """Delete a staged file that will not be committed."""
        (self.directory / staged.temporary_path).unlink(missing_ok=True)

    def write_event(
        self,
        kind: str,
        cause: str,
        start_utc: datetime | None = None,
        end_utc: datetime | None = None,
        frame_count: int | None = None,
    ) -> RecordingEvent:
        """Save an event. Both times default to now."""
        end_utc = end_utc or datetime.now(UTC)
        event = RecordingEvent(
            kind=kind,
            start_utc=start_utc or end_utc,
            end_utc=end_utc,
            cause=cause,
            shots_saved=self._shot_count,
            frame_count=frame_count,
        )
        path = layout.get_event_path(Path(), self._event_count + 1)
        self._commit_file(self._stage_file(path, [encode_record(event)]))
        self._event_count += 1
        return event

    def close(self) -> None:
        """Release the lock. Closing twice is safe."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stage_file(self, path: Path, chunks: Sequence[bytes | memoryview]) -> StagedFile:
        staged = StagedFile(create_temporary_path(path), path)

        def write_content(directory: Path) -> None:
            for parent in reversed(path.parents):
                if parent not in self._subdirectories:
                    (directory / parent).mkdir(exist_ok=True)
                    sync_directory((directory / parent).parent)
                    self._subdirectories.add(parent)
            temporary_path = directory / staged.temporary_path
            try:
                with temporary_path.open("wb") as file:
                    file.writelines(chunks)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    temporary_path.unlink()
                raise
            drop_page_cache(temporary_path)

        self._run_in_directory(write_content, path)
        return staged

    def _commit_file(self, staged: StagedFile) -> None:
        temporary_path, path = staged
        try:
            self._run_in_directory(
                lambda root: rename_with_retries(root / temporary_path, root / path), path
            )
        except StorageError as error:
            if not (self.directory / temporary_path).exists():
                raise
            raise type(error)(
                f"{error} Its content is intact in {temporary_path.name}: rename that file to "
                f"{path.name} to recover it."
            ) from error
        self._run_in_directory(lambda root: sync_directory(root / path.parent), path)

    def _run_in_directory(self, operation: Callable[[Path], None], path: Path) -> None:
        """Call `operation` with the recording's directory, again if that is renamed meanwhile."""
        with translate_os_errors(self.directory / path):
            while True:
                directory = self._find_directory()
                try:
                    return operation(directory)
                except FileNotFoundError:
                    if self._find_directory() == directory:
                        raise

    def _find_directory(self) -> Path:
        directory = self._locate_directory()
        if not any((directory / copy / layout.MANIFEST).exists() for copy in ("", layout.SPARE)):
            if self._locate_directory() != directory:
                return self._find_directory()
            raise StorageError(
                f"The recording {self.directory} was deleted or moved to another disk while it "
                "was being written. Start a new recording."
            )
        self.directory = directory
        return directory


def _require_no_content(directory: Path) -> None:
    if not directory.exists():
        return
    if not directory.is_dir():
        raise RecordingError(
            f"{directory} is a file, and a recording is a directory. Name a new directory."
        )
    if any(not path.name.startswith(layout.LOCK) for path in directory.iterdir()):
        raise RecordingError(
            f"{directory} is not empty, and a recording never replaces anything. "
            "Name a new directory."
        )

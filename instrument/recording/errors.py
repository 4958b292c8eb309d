"""Errors of recordings."""

from pathlib import Path

from instrument.errors import InstrumentError


class RecordingError(InstrumentError):
    """A recording cannot be created or read."""


class DamagedFileError(RecordingError):
    """One file of a recording differs from what was written. The others may be intact."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.path} is damaged: {self.problem}. Restore that file from a backup."

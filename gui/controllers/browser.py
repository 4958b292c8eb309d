"""The recordings of a directory, as a table model that loads thumbnails on demand."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PyQt6.QtCore import QAbstractTableModel, QModelIndex, Qt, pyqtSignal
from PyQt6.QtGui import QImage, QPainter, QPixmap
from typing_extensions import override

from gui.controllers.results import spell_stored_text
from gui.controllers.session import Session
from instrument.analysis import RecordingEntry, list_recordings
from instrument.analysis.catalog import find_recording_directories

__all__ = ["THUMBNAIL_SIDE_PX", "RecordingEntry", "RecordingTableModel"]

THUMBNAIL_SIDE_PX = 56
_ROOT = QModelIndex()
_COLUMNS: dict[str, Callable[[RecordingEntry], Any]] = {
    "Sample": lambda entry: " ".join(entry.sample.split()) or "(unnamed)",
    "Time": lambda entry: entry.local_time_text,
    "Measurements": lambda entry: entry.measurement_count,
    "Shots": lambda entry: entry.shot_count,
    "Unit": lambda entry: entry.unit + ", simulated" * entry.provenance.simulated,
    "Warnings": lambda entry: f"▲ {len(entry.warnings)}" if entry.warnings else "",
    "Directory": lambda entry: entry.path.name,
}


class RecordingTableModel(QAbstractTableModel):
    """`entries` are the recordings of `directory` that match the query, in the sorted order."""

    listing_finished = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.entries: list[RecordingEntry] = []
        self.all_entries: list[RecordingEntry] = []
        self.error_message, self._query = "", ""
        self._sort_order = 1, Qt.SortOrder.DescendingOrder
        self._thumbnails: dict[tuple[Path, Path | None], QPixmap] = {}
        self._pending: list[RecordingEntry] = []

    @property
    def directory(self) -> Path:
        """The directory that the operator chose, by default the one that Capture writes to."""
        chosen = self._session.preferences.get_text("browse/directory")
        return Path(chosen) if chosen else self._session.recordings_directory

    def has_previous_recordings(self) -> bool:
        """Return whether the operator has used a directory before, and it has a recording."""
        if any(map(self._session.preferences.contains, ("folder", "browse/directory"))):
            with suppress(OSError):
                return any(find_recording_directories(self.directory))
        return False

    def set_directory(self, directory: Path | None) -> None:
        """List `directory` from now on. None selects the one that Capture writes to."""
        self._session.preferences.setValue("browse/directory", str(directory or ""))
        self.reload_entries()

    def reload_entries(self) -> None:
        """List the directory again, on the file thread."""

        def handle_error(error: Exception) -> None:
            is_absent = isinstance(error, FileNotFoundError)
            self._set_entries([], "" if is_absent else self._session.format_error(error))

        task = partial(list_recordings, self.directory)
        self._session.files.submit_task(task, self._set_entries, handle_error, key=self)

    def set_query(self, query: str) -> None:
        """Show only the recordings that contain every word of `query`."""
        self._query = query
        self._filter_entries()

    def list_warnings(self, entry: RecordingEntry) -> list[str]:
        """Return the warnings of `entry`, with parameters spelled as labels."""
        return list(map(spell_stored_text, entry.warnings))

    @override
    def rowCount(self, parent: QModelIndex = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.entries)

    @override
    def columnCount(self, parent: QModelIndex = _ROOT) -> int:
        return len(_COLUMNS)

    @override
    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        return list(_COLUMNS)[section] if role == Qt.ItemDataRole.DisplayRole else None

    @override
    def data(self, index: QModelIndex, role: int = 0) -> Any:
        entry = self.entries[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return str(list(_COLUMNS.values())[index.column()](entry))
        if role == Qt.ItemDataRole.DecorationRole and index.column() == 0:
            if (key := (entry.path, entry.summary_path)) not in self._thumbnails:
                self._thumbnails[key] = _create_thumbnail(None)
                self._pending.append(entry)
                if len(self._pending) == 1:
                    self._load_next_thumbnail()
            return self._thumbnails[key]
        return None

    @override
    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self._sort_order = column, order
        self._filter_entries()

    def _set_entries(self, entries: list[RecordingEntry], error_message: str = "") -> None:
        self.error_message = error_message
        if entries != self.all_entries:  # a reset would clear the selection
            self.all_entries = entries
            self._filter_entries()
        self.listing_finished.emit()

    def _filter_entries(self) -> None:
        column, order = self._sort_order
        get_value = list(_COLUMNS.values())[column]

        def get_sort_key(entry: RecordingEntry) -> Any:
            value = entry.time_utc if column == 1 else get_value(entry)
            return value.casefold() if isinstance(value, str) else value

        matches = (entry for entry in self.all_entries if entry.matches_query(self._query))
        self.beginResetModel()
        self.entries = sorted(
            matches, key=get_sort_key, reverse=order == Qt.SortOrder.DescendingOrder
        )
        self.endResetModel()

    def _load_next_thumbnail(self) -> None:
        """Load the latest request first, since earlier ones may have been scrolled out of view."""
        entry = self._pending[-1]

        def store_thumbnail(image: np.ndarray | None) -> None:
            self._thumbnails[entry.path, entry.summary_path] = _create_thumbnail(image)
            self._pending = [other for other in self._pending if other is not entry]
            if self.entries:
                self.dataChanged.emit(self.index(0, 0), self.index(len(self.entries) - 1, 0))
            if self._pending:
                self._load_next_thumbnail()

        task = partial(entry.load_thumbnail, THUMBNAIL_SIDE_PX)
        self._session.files.submit_task(task, store_thumbnail, lambda _: store_thumbnail(None))


def _create_thumbnail(rgb: np.ndarray | None) -> QPixmap:
    pixmap = QPixmap(THUMBNAIL_SIDE_PX, THUMBNAIL_SIDE_PX)
    pixmap.fill(Qt.GlobalColor.transparent)
    if rgb is not None:
        (height, width, _), pixels = rgb.shape, rgb.tobytes()
        image = QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888)
        painter = QPainter(pixmap)
        painter.drawImage((pixmap.width() - width) // 2, (pixmap.height() - height) // 2, image)
        painter.end()
    return pixmap

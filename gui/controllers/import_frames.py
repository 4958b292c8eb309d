"""Computes the import dialog's preview off the GUI thread."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers.choices import spell_labels
from gui.controllers.session import Session
from instrument.workflows.import_frames import (
    PIXEL_FORMAT_BITS,
    Direction,
    ExternalFrameOptions,
    ImportPreview,
    preview_import,
)

__all__ = ["PIXEL_FORMAT_BITS", "Direction", "ImportPreview", "ImportPreviewController"]


class ImportPreviewController(QObject):
    """Emits the preview of the newest request only."""

    preview_ready = pyqtSignal(object, str)
    """An `ImportPreview`, and its summary or error with the names of the dialog's controls."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session

    def request_preview(self, paths: Sequence[Path], fields: dict[str, Any]) -> None:
        """Preview the frame files `paths` with the `ExternalFrameOptions` that `fields` give."""

        def emit_preview(preview: ImportPreview) -> None:
            self.preview_ready.emit(preview, spell_labels(preview.error or preview.summary))

        self._session.files.submit_task(
            lambda: preview_import(paths, ExternalFrameOptions(**fields)),
            emit_preview,
            lambda error: emit_preview(ImportPreview(error=self._session.format_error(error))),
            key=self,
        )

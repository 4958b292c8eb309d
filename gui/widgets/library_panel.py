"""The spectral library, ranked against the selected region."""

from math import isfinite
from pathlib import Path

from PyQt6.QtWidgets import QWidget

from gui import dialogs
from gui.controllers.inspector import Inspector, InspectorView
from gui.widgets.factories import (
    STRETCH,
    ElidedLabel,
    create_button,
    create_column,
    create_menu_button,
    create_row,
)
from gui.widgets.tables import TableRow, TextTable

_LIBRARY_FILTER = "Libraries and spectra (*.json *.hdr *.sli *.txt *.csv *.jdx *.dx);;All files (*)"
_MAX_ROW_COUNT = 200


class LibraryPanel(QWidget):
    """Lists the best 200 matches, and edits the library."""

    def __init__(self, inspector: Inspector) -> None:
        super().__init__()
        self._inspector, self._workspace = inspector, inspector.workspace
        self._names: list[str] = []
        self.status_label, self.table = ElidedLabel(style="muted"), TextTable()
        self.add_button = create_button(
            "Add ROI", "Save the selected ROI's spectrum under its name.", self._add_region
        )
        self.file_button = create_menu_button(
            "File",
            "Load ENVI libraries and spectrometer files, or save the library.",
            {"Load…": self._load_files, "Save as…": self._save_library},
        )
        self.overlay_button = create_button(
            "Plot", "Overlay the selected spectrum.", self._overlay_spectrum
        )
        self.remove_button = create_button(
            "Remove", "Remove the selected spectrum.", self._remove_spectrum
        )
        buttons = (
            self.add_button,
            self.file_button,
            self.overlay_button,
            STRETCH,
            self.remove_button,
        )
        layout = create_column(self.status_label, self.table, create_row(*buttons))
        layout.setContentsMargins(0, 4, 0, 0)
        self.setLayout(layout)
        self.table.itemDoubleClicked.connect(self._overlay_spectrum)

    def show_view(self, view: InspectorView) -> None:
        """List the library in order of its angle to the selected region."""
        library, selected, current_name = (
            view.request.library,
            view.selected_spectrum,
            self._get_name(),
        )
        rows: list[TableRow] = [(None, (spectrum.name, "", "")) for spectrum in library]
        status = f"{len(library)} spectra" if library else "Add an ROI's spectrum, or load files."
        if view.matches and selected:
            rows = [
                (
                    None,
                    (
                        match.name,
                        _format_number(match.angle_deg, ".1f"),
                        _format_number(match.rmse, ".3g"),
                    ),
                )
                for match in view.matches
            ]
            status = view.matches[0].error_message or f"{status}, matched against {selected.name}"
        self._names = [cells[0] for _, cells in rows[:_MAX_ROW_COUNT]]
        self.table.set_rows(("Spectrum", "SAM (°)", "RMSE"), rows[:_MAX_ROW_COUNT])
        if current_name in self._names and current_name != self._get_name():  # the ranking changed
            self.table.setCurrentItem(self.table.topLevelItem(self._names.index(current_name)))
        self.status_label.setText(status)
        self.add_button.setEnabled(selected is not None)

    def _get_name(self) -> str:
        index = self.table.currentIndex().row()
        return self._names[index] if 0 <= index < len(self._names) else ""

    def _add_region(self) -> None:
        if (view := self._inspector.view) and (spectrum := view.selected_spectrum):
            self._workspace.add_to_library([spectrum])

    def _load_files(self) -> None:
        if paths := dialogs.select_files(self, "Load spectra into the library", _LIBRARY_FILTER):
            self._workspace.import_library(paths)

    def _save_library(self) -> None:
        formats = {"Library": ".json", "ENVI library": ".hdr"}
        if target := dialogs.select_export_path(self, "Save the library", Path("library"), formats):
            self._workspace.export_library(*target)

    def _overlay_spectrum(self) -> None:
        for spectrum in self._workspace.library:
            if spectrum.name == self._get_name():
                self._inspector.add_overlay(f"{spectrum.name} (library)", spectrum)

    def _remove_spectrum(self) -> None:
        name = self._get_name()
        if name and dialogs.confirm_action(self, f"Remove {name} from the library?", "Remove"):
            self._workspace.remove_from_library(name)


def _format_number(value: float, specification: str) -> str:
    return format(value, specification) if isfinite(value) else "-"

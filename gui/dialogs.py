"""Modal file dialogs and confirmations."""

from collections.abc import Mapping
from pathlib import Path

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QFileDialog, QMessageBox, QWidget

SPECTRUM_FILTER = (
    "Spectra (*.txt *.csv *.ttt *.trt *.tsv *.dat *.jdx *.dx *.sig *.hdr *.sli);;All files (*)"
)
CUBE_FILTER = "Cubes (*.hdr *.npz *.mat *.tif *.tiff);;All files (*)"
RIG_FILTER = "Rig files (*.toml)"
ANY_FILTER = "All files (*)"


def select_file(parent: QWidget, title: str, name_filter: str = ANY_FILTER) -> Path | None:
    """Ask for one existing file. Return None on cancel."""
    name, _ = QFileDialog.getOpenFileName(parent, title, "", name_filter)
    return Path(name) if name else None


def select_files(parent: QWidget, title: str, name_filter: str = ANY_FILTER) -> list[Path]:
    """Ask for existing files. Return an empty list on cancel."""
    return [Path(name) for name in QFileDialog.getOpenFileNames(parent, title, "", name_filter)[0]]


def select_directory(parent: QWidget, title: str) -> Path | None:
    """Ask for an existing directory. Return None on cancel."""
    name = QFileDialog.getExistingDirectory(parent, title)
    return Path(name) if name else None


def select_export_path(
    parent: QWidget, title: str, default_path: Path, formats: Mapping[str, str]
) -> tuple[Path, bool] | None:
    """Ask for an output file in one of `formats`, which maps a format's name to its suffix.

    Return the path and whether the operator agreed to overwrite it, or None on cancel.
    """
    filters = {f"{name} (*{suffix})": suffix for name, suffix in formats.items()}
    name, selected_filter = QFileDialog.getSaveFileName(
        parent, title, str(default_path), ";;".join(filters)
    )
    if not name:
        return None
    if Path(name).suffix.lower() in filters.values():
        return Path(name), Path(name).exists()  # the dialog has confirmed the overwrite
    path = Path(name + filters.get(selected_filter, next(iter(filters.values()))))
    if path.exists() and not confirm_action(parent, f"{path.name} already exists.", "Overwrite"):
        return None
    return path, path.exists()


def confirm_action(
    parent: QWidget, text: str, accept_text: str, reject_text: str = "Cancel"
) -> bool:
    """Return whether the operator pressed `accept_text`. Enter and Esc both reject."""
    box = QMessageBox(QMessageBox.Icon.Question, "CASSI instrument", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    accept_button = box.addButton(accept_text, QMessageBox.ButtonRole.AcceptRole)
    box.setDefaultButton(box.addButton(reject_text, QMessageBox.ButtonRole.RejectRole))
    box.exec()
    box.deleteLater()
    return box.clickedButton() is accept_button

"""The dialog that writes a rig file, as `instrument init` does."""

from pathlib import Path
from typing import Any

from PyQt6 import sip
from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QCheckBox, QComboBox, QDialog, QLineEdit, QWidget

from gui import dialogs
from gui.controllers import rig_files
from gui.controllers.session import Session
from gui.widgets.factories import (
    STRETCH,
    create_button,
    create_column,
    create_combo_box,
    create_form,
    create_label,
    create_row,
    create_spin_box,
    format_tooltip,
)

_SERIAL = {"driver": "serial"}
_MICRO_MANAGER = {"driver": "micro-manager"}
_BUILT_IN_CAMERAS = {
    "The only Basler camera attached": {},
    "Camera of a Micro-Manager configuration": _MICRO_MANAGER,
}
_BUILT_IN_APERTURES = {
    "Serial device on the port below": _SERIAL,
    "DLPC900 on USB (LightCrafter 6500 or 9000)": {"driver": "dlpc900"},
    "ViALUX DMD": {"driver": "alp"},
    "SLM of a Micro-Manager configuration": _MICRO_MANAGER,
    "Fixed mask": {"driver": "fixed"},
}
_ADVICE = "The file explains every further setting, such as the camera's region and binning."


class NewRigDialog(QDialog):
    """Selects a camera and an aperture. `created` carries the path of the saved rig file."""

    created = pyqtSignal(Path)

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("New rig")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(540)
        self._session = session
        self.camera, self.aperture = QComboBox(), QComboBox()
        for text, table in _BUILT_IN_CAMERAS.items():
            self.camera.addItem(text, table)
        for text, table in _BUILT_IN_APERTURES.items():
            self.aperture.addItem(text, table)
        self.port = QLineEdit()
        self.port.setPlaceholderText("COM3, /dev/ttyUSB0 or socket://HOST:PORT")
        self.baud = create_spin_box("It must match the device.", 300, 2**31 - 1, 921_600)
        self.config_file = QLineEdit()
        self.config_file.setPlaceholderText("The hardware configuration (.cfg)")
        self.config_button = create_button("Browse…", "Select the file.", self._select_config_file)
        self.alp_version = create_combo_box(
            "The version of ViALUX's installed library.", dict.fromkeys(rig_files.ALP_VERSIONS, "")
        )
        self.alp_version.setCurrentText(rig_files.DEFAULT_ALP_VERSION)
        self.simulated = QCheckBox("Simulate both devices")
        self.simulated.setToolTip(
            format_tooltip("For practice: the drivers talk to a simulated bench.")
        )
        self.path = QLineEdit(str(rig_files.suggest_rig_path()))
        self.message = create_label("Looking for devices…", "muted", wrap=True)
        self.error_label = create_label(style="problem", wrap=True)
        self.save_button = create_button(
            "Save and connect", "Write the rig file.", self._save_rig, primary=True
        )
        self.save_button.setDefault(True)
        fields = {"Camera": self.camera, "Aperture": self.aperture, "Port": self.port}
        config_row = create_row(self.config_file, self.config_button, expanding=self.config_file)
        other_fields = {
            "Baud rate": self.baud,
            "ALP version": self.alp_version,
            "Micro-Manager file": config_row,
            " ": self.simulated,
            "Rig file": self.path,
        }
        buttons = create_row(STRETCH, create_button("Cancel", "", self.reject), self.save_button)
        layout = create_form({**fields, **other_fields})
        self.setLayout(
            create_column(layout, self.message, self.error_label, STRETCH, buttons, margin=14)
        )
        self.aperture.currentIndexChanged.connect(self._update_widgets)
        self.camera.currentIndexChanged.connect(self._update_widgets)
        self.simulated.toggled.connect(self._update_widgets)
        rig_files.search_devices(session, self._list_devices)
        self._update_widgets()

    def _list_devices(
        self, results: tuple[rig_files.DiscoveryResult, rig_files.DiscoveryResult]
    ) -> None:
        if sip.isdeleted(self):
            return
        for combo_box, result in zip((self.camera, self.aperture), results, strict=True):
            for candidate in result.candidates:
                combo_box.addItem(candidate.description, dict(candidate.settings))
        notes = [failure for result in results for failure in result.failures]
        notes += ["No camera was found."] * (not results[0].candidates)
        self.message.setText(" ".join([*notes, _ADVICE]))

    def _update_widgets(self) -> None:
        is_real, table = not self.simulated.isChecked(), self.aperture.currentData()
        uses_micro_manager = is_real and _MICRO_MANAGER in (table, self.camera.currentData())
        self.config_file.setEnabled(uses_micro_manager)
        self.config_button.setEnabled(uses_micro_manager)
        self.alp_version.setEnabled(is_real and table["driver"] == "alp")
        self.port.setEnabled(is_real and table == _SERIAL)
        self.baud.setEnabled(table["driver"] == "serial")

    def _select_config_file(self) -> None:
        if path := dialogs.select_file(self, "Open a configuration", "Micro-Manager (*.cfg)"):
            self.config_file.setText(str(path))

    def _build_tables(self) -> dict[str, Any]:
        camera, aperture = dict(self.camera.currentData()), dict(self.aperture.currentData())
        tables = {"camera": camera, "aperture": aperture}
        if self.baud.isEnabled():
            aperture["baud"] = self.baud.value()
        if self.simulated.isChecked():
            for table in (camera, aperture):
                for key in table.keys() - {"driver", "baud"}:
                    del table[key]
            return tables | {"simulation": {}}
        if self.port.isEnabled():
            aperture["port"] = self.port.text().strip()
        if self.alp_version.isEnabled():
            aperture["version"] = self.alp_version.currentText()
        for table in (camera, aperture):
            if table == _MICRO_MANAGER and (text := self.config_file.text().strip()):
                table["config_file"] = str(Path(text).expanduser().absolute())
        return tables

    def _save_rig(self) -> None:
        path = Path(self.path.text()).expanduser().absolute()
        self.error_label.setText(
            rig_files.create_rig_file(self._session, path, self._build_tables())
        )
        if not self.error_label.text():
            self.created.emit(path)
            self.accept()

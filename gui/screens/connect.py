"""The Connect screen: rig selection and creation, and the status of the rig's components."""

from pathlib import Path

from PyQt6.QtCore import Qt, pyqtSignal
from PyQt6.QtWidgets import QGridLayout, QListWidget, QListWidgetItem
from typing_extensions import override

from gui import dialogs
from gui.controllers import rig_files
from gui.controllers.choices import spell_labels
from gui.controllers.session import Session
from gui.screens.new_rig import NewRigDialog
from gui.screens.screen import Screen
from gui.widgets.factories import (
    STATUS_SYMBOLS,
    STRETCH,
    ElidedLabel,
    create_button,
    create_card,
    create_column,
    create_double_spin_box,
    create_label,
    create_row,
    format_tooltip,
    set_style,
)

_RIG_ROLE = Qt.ItemDataRole.UserRole
_SIMULATED_TEXT = (
    "This is a simulated bench: nothing here is measured. It runs behind the real drivers, so "
    "every screen works as it will with your own. Choose its scene at the bottom of the window."
)
_CHECK_INSTRUCTION = (
    "To check for drift across the dispersion, point the bench at a still, well lit scene. To "
    "check the wavelengths too, light the white tile with one known line and enter its wavelength."
)


class ConnectScreen(Screen):
    """Lists the known rigs, and shows the status of the open one."""

    title, tooltip = "Connect", "Pick or create a rig"
    screen_requested = pyqtSignal(str)
    """The title of the screen to go to."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.rig_list = QListWidget()
        self.rig_list.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.rig_list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.rig_list.setStyleSheet("QListWidget::item { padding: 6px; }")
        self.rig_list.itemActivated.connect(self._connect_selected)
        self.connect_button = create_button(
            "Connect", "Open the selected rig.", self._connect_selected, True
        )
        self.browse_button = create_button(
            "Open a rig file…", "Connect to a rig in another file.", self._browse_rig_file
        )
        self.create_button = create_button(
            "New rig…", "Describe a camera and an aperture.", self._open_new_rig_dialog
        )
        self.disconnect_button = create_button(
            "Disconnect", "Release both devices.", self.rig.release
        )
        file_buttons = create_row(self.create_button, self.browse_button)
        rig_card = create_card(
            create_label("Rigs", "heading"), self.rig_list, file_buttons, self.connect_button
        )
        rig_card.setFixedWidth(330)

        self.name_label, self.path_label = (
            ElidedLabel(style="heading"),
            create_label(style="muted", wrap=True),
        )
        self.state_labels = [create_label() for _ in range(4)]
        self.detail_labels = [create_label(style="muted", wrap=True) for _ in range(4)]
        component_grid = QGridLayout()
        for index, component in enumerate(rig_files.describe_components(self.rig)):
            heading = create_row(
                create_label(component.name, "heading"), STRETCH, self.state_labels[index]
            )
            self.detail_labels[index].setTextInteractionFlags(
                Qt.TextInteractionFlag.TextSelectableByMouse
            )
            component_grid.addWidget(
                create_card(heading, self.detail_labels[index], STRETCH, margin=14),
                *divmod(index, 2),
            )
            component_grid.setColumnStretch(index % 2, 1)
        self.next_button = create_button(
            "", "The next step for this rig.", self._request_next_screen, primary=True
        )
        title_row = create_row(
            self.name_label, self.disconnect_button, self.next_button, expanding=self.name_label
        )
        self.check_button = create_button(
            "Check", "It takes a few shots, and saves none.", self._check_calibration
        )
        self.check_label = create_label(_CHECK_INSTRUCTION, wrap=True)
        self.check_line = create_double_spin_box(
            "A laser or a narrow filter.", 2500, 0, "nm", decimals=1
        )
        self.check_line.setSpecialValueText("none")
        self.check_line.setButtonSymbols(self.check_line.ButtonSymbols.NoButtons)
        check_row = create_row(
            create_label("Calibration check", "heading"),
            STRETCH,
            "Known line",
            self.check_line,
            self.check_button,
        )
        check_card = create_card(check_row, self.check_label, STRETCH, margin=14)
        status_column = create_column(
            create_card(title_row, self.path_label, margin=14),
            component_grid,
            check_card,
            expanding=check_card,
        )
        self.setLayout(create_row(rig_card, status_column, expanding=status_column))
        self._listed_path: Path | str | None = ""
        self.rig.changed.connect(self._update_widgets)
        self._update_widgets()

    @override
    def resume_preview(self) -> None:
        super().resume_preview()
        self._update_widgets()

    def _update_widgets(self) -> None:
        rig = self.rig
        config = rig.rig.config if rig.rig else None
        if (path := config.path if config else None) != self._listed_path:
            if path:
                self.session.preferences.add_recent_path("rigs", path)
            self._list_rigs(path)
        self.name_label.setText(
            _format_title(config.path) if config else rig.unavailable_reason.rstrip(".")
        )
        descriptions = [str(path or ""), _SIMULATED_TEXT * config.simulated] if config else []
        self.path_label.setText(
            "\n".join(filter(None, descriptions)) or "Choose a rig, or describe a new one."
        )
        for component, state_label, detail_label in zip(
            rig_files.describe_components(rig), self.state_labels, self.detail_labels, strict=True
        ):
            state_label.setText(f"{STATUS_SYMBOLS[component.level]} {component.state}")
            set_style(state_label, component.level)
            detail_label.setText(component.detail)
        for widget in (self.rig_list, self.connect_button, self.browse_button, self.create_button):
            widget.setEnabled(not rig.job and rig.state != "connecting")
        self.disconnect_button.setEnabled(
            bool(config) and not rig.job and rig.state != "connecting"
        )
        self.check_button.setEnabled(rig.is_idle and rig.references.calibration is not None)
        if rig.job or not config:
            self.check_label.setText(_CHECK_INSTRUCTION)
        self.next_button.setEnabled(rig.is_idle)
        self.next_button.setText(f"Go to {self._get_next_screen()}")

    def _list_rigs(self, current: Path | None) -> None:
        self._listed_path = current
        self.rig_list.clear()
        for path in [*rig_files.list_known_rigs(self.session), None]:
            item = QListWidgetItem(
                f"{_format_title(path)}\n{path or 'Built in, needs no hardware'}"
            )
            item.setData(_RIG_ROLE, str(path or "simulated"))
            item.setToolTip(format_tooltip(str(path or "")))
            self.rig_list.addItem(item)
            if path == current:
                self.rig_list.setCurrentItem(item)

    def _check_calibration(self) -> None:
        def show_diagnostics(diagnostics: list[rig_files.ComponentStatus]) -> None:
            lines = (
                f"{STATUS_SYMBOLS[item.level]} {item.name}: {item.state} "
                f"{spell_labels(item.detail)}"
                for item in diagnostics
            )
            self.check_label.setText("\n\n".join(lines))

        rig_files.check_calibration(self.session, self.check_line.value() or None, show_diagnostics)

    def _get_next_screen(self) -> str:
        return "Align" if self.rig.rig and not self.rig.references.calibration else "Live"

    def _request_next_screen(self) -> None:
        self.screen_requested.emit(self._get_next_screen())

    def _connect_selected(self) -> None:
        if item := self.rig_list.currentItem():
            self.rig.open(item.data(_RIG_ROLE))

    def _browse_rig_file(self) -> None:
        if path := dialogs.select_file(self, "Open a rig file", dialogs.RIG_FILTER):
            self.rig.open(path)

    def _open_new_rig_dialog(self) -> None:
        dialog = NewRigDialog(self.session, self)
        dialog.created.connect(self._open_created_rig)
        dialog.open()

    def _open_created_rig(self, path: Path) -> None:
        self.session.preferences.add_recent_path("rigs", path)
        self._list_rigs(path)
        self.rig.open(path)


def _format_title(path: Path | None) -> str:
    return path.stem if path else "Simulated bench"

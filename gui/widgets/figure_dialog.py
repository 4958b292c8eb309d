"""The dialog for the size and the panels of exported figures."""

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QCheckBox, QDialog, QWidget

from gui.controllers.inspector import PANELS
from gui.controllers.workspace import Workspace
from gui.widgets.factories import (
    STRETCH,
    create_button,
    create_column,
    create_double_spin_box,
    create_form,
    create_label,
    create_row,
    create_spin_box,
)

_PANEL_LABELS = ("Colour image with ROIs", "Map", "Spectra", "Plot over time, if there is one")
_MIN_HEIGHT_IN = 1.5


class FigureOptionsDialog(QDialog):
    """Stores its values in the workspace when it is accepted."""

    def __init__(self, parent: QWidget, workspace: Workspace) -> None:
        super().__init__(parent)
        self._workspace, options = workspace, workspace.figure_options
        self.setWindowTitle("Figure options")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        tooltip = "Most journals take 3.3 in for one column, and 7 in for two."
        self.width_box = create_double_spin_box(tooltip, 20, options.width_in, "in")
        self.width_box.setMinimum(2)
        self.height_box = create_double_spin_box("The height.", 20, options.height_in or 0, "in")
        self.height_box.setMinimum(_MIN_HEIGHT_IN - 0.1)
        self.height_box.setSpecialValueText("automatic")
        self.dpi_box = create_spin_box("Pixels per inch of images.", 50, 600, options.dpi)
        self.panel_boxes = dict(zip(PANELS, map(QCheckBox, _PANEL_LABELS), strict=True))
        self.accept_button = create_button("OK", "", self._apply_options, primary=True)
        self.accept_button.setDefault(True)
        for name, box in self.panel_boxes.items():
            box.setChecked(name in options.panels)
            box.toggled.connect(lambda: self.accept_button.setEnabled(bool(self._list_panels())))
        form = create_form(
            {"Width": self.width_box, "Height": self.height_box, "Resolution (dpi)": self.dpi_box}
            | {"Panels": create_column(*self.panel_boxes.values())}
        )
        note = create_label("The shading, colour map and range are those on the screen.", "muted")
        buttons = create_row(STRETCH, create_button("Cancel", "", self.reject), self.accept_button)
        self.setLayout(create_column(form, note, STRETCH, buttons, margin=14))

    def _list_panels(self) -> tuple[str, ...]:
        return tuple(name for name, box in self.panel_boxes.items() if box.isChecked())

    def _apply_options(self) -> None:
        height_in = self.height_box.value()
        self._workspace.update_figure_options(
            width_in=self.width_box.value(),
            height_in=height_in if height_in >= _MIN_HEIGHT_IN else None,
            dpi=self.dpi_box.value(),
            panels=self._list_panels(),
        )
        self.accept()

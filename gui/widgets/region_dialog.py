"""The dialog in which a region's name and coordinates are typed."""

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QDialog, QLineEdit, QWidget

from gui.controllers.inspector import Geometry, Inspector, Region, RegionError, parse_geometry
from gui.widgets.factories import (
    STRETCH,
    create_button,
    create_column,
    create_form,
    create_label,
    create_row,
    set_style,
)

_EXAMPLES = (
    "Rows first, then columns, counted from 0. The end of a range is excluded.\n"
    "Rectangle:  40:60,100:130\n"
    "Ellipse:  ellipse:40:60,100:130\n"
    "Polygon:  polygon:5,5/5,30/25,18"
)


class RegionDialog(QDialog):
    """Edits `region`, or with None adds one. The coordinates have the command line's syntax."""

    def __init__(self, parent: QWidget, inspector: Inspector, region: Region | None) -> None:
        super().__init__(parent)
        self._inspector, self._region = inspector, region
        self.setWindowTitle("Edit ROI" if region else "New ROI")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(480)
        self.name_field = QLineEdit(region.name if region else "")
        self.geometry_field = QLineEdit(region.format_geometry() if region else "")
        self.status_label = create_label(wrap=True)
        self.accept_button = create_button("OK", "", self._apply_region, primary=True)
        self.accept_button.setDefault(True)
        form = create_form({"Name": self.name_field, "Coordinates": self.geometry_field})
        buttons = create_row(STRETCH, create_button("Cancel", "", self.reject), self.accept_button)
        examples = create_label(_EXAMPLES, "muted")
        self.setLayout(
            create_column(form, examples, self.status_label, STRETCH, buttons, margin=14)
        )
        self.geometry_field.textChanged.connect(self._validate_geometry)
        self._validate_geometry()

    def _validate_geometry(self) -> Geometry | None:
        text, geometry, status = self.geometry_field.text(), None, ""
        try:
            region = Region(self.name_field.text().strip() or "ROI", parse_geometry(text))
            region.to_index(self._inspector.cube_shape)
            geometry, status = region.geometry, f"{region.pixel_count} pixels"
        except RegionError as error:
            status = text and str(error).partition(" Write NAME=")[0]
        self.status_label.setText(status)
        set_style(self.status_label, "ok" if geometry else "problem")
        self.accept_button.setEnabled(geometry is not None)
        return geometry

    def _apply_region(self) -> None:
        if geometry := self._validate_geometry():
            name = self.name_field.text().strip()
            if self._region:
                old_name = self._region.name
                self._inspector.edit_item(old_name, name=name or old_name, geometry=geometry)
            else:
                self._inspector.add_region(geometry, name)
            self.accept()

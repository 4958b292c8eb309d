"""The choice of a region as a white reference inside the scene."""

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtWidgets import QWidget

from gui.controllers.inspector import Inspector, Region
from gui.widgets.factories import (
    create_double_spin_box,
    create_labelled_box,
    create_row,
    set_box_items,
)

_TOOLTIP = (
    "An ROI on a white patch in the scene. Every cube is divided by it, so lamp drift cancels."
)


class WhitePatchBox(QWidget):
    """Emits `region_changed` when the choice, its geometry or its reflectance changes."""

    region_changed = pyqtSignal()

    def __init__(self, inspector: Inspector) -> None:
        super().__init__()
        self._inspector = inspector
        self.region: Region | None = None
        self.region_box = create_labelled_box(_TOOLTIP, {None: "No patch"}, 9)
        self.reflectance_box = create_double_spin_box("The patch's reflectance.", 1, 1, "", 3)
        self.reflectance_box.setMinimum(0.05)
        self.reflectance_box.setSingleStep(0.01)
        self.setLayout(create_row(self.region_box, self.reflectance_box))
        self.reflectance_box.hide()
        self.region_box.activated.connect(self._update_region)
        self.reflectance_box.valueChanged.connect(self.region_changed)
        inspector.regions_changed.connect(self._list_regions)

    @property
    def reflectance(self) -> float:
        """The reflectance of the patch."""
        return self.reflectance_box.value()

    def clear_region(self) -> None:
        """Select no patch."""
        self.region_box.setCurrentIndex(0)
        self._update_region()

    def _list_regions(self) -> None:
        regions, name = self._inspector.regions, self.region_box.currentData()
        labels = {None: "No patch"} | {region.name: f"Patch: {region.name}" for region in regions}
        if name not in labels and self.region:  # it may have been renamed
            name = next((r.name for r in regions if r.geometry == self.region.geometry), None)
        set_box_items(self.region_box, labels, name)
        self._update_region()

    def _update_region(self) -> None:
        name, previous = self.region_box.currentData(), self.region
        self.region = next((r for r in self._inspector.regions if r.name == name), None)
        self.reflectance_box.setVisible(self.region is not None)
        if (self.region and self.region.geometry) != (previous and previous.geometry):
            self.region_changed.emit()

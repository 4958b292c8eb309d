"""The wizard's first page: the calibration lines, the band range and the field."""

from dataclasses import MISSING, fields

from PyQt6.QtWidgets import QDoubleSpinBox, QFrame, QGridLayout

from gui.controllers.wizard import CalibrationOptions
from gui.widgets.factories import (
    STRETCH,
    create_column,
    create_double_spin_box,
    create_form,
    create_label,
    create_row,
    create_spin_box,
)

_INTRODUCTION = (
    "You need the lens cap, a white tile, the lamp, and three lasers or narrow filters. Each step "
    "is saved as it ends, so you can stop at any time. The rig keeps its present calibration until "
    "you finish."
)
_DEFAULTS = {
    field.name: field.default
    for field in fields(CalibrationOptions)
    if field.default is not MISSING
}


class OptionsPage(QFrame):
    """A form for `CalibrationOptions`."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("card")
        self._grid = QGridLayout()
        self.lines: list[QDoubleSpinBox] = []
        self.check_line = _create_wavelength_box("A further line, used only to test the result.")
        self.first_band, self.last_band = (
            _create_wavelength_box("The centre of the outermost band.") for _ in range(2)
        )
        self.bands = create_spin_box("The optics may allow fewer.", 2, 999, 28)
        tooltip = "An upper limit. The optics may allow less."
        self.rows, self.columns = (
            create_spin_box(tooltip, 0, 9999, 0, "all that fits") for _ in range(2)
        )
        fields = {
            "Lines": create_row(self._grid, STRETCH),
            "Check line": create_row(self.check_line, "optional", STRETCH),
            "Bands from": create_row(self.first_band, "to", self.last_band, STRETCH),
            "Maximum bands": create_row(self.bands, STRETCH),
            "Maximum field": create_row(self.rows, "rows by", self.columns, "columns", STRETCH),
        }
        self.previous_run_label = create_label(wrap=True)
        headings = create_label("Set up", "heading"), create_label(_INTRODUCTION, wrap=True)
        self.setLayout(
            create_column(
                *headings,
                " ",
                create_form(fields),
                " ",
                self.previous_run_label,
                STRETCH,
                margin=14,
            )
        )
        self.set_options(None)

    def set_options(self, options: CalibrationOptions | None) -> None:
        """Fill the form from `options`, or with the defaults and no lines if it is None."""
        values = vars(options) if options else {"lines_nm": (), **_DEFAULTS}
        while len(self.lines) < max(6, len(values["lines_nm"])):
            self.lines.append(
                _create_wavelength_box("A laser, a filter or a monochromator's step.")
            )
            self._grid.addWidget(self.lines[-1], *divmod(len(self.lines) - 1, 6))
        for index, spin_box in enumerate(self.lines):
            spin_box.setValue(values["lines_nm"][index] if index < len(values["lines_nm"]) else 0)
        self.check_line.setValue(values["check_line_nm"] or 0)
        self.first_band.setValue(values["range_nm"][0])
        self.last_band.setValue(values["range_nm"][1])
        self.bands.setValue(values["bands"])
        for side, size in zip((self.rows, self.columns), values["field"] or (0, 0), strict=True):
            side.setValue(size)

    @property
    def values(self) -> dict[str, object]:
        """The form's values, as keyword arguments of `CalibrationOptions`."""
        sides = self.rows, self.columns
        field = tuple(side.value() or side.maximum() for side in sides)
        return {
            "lines_nm": tuple(spin_box.value() for spin_box in self.lines if spin_box.value()),
            "check_line_nm": self.check_line.value() or None,
            "range_nm": (self.first_band.value(), self.last_band.value()),
            "bands": self.bands.value(),
            "field": field if any(side.value() for side in sides) else None,
        }


def _create_wavelength_box(tooltip: str) -> QDoubleSpinBox:
    spin_box = create_double_spin_box(tooltip, 2500, 0, "nm", decimals=2)
    spin_box.setSpecialValueText("none")
    spin_box.setButtonSymbols(spin_box.ButtonSymbols.NoButtons)
    return spin_box

"""The settings of the displayed map, and its legend or its value in each region."""

from functools import partial
from math import isfinite
from typing import Any

from PyQt6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QLineEdit,
    QSizePolicy,
    QSpinBox,
    QWidget,
)

from gui.controllers.inspector import (
    COLOUR_MAPS,
    COVERAGE_FACTOR,
    Inspector,
    InspectorView,
    ToolParameter,
    get_map_tools,
    get_tool_parameters,
)
from gui.widgets.factories import (
    STRETCH,
    ElidedLabel,
    block_signals,
    create_column,
    create_double_spin_box,
    create_frame,
    create_label,
    create_labelled_box,
    create_row,
    create_spin_box,
    format_tooltip,
    set_box_items,
)
from gui.widgets.tables import TableRow, TextTable, create_swatch, format_measurement

_REFERENCE_SOURCES = {"regions": "ROIs", "library": "Library", "both": "ROIs and library"}


class AnalysisPanel(QWidget):
    """Builds a field for each parameter of the tool. `fields` holds them by parameter name."""

    def __init__(self, inspector: Inspector) -> None:
        super().__init__()
        self._workspace = workspace = inspector.workspace
        self._tool_name, self._value_range = "", (0.0, 1.0)
        self.fields: dict[str, QWidget] = {}
        self._parameter_row: QWidget = QWidget()
        self.summary_label = ElidedLabel(style="muted")
        self._reference_label = create_label("Reference", "muted")
        self.reference_box = create_labelled_box("What each pixel is compared with.", {}, 8)
        self.reference_box.activated.connect(self._select_reference)
        self._layer_label = create_label("Layer", "muted")
        self.layer_box = create_labelled_box("The layer of this map to show.", {}, 8)
        self.layer_box.activated.connect(
            lambda index: workspace.update_map_settings(layer_index=index)
        )
        self._selection_row = create_frame(
            create_row(self._reference_label, self.reference_box, self._layer_label, self.layer_box)
        )
        for box in (self.reference_box, self.layer_box):
            box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)

        colour_maps = {None: "Default"} | {name: name for name in COLOUR_MAPS}
        self.colour_map_box = create_labelled_box("The colour map.", colour_maps, 6)
        self.colour_map_box.activated.connect(
            lambda: workspace.update_figure_options(colour_map=self.colour_map_box.currentData())
        )
        self.auto_range_box = QCheckBox("Auto")
        self.auto_range_box.setToolTip(format_tooltip("Choose the contrast from the map's values."))
        self.auto_range_box.clicked.connect(self._apply_range)
        self.limit_fields = QLineEdit(), QLineEdit()
        for field, end in zip(self.limit_fields, ("low", "high"), strict=True):
            field.setToolTip(format_tooltip(f"The value at the {end} end of the colour map."))
            field.setMinimumWidth(40)
            field.setMaximumWidth(72)
            field.editingFinished.connect(partial(self._edit_limit, field))
        self._display_row = create_frame(
            create_row(
                "Colours",
                self.colour_map_box,
                "Range",
                *self.limit_fields,
                self.auto_range_box,
                STRETCH,
            )
        )
        self.table = TextTable()
        rows = self.summary_label, self._parameter_row, self._selection_row, self._display_row
        self._column = create_column(*rows, self.table, expanding=self.table)
        self._column.setContentsMargins(0, 4, 0, 0)
        self._column.setSpacing(4)
        self.setLayout(self._column)

    def show_view(self, view: InspectorView) -> None:
        """Show the settings and results of the map in `view`."""
        tool, settings = get_map_tools().get(view.map_type), self._workspace.map_settings
        values = get_tool_parameters(tool, settings) if tool else {}
        if view.map_type != self._tool_name:
            self._tool_name = view.map_type
            self._build_fields([p for p in (tool.parameters if tool else ()) if p.name in values])
        for name, field in self.fields.items():
            _set_field_value(field, values[name])
        result_text = view.analysis_map.summary_text if view.analysis_map else ""
        self.summary_label.setText(result_text or (tool.summary if tool else ""))

        mode = tool.reference_mode if tool else "none"
        if mode == "one":
            names = {spectrum.name: spectrum.name for spectrum in view.list_single_references()}
            set_box_items(self.reference_box, names, settings.reference_name)
        else:
            set_box_items(self.reference_box, _REFERENCE_SOURCES, settings.reference_source)
        layer_labels = {index: layer.label for index, layer in enumerate(view.layers)}
        set_box_items(self.layer_box, layer_labels, settings.layer_index)
        for widget in (self._reference_label, self.reference_box):
            widget.setVisible(mode != "none")
        for widget in (self._layer_label, self.layer_box):
            widget.setVisible(len(view.layers) > 1)
        self._selection_row.setVisible(mode != "none" or len(view.layers) > 1)

        options, self._value_range = self._workspace.figure_options, view.value_range
        self._display_row.setVisible(bool(view.layer and not view.layer.classes))
        self.colour_map_box.setCurrentIndex(
            max(0, self.colour_map_box.findData(options.colour_map))
        )
        self.auto_range_box.setChecked(options.value_range == (None, None))
        for limit_field, limit in zip(self.limit_fields, view.value_range, strict=True):
            if not limit_field.isModified():
                limit_field.setText(f"{limit:.4g}")
        self.table.set_rows(*_tabulate_view(view))

    def _build_fields(self, parameters: list[ToolParameter]) -> None:
        self.fields = {parameter.name: self._create_field(parameter) for parameter in parameters}
        items = [item for p in parameters for item in (p.label, self.fields[p.name])]
        text_fields = [field for field in self.fields.values() if isinstance(field, QLineEdit)]
        row = create_frame(create_row(*items) if text_fields else create_row(*items, STRETCH))
        self._column.replaceWidget(self._parameter_row, row)
        self._parameter_row.hide()
        self._parameter_row.deleteLater()
        self._parameter_row = row
        row.setVisible(bool(parameters))

    def _create_field(self, parameter: ToolParameter) -> QWidget:
        store_value = partial(self._workspace.set_tool_parameter, parameter.name)
        low, high = max(parameter.limits[0], -1e6), min(parameter.limits[1], 1e6)
        if parameter.choices:
            box = create_labelled_box(parameter.description, {c: c for c in parameter.choices})
            box.textActivated.connect(store_value)
            return box
        if parameter.value_type is int:
            integer_box = create_spin_box(parameter.description, int(low), int(high), 0)
            integer_box.valueChanged.connect(store_value)
            return integer_box
        if parameter.value_type is float:
            real_box = create_double_spin_box(
                parameter.description, high, 0, "", 1 if high > 10 else 3
            )
            real_box.setMinimum(low)
            real_box.valueChanged.connect(store_value)
            return real_box
        line_edit = QLineEdit()
        line_edit.setToolTip(format_tooltip(parameter.description))

        def store_text() -> None:
            if line_edit.isModified():
                line_edit.setModified(False)
                store_value(line_edit.text())

        line_edit.editingFinished.connect(store_text)
        return line_edit

    def _select_reference(self) -> None:
        is_single = get_map_tools()[self._tool_name].reference_mode == "one"
        key = "reference_name" if is_single else "reference_source"
        self._workspace.update_map_settings(**{key: self.reference_box.currentData()})

    def _edit_limit(self, field: QLineEdit) -> None:
        if field.isModified():
            field.setModified(False)
            self.auto_range_box.setChecked(False)
            self._apply_range()

    def _apply_range(self) -> None:
        """Store the typed range. Text that is no ascending pair restores the previous one."""
        try:
            low, high = (float(field.text().replace(",", ".")) for field in self.limit_fields)
        except ValueError:
            low, high = self._value_range
        limits = (low, high) if -1e30 < low < high < 1e30 else self._value_range
        is_automatic = self.auto_range_box.isChecked()
        self._workspace.update_figure_options(value_range=(None, None) if is_automatic else limits)


def _set_field_value(field: QWidget, value: Any) -> None:
    """Show `value`, unless the operator is typing in `field`."""
    with block_signals(field):
        if isinstance(field, QComboBox):
            field.setCurrentText(str(value))
        elif isinstance(field, QLineEdit):
            if not field.isModified() and field.text() != (value or ""):
                field.setText(value)
        elif isinstance(field, QSpinBox | QDoubleSpinBox) and value not in (None, field.value()):
            field.setValue(value)


def _tabulate_view(view: InspectorView) -> tuple[list[str], list[TableRow]]:
    if view.layer and (classes := view.layer.classes):
        pixel_count = view.layer.values.size
        return ["Class", "Pixels", "Area"], [
            (
                create_swatch(c.colour),
                (c.name, f"{c.pixel_count}", f"{c.pixel_count / pixel_count:.1%}"),
            )
            for c in classes
        ]
    if not (view.region_values and view.region_values[0]):
        return [""], []
    quantities = [value.quantity.removeprefix("Abundance of ") for value in view.region_values[0]]
    colours = [trace.colour for trace in view.traces if trace.kind == "region"]
    magnitudes = (abs(value.value) for values in view.region_values for value in values)
    scale = max(filter(isfinite, magnitudes), default=0)
    rows: list[TableRow] = []
    for colour, values in zip(colours, view.region_values, strict=True):
        cells = (format_measurement(v.value, COVERAGE_FACTOR * v.std_error, scale) for v in values)
        rows.append((create_swatch(colour), (values[0].region, *cells)))
    first_heading = "ROI" if view.cube.std is None else "ROI, ± 95 %"
    return [first_heading, *(quantity[:32] for quantity in quantities)], rows

import numpy as np
import pytest
import tifffile
from PyQt6.QtCore import Qt
from PyQt6.QtGui import QColor
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QColorDialog, QInputDialog, QLineEdit

from gui.controllers.results import INVALID_LEVEL
from gui.widgets.region_dialog import RegionDialog
from instrument.analysis import get_map_tools, read_regions
from instrument.core.cube import Cube
from tests.support.analysis_cubes import MATERIALS, create_cube, create_stripes
from tests.support.gui_actions import (
    answer_file_dialogs,
    click_button,
    drag_mouse,
    export_file,
    select_item,
    send_mouse_event,
    trigger_action,
    trigger_menu_item,
    type_text,
    wait_for_message,
    wait_for_view,
    wait_until,
)

WAVELENGTHS_NM = np.linspace(450, 650, 11)
RED, BLUE = np.linspace(0.1, 0.9, 11), np.linspace(0.9, 0.1, 11)


def write_halves(path, left, right, row_count=60):
    values = np.empty((row_count, 80, len(WAVELENGTHS_NM)), np.float32)
    values[:, :40], values[:, 40:] = left, right
    return Cube(values, WAVELENGTHS_NM, "reflectance").save(path)


def open_without_regions(launch_window, path):
    window = launch_window(None, [path])
    viewer = window.replay_screen.viewer
    wait_for_view(viewer, lambda view: len(view.traces) == 1)
    viewer.inspector.remove_items(["Region 1"])
    wait_for_view(viewer, lambda view: not view.traces)
    return window, viewer


def list_geometries(viewer):
    return [region.format_geometry() for region in viewer.inspector.regions]


def test_hovering_drawing_dragging_and_naming(launch_window, tmp_path, monkeypatch):
    window, viewer = open_without_regions(
        launch_window, write_halves(tmp_path / "a.hdr", RED, BLUE)
    )
    panel, plot, table = viewer.colour_panels[0], viewer.spectra.plot, viewer.spectra.table
    send_mouse_event(panel, "move", 5.5, 70.5)
    assert plot.curves[-1].y == pytest.approx(BLUE)
    assert "column 70" in viewer.spectra.hint_label.text()

    drag_mouse(panel, (10.5, 10.5), (10.5, 10.5))
    drag_mouse(panel, (30, 30), (50, 50))
    point, region = wait_for_view(viewer, lambda view: len(view.traces) == 2).traces
    assert point.curve.mean == pytest.approx(RED) and point.colour != region.colour
    assert region.curve.mean == pytest.approx((RED + BLUE) / 2)
    assert plot.curves[1].half_width is None  # the cube states no uncertainty
    select_item(viewer.spectra.shading_box, "pixel_std")
    wait_until(lambda: plot.curves[1].half_width is not None)
    assert plot.curves[1].half_width == pytest.approx(abs(RED - BLUE) / 2, abs=1e-6)

    drag_mouse(panel, (40, 40), (40, 65))
    assert list_geometries(viewer) == ["9:12,9:12", "30:50,55:75"]
    viewer.controls.slider.setValue(0)
    wait_until(lambda: table.read_rows()[1][1:] == ["0.900 ± 0.000", "53.7", "-1.000", ""])

    table.setCurrentItem(table.topLevelItem(1))
    QTest.keyClick(table, Qt.Key.Key_F2)
    type_text(table.findChild(QLineEdit), "<b>leaf")
    wait_for_view(viewer, lambda view: view.traces[1].owner == "<b>leaf")
    monkeypatch.setattr(QColorDialog, "getColor", lambda *_: QColor("#123456"))
    table.choose_colour()
    wait_until(lambda: plot.curves[1].colour == "#123456" and table.read_rows()[0][2] == "53.7")

    select_item(viewer.controls.tool_box, "angle")
    wait_for_view(viewer, lambda view: view.map_type == "angle")
    select_item(viewer.analysis_panel.reference_box, "<b>leaf")
    wait_until(lambda: viewer.map_panels[0].caption.text() == "SAM to <b>leaf")
    angles = viewer.map_panels[0].image
    assert (angles[:, 40:] == 0).all() and (angles[:, :40] == INVALID_LEVEL - 1).all()
    click_button(viewer.spectra.remove_button)
    select_item(viewer.controls.tool_box, "band")
    trigger_action(window, "Next band")
    wait_until(lambda: viewer.map_panels[0].caption.text() == "470 nm")
    assert list_geometries(viewer) == ["9:12,9:12"]


def test_ellipses_polygons_typed_coordinates_and_region_files(launch_window, tmp_path, monkeypatch):
    window, viewer = open_without_regions(
        launch_window, write_halves(tmp_path / "a.hdr", RED, BLUE)
    )
    panel, spectra = viewer.colour_panels[0], viewer.spectra
    click_button(viewer.drawing_modes.buttons["Ellipse"])
    drag_mouse(panel, (5, 5), (15, 25))
    click_button(viewer.drawing_modes.buttons["Polygon"])
    for vertex in ((25, 10), (25, 40), (55, 20)):
        drag_mouse(panel, vertex, vertex)
    for kind in ("double", "release"):
        send_mouse_event(panel, kind, 55, 20)
    assert list_geometries(viewer) == ["ellipse:5:15,5:25", "polygon:25,10/25,40/55,20"]
    drag_mouse(panel, (35, 22), (35, 52))
    drag_mouse(panel, (25, 70), (10, 75))
    assert list_geometries(viewer)[1] == "polygon:25,40/10,75/55,50"

    trigger_menu_item(spectra.region_button, "Add by coordinates…")
    dialog = window.findChild(RegionDialog)
    dialog.name_field.setText("typed")
    type_text(dialog.geometry_field, "50:70,0:4")
    assert "within 0:60,0:80" in dialog.status_label.text() and dialog.isVisible()
    type_text(dialog.geometry_field, "50:60,0:4")
    expected = viewer.inspector.regions
    assert (expected[2].name, expected[2].pixel_count) == ("typed", 40)

    answer_file_dialogs(monkeypatch, tmp_path / "regions.json")
    wait_for_message(window, lambda: trigger_menu_item(spectra.region_button, "Save…"))
    assert read_regions(tmp_path / "regions.json") == expected
    window.open_paths([write_halves(tmp_path / "small.npz", RED, BLUE, row_count=30)])
    wait_for_view(viewer, lambda view: len(view.cube.values) == 30 and len(view.traces) == 1)
    message = wait_for_message(window, lambda: trigger_menu_item(spectra.region_button, "Load…"))
    assert "drawn on an image of 60 x 80" in message
    window.open_paths([tmp_path / "a.hdr"])
    wait_until(lambda: viewer.inspector.regions == expected)
    viewer.inspector.remove_items(["typed"])
    trigger_menu_item(spectra.region_button, "Load…")
    wait_until(lambda: viewer.inspector.regions == expected)


def test_overlays_are_compared_with_their_regions(launch_window, tmp_path, monkeypatch):
    window, viewer = open_without_regions(
        launch_window, write_halves(tmp_path / "a.hdr", RED, BLUE)
    )
    overlay_button, table = viewer.spectra.overlay_button, viewer.spectra.table
    drag_mouse(viewer.map_panels[0], (10, 5), (30, 25))
    path = tmp_path / "leaf.csv"
    lines = (f"{nm},7,{10 + 0.4 * (nm - 450):.2f}" for nm in range(430, 671))
    path.write_text("Wavelength (nm),top (%),bottom (%)\n" + "\n".join(lines))
    answer_file_dialogs(monkeypatch, path)
    monkeypatch.setattr(QInputDialog, "getItem", lambda *_: ("3 bottom (%)", True))
    trigger_menu_item(overlay_button, "Spectrometer file…")
    answer_file_dialogs(monkeypatch, write_halves(tmp_path / "earlier.npz", BLUE, RED))
    trigger_menu_item(overlay_button, "Earlier cube file…")
    wait_until(lambda: len(table.read_rows()) == 3)
    assert table.read_rows()[1:] == [
        ["Region 1, earlier", "0.500", "53.7", "-1.000", ""],
        ["leaf bottom (%)", "0.500", "0.0", "1.000", ""],
    ]

    answer_file_dialogs(monkeypatch, write_halves(tmp_path / "small.npz", BLUE, RED, row_count=30))
    message = wait_for_message(
        window, lambda: trigger_menu_item(overlay_button, "Earlier cube file…")
    )
    assert "other objects" in message
    path.write_text("no numbers here")
    answer_file_dialogs(monkeypatch, path)
    message = wait_for_message(
        window, lambda: trigger_menu_item(overlay_button, "Spectrometer file…")
    )
    assert "no table" in message


def test_maps_contrast_library_and_metadata(launch_window, tmp_path, monkeypatch):
    warning = "The tile is dim. " * 30 + "Set `fluorescent=True` or --trust-mask."
    cube = create_cube(create_stripes(), 0.005, sample="<i>stripes", warnings=(warning,))
    window, viewer = open_without_regions(launch_window, cube.save(tmp_path / "a.npz"))
    panel, table = viewer.analysis_panel, viewer.spectra.table
    assert (
        viewer.warning_label.text()
        == "▲ " + "The tile is dim. " * 30 + "Set “Fluorescent” or “Trust mask”."
    )
    for top, left in ((2, 2), (14, 2), (2, 20)):
        viewer.inspector.add_rectangle(top, left, 8, 8)
    wait_until(lambda: [row[4] for row in table.read_rows()] == ["", "no", "yes"])
    for name in get_map_tools():
        select_item(viewer.controls.tool_box, name)
        view = wait_for_view(viewer, lambda view, name=name: view.map_type == name)
        assert not view.map_error and viewer.map_panels[0].image.shape == (24, 48)

    select_item(viewer.controls.tool_box, "index")
    wait_until(lambda: "formula" in panel.fields)
    type_text(panel.fields["formula"], "R950")
    wait_until(lambda: "950 nm lies outside" in viewer.map_panels[0].canvas.overlay_label.text())
    type_text(panel.fields["formula"], "R650 - R450")
    wait_until(lambda: panel.table.read_rows()[2:] and panel.table.read_rows()[2][1][:4] == "0.58")
    for field, text in zip(panel.limit_fields[::-1], ("2", "-2"), strict=True):
        type_text(field, text)
    select_item(panel.colour_map_box, "gray")
    wait_for_view(viewer, lambda view: view.request.options.colour_map == "gray")
    assert viewer.map_panels[0].image[0, 20] == pytest.approx(254 * 2.58 / 4, abs=3)
    export_file(window, monkeypatch, "Map values…", tmp_path / "map.tif")
    assert tifffile.imread(tmp_path / "map.tif")[0, 20] == pytest.approx(0.58, abs=0.03)

    library = viewer.library_panel
    viewer.tabs.setCurrentWidget(library)
    click_button(library.add_button)
    rows = (
        f"{nm},{100 * value}"
        for nm, value in zip(cube.wavelengths_nm, MATERIALS["brick"], strict=True)
    )
    (tmp_path / "brick.csv").write_text("nm,R (%)\n" + "\n".join(rows))
    answer_file_dialogs(monkeypatch, tmp_path / "brick.csv")
    trigger_menu_item(library.file_button, "Load…")
    wait_until(lambda: [row[0] for row in library.table.read_rows()] == ["Region 1", "brick"])
    table.setCurrentItem(table.topLevelItem(2))
    wait_until(lambda: library.table.read_rows()[0][0] == "brick")
    assert float(library.table.read_rows()[0][2]) < 0.002

    viewer.tabs.setCurrentWidget(viewer.metadata_panel)
    wait_until(lambda: "<i>stripes" in viewer.metadata_panel.toPlainText())
    assert "dim" not in viewer.metadata_panel.toPlainText()

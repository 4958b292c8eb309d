"""One study through the widgets, found again after a restart and repeated on the command line."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from PyQt6.QtCore import Qt
from PyQt6.QtTest import QTest

from gui.widgets.figure_dialog import FigureOptionsDialog
from instrument.simulator import scenes
from tests.support.cli import run_cli
from tests.support.gui_actions import (
    answer_file_dialogs,
    click_button,
    drag_mouse,
    export_file,
    select_item,
    show_screen,
    trigger_action,
    trigger_menu_item,
    type_text,
    wait_for_message,
    wait_for_view,
    wait_until,
)

FORMULA = "(R630 - R530) / (R630 + R530)"
RIPENESS = {"green": 0.0, "turning": 0.5, "ripe": 1.0}
BAND_NM = np.linspace(420, 680, 53)
GREEN = 0.1 + 0.5 * np.exp(-0.5 * ((BAND_NM - 535) / 35) ** 2)
RED = 0.1 + 0.6 / (1 + np.exp((590 - BAND_NM) / 18))
BLUE = 0.1 + 0.5 / (1 + np.exp((BAND_NM - 500) / 20))


def compute_fruit_spectrum(ripeness):
    return (1 - ripeness) * GREEN + ripeness * RED


def create_scene(ripeness):
    """Return a fruit in the left half of the view, and a blue card in the right."""
    values = np.empty((32, 32, len(BAND_NM)))
    values[:, :16], values[:, 16:] = compute_fruit_spectrum(ripeness), BLUE
    return scenes.create_cube_scene("fruit", values, BAND_NM)


def open_study(window):
    browser = show_screen(window, "Browse")
    wait_until(lambda: len(browser.model.entries) == 3)
    browser.table.selectAll()
    replay = window.replay_screen
    select_item(replay.viewer.backend_box, "ann")
    click_button(browser.open_button)
    wait_for_view(replay.viewer, lambda view: view.cube.provenance.sample == "green")
    click_button(replay.plot_button)
    return replay


def wait_for_plot(replay):
    def is_complete(plot):
        return plot and plot.quantity == FORMULA and len(plot.series.points) == 3

    wait_until(lambda: is_complete(replay.time_series.plot))
    return replay.time_series.plot


def test_study_survives_restart_and_repeats_on_the_command_line(
    launch_window, tmp_path, monkeypatch
):
    window = launch_window()
    live, capture = window.live_screen, window.capture_screen
    wait_for_view(live.viewer)
    bench = window.session.rig.rig.bench
    bench.scene = create_scene(0)
    click_button(live.white_button)
    wait_for_view(live.viewer, lambda view: view.cube.unit == "reflectance")
    click_button(live.pause_button)
    live.viewer.inspector.remove_items(["Region 1"])
    drag_mouse(live.viewer.colour_panels[0], (100, 50), (140, 90))
    click_button(live.viewer.drawing_modes.buttons["Ellipse"])
    drag_mouse(live.viewer.colour_panels[0], (100, 170), (150, 210))
    for old_name, name in (("Region 1", "fruit"), ("Region 2", "card #1")):
        live.viewer.inspector.edit_item(old_name, name=name)
    regions = live.viewer.inspector.regions

    show_screen(window, "Capture")
    select_item(capture.backend, "ann")
    for sample, ripeness in RIPENESS.items():
        bench.scene = create_scene(ripeness)
        capture.sample.setText(sample)
        click_button(capture.start_button)
        wait_until(lambda sample=sample: capture.recording and sample in capture.recording.name)
        wait_until((capture.recording / "cube.png").exists)

    replay = open_study(window)
    viewer = replay.viewer
    assert viewer.inspector.regions == regions
    select_item(viewer.controls.tool_box, "classify")
    view = wait_for_view(viewer, lambda view: view.map_type == "classify")
    assert (view.layer.values[:, 10:110] == 1).mean() > 0.95
    assert (view.layer.values[:, 146:246] == 2).mean() > 0.95
    export_file(window, monkeypatch, "Map values…", tmp_path / "classes.tif")

    select_item(viewer.controls.tool_box, "index")
    wait_until(lambda: "formula" in viewer.analysis_panel.fields)
    type_text(viewer.analysis_panel.fields["formula"], FORMULA)
    plot = wait_for_plot(replay)
    red, green = np.array([compute_fruit_spectrum(r) for r in RIPENESS.values()]).T[[42, 22]]
    assert plot.curves[0].values == pytest.approx((red - green) / (red + green), abs=0.08)
    assert [name for _, name in replay.series_panel.sample_ticks] == list(RIPENESS)
    export_file(window, monkeypatch, "Plot over time as CSV…", tmp_path / "index.csv")
    export_file(window, monkeypatch, "Curves as CSV…", tmp_path / "curves.csv")
    trigger_action(window, "Figure options…")
    dialog = window.findChild(FigureOptionsDialog)
    dialog.width_box.setValue(6)
    QTest.keyClick(dialog.panel_boxes["map"], Qt.Key.Key_Space)
    click_button(dialog.accept_button)
    export_file(window, monkeypatch, "Figure…", tmp_path / "figure.svg")
    drawing = (tmp_path / "figure.svg").read_text("utf-8")
    assert 'width="432pt"' in drawing and drawing.count(f">{FORMULA}<") == 2
    assert all(f">{text}<" in drawing for text in ("card #1", "turning", "Reflectance"))
    answer_file_dialogs(monkeypatch, tmp_path / "regions.json")
    wait_for_message(window, lambda: trigger_menu_item(viewer.spectra.region_button, "Save…"))
    window.close()

    window = launch_window()
    browser = window.browse_screen
    assert window.current_screen is browser
    wait_until(lambda: [entry.sample for entry in browser.model.entries] == list(RIPENESS)[::-1])
    QTest.keyClicks(browser.search_field, "GREEN")
    (entry,) = browser.model.entries
    assert (entry.unit, entry.shot_count) == ("reflectance", 2)
    assert browser.metadata_panel.fields["Sample"] == "green"
    browser.search_field.clear()
    replay = open_study(window)
    assert replay.viewer.inspector.regions == regions
    assert wait_for_plot(replay).curves[0].values == pytest.approx(plot.curves[0].values, abs=1e-6)
    assert replay.viewer.inspector.workspace.figure_options.width_in == 6
    select_item(replay.white_box, "none")
    wait_for_view(replay.viewer, lambda view: view.cube.unit == "counts/ms")
    replay.time_series.set_enabled(False)
    answer_file_dialogs(monkeypatch, entry.path / "white.zip")
    select_item(replay.white_box, "choose")
    wait_for_view(replay.viewer, lambda view: view.cube.unit == "reflectance")

    options = "--regions", tmp_path / "regions.json", "--backend", "ann"
    for command, source, name, extra in (
        ("classify", entry.path, "classes.tif", ()),
        ("spectra", entry.path, "curves.csv", ()),
        ("series", entry.path.parent, "index.csv", ("--formula", FORMULA)),
    ):
        path = tmp_path / f"cli-{name}"
        assert run_cli("analyze", command, source, *options, *extra, "--out", path).status == 0
        if name.endswith(".tif"):
            assert np.array_equal(tifffile.imread(path), tifffile.imread(tmp_path / name))
        else:
            tables = (pd.read_csv(file, comment="#") for file in (path, tmp_path / name))
            pd.testing.assert_frame_equal(*tables, rtol=1e-4)

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import savemat

from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.core.region import Rectangle
from instrument.formats.cubes.readers import read_cube
from instrument.recording.layout import ShotIndex
from instrument.simulator import scenes
from instrument.workflows.capture import record
from tests.support import external_frames
from tests.support.gui_actions import (
    answer_file_dialogs,
    click_button,
    drop_files,
    export_file,
    select_item,
    trigger_action,
    wait_for_message,
    wait_for_view,
    wait_until,
)
from tests.support.rigs import DirectRig


@pytest.fixture
def series(tmp_path):
    """Record four measurements of a tile whose reflectance halves after the second."""
    rig = DirectRig()
    rig.bench.scene = scenes.create_tile(0.8)

    def replace_tile(shot_index, shot):
        if shot_index == (2, 2, 2):
            rig.bench.scene = scenes.create_tile(0.4)

    plan = ShotPlan(2, "random", exposure_us=5000)
    record(rig, rig.calibration, tmp_path / "series", plan, SeriesPlan(4), Observer(replace_tile))
    return tmp_path / "series"


def wait_for_cube(viewer, **suffixes):
    def has_suffixes(view):
        return all(getattr(view.cube.provenance, k).endswith(v) for k, v in suffixes.items())

    return wait_for_view(viewer, has_suffixes).cube


def test_scrubbing_playback_time_series_and_movie(launch_window, series, tmp_path, monkeypatch):
    ShotIndex(4, 1, 2).get_path(series).write_bytes(b"damaged")
    window = launch_window(None, [series])
    screen, viewer = window.replay_screen, window.replay_screen.viewer
    first = wait_for_cube(viewer, source="measurement 1")
    assert screen.total_label.text() == "of 4" and viewer.shot_panels.frame.image is not None

    screen.scrubber.setValue(3)
    third = wait_for_cube(viewer, source="measurement 3")
    assert third.values.mean() / first.values.mean() == pytest.approx(0.5, abs=0.05)

    click_button(screen.plot_button)
    wait_until(lambda: "4 of 4, 1 left out" in screen.series_panel.status_label.text())
    wait_until(lambda: screen.time_series.plot and len(screen.time_series.plot.series.points) == 4)
    curve = screen.series_panel.plot.curves[0]
    assert curve.y / curve.y[0] == pytest.approx([1, 1, 0.5, np.nan], abs=0.1, nan_ok=True)
    assert curve.x[0] == 0 and (np.diff(curve.x[:3]) > 0).all() and (curve.half_width[:3] > 0).all()

    viewer.inspector.edit_item("Region 1", geometry=Rectangle(3, 5, 8, 9))
    wait_until(lambda: (plot := screen.time_series.plot) and len(plot.series.points) == 4)
    band_index = viewer.controls.slider.value()
    expected = first.values[3:11, 5:14, band_index].mean()
    wait_until(
        lambda: [c.y[0] for c in screen.series_panel.plot.curves[:1]] == [pytest.approx(expected)]
    )
    export_file(window, monkeypatch, "Curves over time as CSV…", tmp_path / "series.csv")
    table = pd.read_csv(tmp_path / "series.csv", comment="#")
    assert table["measurement"].tolist() == [1] * 28 + [2] * 28 + [3] * 28
    assert set(table["geometry"]) == {"3:11,5:14"}

    sources = []
    screen.scrubber.setValue(1)
    wait_for_cube(viewer, source="measurement 1")
    screen.controller.cube_ready.connect(lambda r: sources.append(r.cubes[0].provenance.source[-1]))
    click_button(screen.play_button)
    wait_until(lambda: not screen.is_playing)
    assert sources == ["2", "3"] and "damaged" in viewer.colour_panels[0].stale_reason
    assert "1 measurements gave no cube" in export_file(
        window, monkeypatch, "Movie…", tmp_path / "a.gif"
    )
    with Image.open(tmp_path / "a.gif") as movie:
        assert movie.n_frames == 3

    screen.time_series.set_enabled(False)
    screen.scrubber.setValue(3)
    select_item(viewer.backend_box, "tv")
    wait_for_cube(viewer, backend="tv")
    select_item(viewer.white_patch_box.region_box, "Region 1")
    viewer.white_patch_box.reflectance_box.setValue(0.4)
    view = wait_for_view(viewer, lambda view: view.cube.unit == "reflectance")
    assert np.nanmedian(view.cube.values) == pytest.approx(0.4, rel=0.1)


def test_imported_frames_and_finished_cube(launch_window, tmp_path, monkeypatch):
    scene, masks = external_frames.make_scene(), external_frames.make_random_masks()
    savemat(tmp_path / "scene1.mat", {"meas": external_frames.render_frames(scene, masks)[0]})
    savemat(tmp_path / "mask.mat", {"mask": masks[0]})
    window = launch_window(screen="Replay")
    viewer, dialog = window.replay_screen.viewer, window.replay_screen.import_dialog
    drop_files(window, tmp_path / "scene1.mat", tmp_path / "mask.mat")
    click_button(dialog.accept_button)
    wait_until(lambda: "wavelengths" in dialog.error_label.text())
    dialog.wavelengths.setText("460:640")
    dialog.step.setValue(2)
    click_button(dialog.accept_button)
    cube = wait_for_cube(viewer)
    assert np.corrcoef(cube.values.sum(2).ravel(), scene.sum(2).ravel())[0, 1] > 0.7
    assert not dialog.isVisible() and not viewer.badge.isVisible()
    assert "never replaced" in export_file(window, monkeypatch, "Cube…", tmp_path / "mask.mat")

    export_file(window, monkeypatch, "Cube…", tmp_path / "cube.hdr")
    answer_file_dialogs(monkeypatch, tmp_path / "cube.hdr")
    trigger_action(window, "Open a cube…")
    wait_until(lambda: not viewer.backend_box.isEnabled())
    assert np.array_equal(wait_for_cube(viewer).values, read_cube(tmp_path / "cube.hdr").values)
    assert "not a recording" in wait_for_message(window, lambda: drop_files(window, tmp_path))

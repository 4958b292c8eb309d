import numpy as np
import pytest

import recon
from instrument.workflows.info import summarize_recording
from tests.support.calibrated_rigs import write_calibrated_rig
from tests.support.gui_actions import (
    answer_file_dialogs,
    click_button,
    select_item,
    wait_for_message,
    wait_for_view,
    wait_until,
)
from tests.support.rigs import write_rig_file


def list_backends(view):
    return [cube.provenance.backend for cube in view.result.cubes]


def get_details(view):
    return view.result.cubes[0].provenance.details


def test_choices_come_from_the_registries(launch_window, monkeypatch):
    monkeypatch.setitem(recon.BACKENDS, "novel", recon.BACKENDS["tv"])
    live = launch_window(screen="Connect").live_screen
    backends, designs = live.viewer.backend_box, live.masks.design
    assert [backends.itemData(i) for i in range(backends.count())] == list(recon.BACKENDS)
    assert [designs.itemData(i) for i in range(designs.count())] == [None, *recon.DESIGNS]


def test_shots_masks_and_backends_change_while_it_runs(launch_window):
    window = launch_window()
    live, viewer = window.live_screen, window.live_screen.viewer
    assert get_details(wait_for_view(viewer))["shots"] == 1
    assert viewer.shot_panels.frame.image.shape == (
        272,
        328,
    ) and viewer.shot_panels.mask.image.shape == (
        256,
        256,
    )
    rate, latency, energy, agreement = window.status_bar.metric_labels
    wait_until(rate.text)
    assert latency.text().endswith("ms") and float(energy.text().split()[0]) > 0
    assert 0.3 < float(agreement.text().split()[1]) <= 1

    live.masks.shots.setValue(2)
    select_item(live.masks.design, "adaptive")
    wait_for_view(
        viewer,
        lambda view: (get_details(view)["shots"], get_details(view)["masks"]) == (2, "adaptive"),
    )
    click_button(live.pause_button)
    select_item(viewer.backend_box, "tv")
    select_item(viewer.compare_box, "ann")
    view = wait_for_view(viewer, lambda view: list_backends(view) == ["tv", "ann"])
    assert len({cube.provenance.captured_utc for cube in view.result.cubes}) == 1
    assert all(panel.isVisible() for panel in (*viewer.colour_panels, *viewer.map_panels))
    _, compared = view.traces
    assert compared.curve.name == "Region 1, ann" and 0 < compared.similarity.angle_deg < 30


def test_spiking_backends_run_and_report_limits(launch_window):
    live = launch_window().live_screen
    select_item(live.viewer.backend_box, "snn")
    select_item(live.viewer.compare_box, "sswr")
    wait_for_view(live.viewer, lambda view: list_backends(view) == ["snn", "sswr"])
    refusals = []
    live.controller.reconstruction_failed.connect(refusals.append)
    live.masks.shots.setValue(2)
    wait_until(lambda: refusals)
    assert "sswr supports one shot" in refusals[0]


def test_white_turns_the_cube_into_reflectance_and_back(launch_window, tmp_path):
    window = launch_window(write_rig_file(tmp_path, "grey"))
    live, viewer = window.live_screen, window.live_screen.viewer
    assert not live.reflectance.isEnabled()
    click_button(live.white_button)
    view = wait_for_view(viewer, lambda view: view.result.cubes[0].unit == "reflectance")
    assert np.nanmedian(view.traces[0].curve.mean) == pytest.approx(0.12, rel=0.03)
    assert window.status_bar.component_labels[3].text().endswith("White: new")
    assert viewer.spectra.plot.central_item.getAxis("left").labelText == "Reflectance"
    click_button(live.reflectance)
    wait_for_view(viewer, lambda view: view.result.cubes[0].unit == "counts/ms")


def test_saturation_is_marked_on_the_curve_and_darkness_makes_the_cube_stale(launch_window):
    window = launch_window(screen="Align")
    click_button(window.align_screen.automatic)
    window.align_screen.exposure.setValue(22)
    window.show_screen("Live")
    viewer = window.live_screen.viewer
    wait_for_view(viewer)
    viewer.inspector.add_rectangle(206, 30, 20, 20)  # the white patch
    wait_for_view(viewer, lambda view: len(view.traces) == 2)
    assert viewer.spectra.plot.curves[1].invalid.any() and viewer.spectra.invalid_label.isVisible()

    select_item(window.status_bar.scene, "cap")
    wait_until(lambda: "lens cap" in viewer.colour_panels[0].stale_reason)
    assert viewer.colour_panels[0].canvas.overlay_label.text().startswith("STALE")
    select_item(window.status_bar.scene, "chart")
    wait_for_view(viewer)


def test_record_button_saves_every_frame_while_cubes_continue(launch_window):
    window = launch_window()
    live, saved_counts = window.live_screen, []
    live.controller.frames_saved.connect(saved_counts.append)
    live.masks.shots.setValue(2)
    previous_view = wait_for_view(live.viewer, lambda view: get_details(view)["shots"] == 2)
    click_button(live.record_button)
    wait_until(lambda: saved_counts and saved_counts[-1] >= 6)
    wait_for_view(live.viewer, lambda view: view.result is not previous_view.result)
    assert live.viewer.badge.text().startswith("RECORDING") and not live.masks.shots.isEnabled()
    click_button(live.record_button)
    summary = summarize_recording(wait_until(lambda: live.recording))
    assert 2 * summary["measurements"] == saved_counts[-1]
    assert (summary["design"], summary["damaged"], summary["gaps"]) == ("random", [], [])
    wait_for_view(live.viewer)
    assert not live.viewer.badge.isVisible()


def test_uncertainty_is_computed_only_while_it_is_shown(launch_window):
    viewer = launch_window().live_screen.viewer
    wait_for_view(viewer, lambda view: view.result.cubes[0].std is not None)
    viewer.inspector.workspace.set_regions(viewer.inspector.cube_shape, [])
    wait_for_view(viewer, lambda view: view.result.cubes[0].std is None)


def test_white_uses_the_loaded_tile_certificate(launch_window, tmp_path, monkeypatch):
    window = launch_window(write_calibrated_rig(tmp_path, scene="grey"))
    live, path = window.live_screen, tmp_path / "tile.csv"
    path.write_text("nm,reflectance\n" + "".join(f"{nm},0.8\n" for nm in range(400, 701, 10)))
    answer_file_dialogs(monkeypatch, path)
    wait_for_view(live.viewer)
    load_action = live.options_button.menu().actions()[0]
    assert "tile.csv" in wait_for_message(window, load_action.trigger)
    click_button(live.white_button)
    view = wait_for_view(live.viewer, lambda view: view.result.cubes[0].unit == "reflectance")
    assert np.nanmedian(view.result.cubes[0].values) == pytest.approx(0.8 * 0.12, rel=0.03)

import numpy as np
import pytest
from PyQt6.QtTest import QTest

from gui import dialogs
from gui.controllers.workspace import get_workspace
from instrument.core.region import parse_region
from instrument.formats.cubes.readers import read_cube
from instrument.recording import Recording
from tests.support.cli import run_cli
from tests.support.gui_actions import (
    click_button,
    select_item,
    trigger_action,
    wait_for_view,
    wait_until,
)


def test_capture_is_replayed_by_the_command_line(launch_window, tmp_path):
    window = launch_window(screen="Capture")
    screen = window.capture_screen
    QTest.keyClicks(screen.sample, "leaf <1>")
    screen.notes.setPlainText("watered\ntoday")
    screen.metadata.setPlainText("temperature_c=21.5\n\nbatch=007")
    click_button(screen.start_button)
    wait_until(lambda: screen.result.caption.text() == "measurement 1")
    assert screen.status.text().startswith("Saved 1 of 1") and screen.filmstrip.count() == 2

    assert run_cli("replay", screen.recording, "--out", tmp_path / "again.npz").status == 0
    again, saved = read_cube(tmp_path / "again.npz"), read_cube(screen.recording / "cube.npz")
    assert np.linalg.norm(again.values - saved.values) < 0.02 * np.linalg.norm(saved.values)
    assert (again.provenance.sample, again.provenance.notes) == ("leaf <1>", "watered\ntoday")
    assert again.metadata == {"temperature_c": 21.5, "batch": "007"}
    assert screen.recording.name.startswith("leaf-1-")

    click_button(screen.replay_button)
    assert np.array_equal(
        wait_for_view(window.replay_screen.viewer).result.cubes[0].values, saved.values
    )
    assert (
        window.current_screen is window.replay_screen
        and window.replay_screen.viewer.badge.isVisible()
    )


def test_progressive_capture_shows_each_shot_and_a_preview(launch_window):
    window = launch_window(screen="Capture")
    screen, captions = window.capture_screen, []
    screen.controller.preview_ready.connect(lambda preview: captions.append(preview.caption))
    screen.masks.shots.setValue(3)
    select_item(screen.mode, "Progressive")  # which must not reset the shots
    trigger_action(window, "Capture")
    wait_until(lambda: "measurement 1" in captions)
    assert captions[0].startswith("preview from") and captions[-1] == "measurement 1"
    assert screen.filmstrip.count() == 3 and screen.shot.mask.caption.text() == "shot 3 of 3"


def test_series_is_cancelled_and_keeps_what_it_saved(launch_window, monkeypatch):
    screen, questions = launch_window(rig=None, screen="Capture").capture_screen, []
    monkeypatch.setattr(
        dialogs, "confirm_action", lambda _, text, *__: questions.append(text) or True
    )
    select_item(screen.mode, "Timed series")
    screen.count.setValue(1000)
    screen.interval.setValue(0.1)
    click_button(screen.start_button)
    wait_until(lambda: screen.progress.value() >= 2)
    assert "simulated bench" in questions[0] and not screen.sample.isEnabled()
    click_button(screen.cancel_button)
    wait_until(lambda: screen.recording)
    saved = len(Recording(screen.recording).numbers)
    assert screen.status.text().startswith(f"Cancelled. Saved {saved} of 1000") and saved >= 2


def test_unwritable_directory_shows_an_error(launch_window, tmp_path):
    window = launch_window(screen="Capture")
    (tmp_path / "file").touch()
    window.capture_screen.directory.setText(str(tmp_path / "file"))
    click_button(window.capture_screen.start_button)
    wait_until(lambda: window.capture_screen.status.text() == "Nothing was recorded.")
    assert window.toast.is_error and "file" in window.toast.message.text()
    assert window.capture_screen.start_button.isEnabled()


def test_reflectance_without_a_white_does_not_start(launch_window, tmp_path):
    window = launch_window(screen="Capture")
    screen = window.capture_screen
    wait_until(screen.start_button.isEnabled)
    assert not screen.reflectance.isChecked()
    assert window.status_bar.component_labels[3].text().endswith("White: none")
    click_button(screen.reflectance)
    click_button(screen.start_button)
    wait_until(lambda: screen.status.text() == "Nothing was recorded.")
    assert "needs a white reference" in window.toast.message.text()
    assert not (tmp_path / "recordings").exists()


def test_target_error_reports_each_estimate_and_an_unmet_target(launch_window):
    screen = launch_window(screen="Capture").capture_screen
    previews = []
    screen.controller.preview_ready.connect(previews.append)
    select_item(screen.mode, "Target error")
    screen.target_error.setValue(0.001)
    screen.max_shots.setValue(2)
    click_button(screen.start_button)
    wait_until(lambda: screen.result.caption.text() == "measurement 1")
    first_line, last_line = screen.report.toPlainText().splitlines()
    assert "After 1 shot" in first_line and "NOT met" in last_line
    assert "NOT met" in screen.warning.text()
    assert np.isfinite(screen.plot.curves[0].half_width).all()
    assert len(Recording(screen.recording).read_measurement(1).shots) == 2


def test_verification_reports_each_region_against_a_scan(launch_window):
    window = launch_window(screen="Capture")
    screen = window.capture_screen
    get_workspace(window.session).set_regions((256, 256), [parse_region("patch=30:50,30:50")])
    screen.masks.shots.setValue(1)
    click_button(screen.verify_button)
    wait_until(lambda: "of 1 regions" in screen.status.text())
    fast, scan = screen.plot.curves
    assert "patch" in screen.report.toPlainText()
    assert fast.y.mean() == pytest.approx(scan.y.mean(), rel=0.15)

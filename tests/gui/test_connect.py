from PyQt6.QtWidgets import QDialog

from instrument.rig import find_rig
from tests.support.gui_actions import (
    answer_file_dialogs,
    click_button,
    select_item,
    show_screen,
    wait_for_view,
    wait_until,
)
from tests.support.rigs import write_rig_file


def get_state_texts(window):
    return [label.text() for label in window.connect_screen.state_labels]


def test_first_start_shows_simulated_spectrum_without_input(launch_window):
    window = launch_window(rig=None)
    (trace,) = wait_for_view(window.live_screen.viewer).traces
    assert trace.curve.mean.shape == (28,) and trace.curve.mean.max() > 1
    for title in window.screens:
        show_screen(window, title)
        assert window.status_bar.simulated.isVisible()

    screen = show_screen(window, "Connect")
    assert get_state_texts(window)[:2] == ["✓ ready"] * 2
    assert get_state_texts(window)[2].endswith(("old", "new"))
    click_button(screen.check_button)
    wait_until(lambda: "✓ Drift across" in screen.check_label.text())
    select_item(window.status_bar.scene, "moving")
    wait_until(lambda: window.session.rig.rig.bench.scene.name == "moving")


def test_missing_rig_shows_error_and_allows_another(launch_window, tmp_path, monkeypatch):
    window = launch_window(tmp_path / "absent.toml")
    wait_until(window.banner.isVisible)
    assert "There is no rig file" in window.banner.message.text()
    assert (
        window.current_screen is window.connect_screen
        and not window.status_bar.simulated.isVisible()
    )

    answer_file_dialogs(monkeypatch, write_rig_file(tmp_path))
    click_button(window.connect_screen.browse_button)
    wait_until(lambda: get_state_texts(window)[0] == "✓ ready")
    assert not window.banner.isVisible() and window.windowTitle().startswith("bench (simulated)")

    window.connect_screen.rig_list.setCurrentRow(1)
    click_button(window.connect_screen.connect_button)
    wait_until(lambda: window.windowTitle().startswith("simulated"))
    click_button(window.connect_screen.disconnect_button)
    assert get_state_texts(window)[0] == "○ not connected"


def test_new_rig_is_validated_written_and_opened(launch_window):
    window = launch_window(screen="Connect")
    click_button(window.connect_screen.create_button)
    dialog = window.connect_screen.findChild(QDialog)
    click_button(dialog.save_button)
    assert "give a device name" in dialog.error_label.text() and find_rig().is_default

    select_item(dialog.aperture, "Fixed mask")
    click_button(dialog.simulated)
    click_button(dialog.save_button)
    wait_until(lambda: "single shots only" in window.connect_screen.detail_labels[1].text())
    assert find_rig().aperture.name == "fixed"
    assert get_state_texts(window)[2] == "▲ none"

    live = show_screen(window, "Live")
    wait_until(lambda: "no calibration" in live.viewer.colour_panels[0].stale_reason)
    assert live.viewer.shot_panels.frame.image is not None and not live.masks.shots.isEnabled()


def test_new_rig_dialog_offers_micro_manager_and_alp(launch_window, tmp_path):
    window = launch_window(screen="Connect")
    click_button(window.connect_screen.create_button)
    dialog = window.connect_screen.findChild(QDialog)
    select_item(dialog.camera, "Camera of a Micro-Manager configuration")
    select_item(dialog.aperture, "ViALUX DMD")
    select_item(dialog.alp_version, "5.0")
    click_button(dialog.save_button)
    assert "config_file" in dialog.error_label.text()

    dialog.config_file.setText(str(tmp_path / "absent.cfg"))
    click_button(dialog.save_button)
    config = find_rig()
    assert config.camera.settings.config_file == tmp_path / "absent.cfg"
    assert (config.aperture.name, config.aperture.settings.version) == ("alp", "5.0")
    wait_until(lambda: "no Micro-Manager configuration" in window.banner.message.text())


def test_micro_manager_rig_opens_in_the_app(launch_window):
    window = launch_window(screen="Connect")
    click_button(window.connect_screen.create_button)
    dialog = window.connect_screen.findChild(QDialog)
    select_item(dialog.aperture, "SLM of a Micro-Manager configuration")
    click_button(dialog.simulated)
    click_button(dialog.save_button)
    wait_until(lambda: "BenchSlmDevice" in window.connect_screen.detail_labels[1].text())
    assert get_state_texts(window)[:2] == ["✓ ready"] * 2


def test_known_line_reveals_wavelength_drift(launch_window):
    window = launch_window(screen="Connect")
    screen = window.connect_screen
    screen.check_line.setValue(561)
    click_button(screen.check_button)
    wait_until(lambda: "✓ Drift along" in screen.check_label.text())
    window.session.rig.rig.bench.drift(0, along_px=1.5)
    click_button(screen.check_button)
    wait_until(lambda: "✕ Drift along" in screen.check_label.text())

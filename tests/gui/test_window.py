import ast
from pathlib import Path

from PyQt6.QtCore import Qt
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QAbstractSpinBox, QComboBox, QPushButton

import gui
from gui import theme
from instrument.formats.cubes.writers import write_cube
from tests.support.gui_actions import show_screen, trigger_action, wait_for_view, wait_until


def test_theme_layout_and_recent_files_persist(launch_window, tmp_path):
    window = launch_window()
    write_cube(wait_for_view(window.live_screen.viewer).result.cubes[0], tmp_path / "a&b.npz")
    window.open_paths([tmp_path / "a&b.npz"])
    wait_for_view(window.replay_screen.viewer)
    splitter = window.replay_screen.viewer.spectra.splitter
    splitter.setSizes([100, 0, 900])
    trigger_action(window, "Light theme")
    assert window.replay_screen.viewer.spectra.plot.backgroundBrush().color().name() == "#ffffff"
    window.close()
    assert "The rig is ready" in window.session.log_path.read_text("utf-8")

    window = launch_window(screen="Connect")
    assert theme.get_colours() is theme.THEMES["light"]
    window.menus.recent_menu.aboutToShow.emit()
    (recent,) = window.menus.recent_menu.actions()
    recent.trigger()
    wait_for_view(window.replay_screen.viewer)
    plot_width, _, table_width = window.replay_screen.viewer.spectra.splitter.sizes()
    assert plot_width < table_width


def test_shortcuts_tooltips_and_a_small_screen(launch_window):
    window = launch_window(screen="Connect")
    window.activateWindow()
    wait_until(window.isActiveWindow)
    QTest.keyClick(window, Qt.Key.Key_5, Qt.KeyboardModifier.ControlModifier)
    assert window.current_screen is window.capture_screen
    for title in ("Align", "Live", "Browse", "Capture"):
        controls = show_screen(window, title).findChildren(
            (QPushButton, QComboBox, QAbstractSpinBox)
        )
        assert controls and all(control.toolTip() for control in controls)
    window.capture_screen.mode.setCurrentText("Timed series")
    minimum_size = window.minimumSizeHint()
    assert minimum_size.width() <= 1280 and minimum_size.height() <= 640


def test_only_controllers_call_the_instrument():
    root = Path(gui.__file__).parent
    for path in [*root.glob("screens/*.py"), *root.glob("widgets/*.py")]:
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        modules = {node.module.split(".")[0] for node in nodes if isinstance(node, ast.ImportFrom)}
        assert not modules & {"instrument", "calibration", "recon"}, path

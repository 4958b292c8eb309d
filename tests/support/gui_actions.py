"""Drives the desktop app through its widgets, and waits on conditions rather than on time."""

import time

from PyQt6.QtCore import QEvent, QMimeData, QPointF, Qt, QUrl
from PyQt6.QtGui import QDropEvent, QMouseEvent
from PyQt6.QtTest import QTest
from PyQt6.QtWidgets import QApplication, QFileDialog

LEFT_BUTTON = Qt.MouseButton.LeftButton


def wait_until(condition, timeout_s=90):
    """Run the event loop until `condition()` is truthy, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within timeout_s={timeout_s}"
        QApplication.processEvents()
        time.sleep(0.003)
    return value


def click_button(button):
    wait_until(lambda: button.isVisible() and button.isEnabled())
    QTest.mouseClick(button, LEFT_BUTTON, pos=button.rect().center() / 2)


def select_item(box, text_or_data):
    """Select the combo box item with that data, or else with that text."""
    index = box.findData(text_or_data)
    index = box.findText(text_or_data) if index < 0 else index
    assert box.isEnabled() and index >= 0
    box.setCurrentIndex(index)
    box.activated.emit(index)


def show_screen(window, title):
    click_button(window.navigation_bar.buttons[title])
    return window.current_screen


def trigger_action(window, text):
    """Trigger the menu action with `text`, once it is enabled."""
    action = window.menus.actions_by_text[text]
    wait_until(action.isEnabled)
    action.trigger()


def wait_for_view(viewer, condition=lambda view: True):
    """Return the displayed view, once it is not stale and meets `condition`."""
    inspector, panel = viewer.inspector, viewer.colour_panels[0]
    wait_until(lambda: inspector.view and not panel.stale_reason and condition(inspector.view))
    return inspector.view


def pause_live_view(window):
    """Pause live view and return the viewer once the held cube has its uncertainty."""
    viewer = window.live_screen.viewer
    wait_for_view(viewer)
    click_button(window.live_screen.pause_button)
    wait_for_view(viewer, lambda view: view.cube.std is not None)
    return viewer


def trigger_menu_item(button, text):
    """Trigger the item with `text` in the menu of `button`."""
    (action,) = [action for action in button.menu().actions() if action.text() == text]
    action.trigger()


def type_text(field, text):
    """Replace the text of a line edit, and press Enter."""
    field.selectAll()
    QTest.keyClicks(field, text)
    QTest.keyClick(field, Qt.Key.Key_Return)


def send_mouse_event(panel, kind, row, column):
    """Send "move", "press", "double", "drag" or "release" at a pixel of the panel's image."""
    types = {"press": QEvent.Type.MouseButtonPress, "release": QEvent.Type.MouseButtonRelease}
    types["double"] = QEvent.Type.MouseButtonDblClick
    canvas, no_button = panel.canvas, Qt.MouseButton.NoButton
    position = canvas.viewportTransform().map(panel.view_box.mapViewToScene(QPointF(column, row)))
    event = QMouseEvent(
        types.get(kind, QEvent.Type.MouseMove),
        position,
        canvas.viewport().mapToGlobal(position),
        LEFT_BUTTON if kind in types else no_button,
        LEFT_BUTTON if kind in ("press", "double", "drag") else no_button,
        Qt.KeyboardModifier.NoModifier,
    )
    time.sleep(0.012)  # pyqtgraph drops moves that come faster
    QApplication.sendEvent(canvas.viewport(), event)


def drag_mouse(panel, start, end):
    """Drag from `start` to `end` (row, column). If they are equal, click."""
    moves = [("drag", end), ("drag", end)] if end != start else []
    for kind, position in (("move", start), ("press", start), *moves, ("release", end)):
        send_mouse_event(panel, kind, *position)


def drop_files(window, *paths):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    action, modifiers = Qt.DropAction.CopyAction, Qt.KeyboardModifier.NoModifier
    window.dropEvent(QDropEvent(QPointF(300, 300), action, data, LEFT_BUTTON, modifiers))


def answer_file_dialogs(monkeypatch, path):
    for name, answer in (
        ("getOpenFileName", (str(path), "")),
        ("getOpenFileNames", ([str(path)], "")),
        ("getSaveFileName", (str(path), "")),
        ("getExistingDirectory", str(path)),
    ):
        monkeypatch.setattr(QFileDialog, name, lambda *_, answer=answer: answer)


def wait_for_message(window, action):
    """Call `action`, and return the text of the toast that follows."""
    window.toast.hide()
    action()
    wait_until(window.toast.isVisible)
    return window.toast.message.text()


def export_file(window, monkeypatch, action_text, path):
    answer_file_dialogs(monkeypatch, path)
    return wait_for_message(window, lambda: trigger_action(window, action_text))

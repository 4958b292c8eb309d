"""Non-modal messages."""

from PyQt6.QtCore import Qt, QTimer
from PyQt6.QtWidgets import QFrame, QWidget

from gui.controllers.rig import RigController
from gui.widgets.factories import STATUS_SYMBOLS, create_button, create_label, create_row, set_style

_TOAST_TIMEOUT_MS = 6000


class RigBanner(QFrame):
    """Stays above every screen while the rig has an error."""

    def __init__(self, rig: RigController) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._rig, self.message = rig, create_label(wrap=True)
        self.reconnect_button = create_button(
            "Reconnect", "Open both devices again (Ctrl+R).", rig.reconnect, primary=True
        )
        symbol = create_label(STATUS_SYMBOLS["problem"], "problem")
        items = symbol, self.message, self.reconnect_button
        self.setLayout(create_row(*items, expanding=self.message, margin=8))
        self.hide()
        rig.changed.connect(self._update_state)

    def _update_state(self) -> None:
        self.message.setText(self._rig.error_message)
        self.reconnect_button.setVisible(not self._rig.job)
        self.setVisible(bool(self._rig.error_message))


class Toast(QFrame):
    """Floats over the bottom of its parent. An error stays until it is closed or replaced."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._parent, self.message, self.is_error = parent, create_label(wrap=True), False
        self.message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close_button = create_button("✕", "Close (Esc).", self.hide)
        self.setLayout(create_row(self.message, close_button, expanding=self.message, margin=10))
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.hide)
        self.hide()

    def show_message(self, message: str, is_error: bool) -> None:
        """Show `message`. Unless `is_error`, it hides after six seconds."""
        self.is_error = is_error
        self.message.setText(message)
        set_style(self, "banner" if is_error else "toast")
        self.show()
        self.raise_()
        self.update_position()
        self._timer.stop()
        if not is_error:
            self._timer.start(_TOAST_TIMEOUT_MS)

    def update_position(self) -> None:
        """Size the toast to its text, and centre it near the bottom of its parent."""
        area = self._parent.size()
        preferred_width = self.fontMetrics().horizontalAdvance(self.message.text()) + 80
        width = min(preferred_width, 760, area.width() - 40)
        height = max(self.heightForWidth(width), self.minimumSizeHint().height())
        self.setGeometry((area.width() - width) // 2, area.height() - height - 44, width, height)

"""Metadata as a table of selectable text, and warnings in full."""

import html
from collections.abc import Mapping, Sequence

from PyQt6.QtCore import Qt
from PyQt6.QtWidgets import QLabel, QTextBrowser

from gui.controllers.results import spell_stored_text
from gui.widgets.factories import STATUS_SYMBOLS

_MAX_VALUE_LENGTH = 2000


class MetadataPanel(QTextBrowser):
    """Shows labelled values. No value is interpreted as markup."""

    def __init__(self) -> None:
        super().__init__()
        self.setOpenLinks(False)
        self.setMinimumHeight(50)
        self.fields: Mapping[str, str] = {}

    def show_fields(self, fields: Mapping[str, str]) -> None:
        """Replace the content, and keep the scroll position."""
        if assumptions := fields.get("Assumptions"):
            fields = {**fields, "Assumptions": spell_stored_text(assumptions)}
        if fields == self.fields:
            return
        self.fields, scroll_bar = fields, self.verticalScrollBar()
        assert scroll_bar
        rows = (
            f'<tr><td style="color: #7f8a9a; padding-right: 10px">{_escape_text(label)}</td>'
            f"<td>{_escape_text(value)}</td></tr>"
            for label, value in fields.items()
        )
        position = scroll_bar.value()
        self.setHtml(f"<table>{''.join(rows)}</table>")
        scroll_bar.setValue(position)


class WarningLabel(QLabel):
    """Shows each warning whole, wrapped and selectable. It is hidden while there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.setObjectName("warning")
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setWordWrap(True)
        self.hide()

    def show_warnings(self, warnings: Sequence[str]) -> None:
        """Replace the warnings."""
        text = "\n".join(f"{STATUS_SYMBOLS['warning']} {warning}" for warning in warnings)
        if text != self.text():
            self.setText(text)
            self.setVisible(bool(text))


def _escape_text(text: str) -> str:
    """Escape `text`, and let long paths wrap after their separators."""
    text = text[:_MAX_VALUE_LENGTH] + "…" * (len(text) > _MAX_VALUE_LENGTH)
    return html.escape(text).replace("\n", "<br>").replace("\\", "\\<wbr>")

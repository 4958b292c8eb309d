"""The dark and light themes. Self-painting widgets call `get_colours` on each style change."""

from dataclasses import asdict, dataclass
from string import Template

from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QApplication, QWidget

from instrument.reports.colour import PALETTE

SIMULATED_COLOUR = "#e69f00"
INVALID_COLOUR = "#ff3dd8"
"""Marks saturated and missing readings. No colour map in use contains it."""
CURVE_COLOURS = PALETTE


@dataclass(frozen=True)
class ThemeColours:
    """The colours of one theme, as "#rrggbb"."""

    window: str
    card: str
    control: str
    button: str  # Fusion lightens it
    line: str
    text: str
    muted: str
    accent: str
    ok: str
    warning: str
    problem: str


THEMES = {
    "dark": ThemeColours(
        *("#15181d", "#1e2229", "#2b313b", "#1f242b", "#363d49", "#dde2ea", "#97a1b0"),
        *("#2479b8", "#2fbf96", "#e6a630", "#ff8552"),
    ),
    "light": ThemeColours(
        *("#eceff3", "#ffffff", "#f6f7f9", "#eceff3", "#cdd3dc", "#1b2027", "#596373"),
        *("#0072b2", "#007a59", "#8f6200", "#b84300"),
    ),
}

_STYLE_SHEET = Template("""
#card { background: $card; border: 1px solid $line; border-radius: 6px; }
#navigation { background: $card; border-right: 1px solid $line; }
#navigation QToolButton { border: none; border-radius: 6px; padding: 7px 0 5px 0; color: $muted; }
#navigation QToolButton:hover, #navigation QToolButton:focus { background: $control; }
#navigation QToolButton:checked { background: $accent; color: white; }
#heading { font-size: 13pt; font-weight: 600; }
#title, #figure { font-weight: 600; }
#large { font-size: 20pt; font-weight: 600; }
#muted, #idle { color: $muted; }
#ok { color: $ok; }
#warning { color: $warning; }
#problem { color: $problem; }
#simulated { background: $simulated; color: black; font-weight: 600; border-radius: 4px;
    padding: 2px 8px; }
#banner { background: $card; border: 2px solid $problem; border-radius: 6px; }
#toast, #prompt { background: $control; border: 2px solid $accent; border-radius: 6px; }
#stale { background: rgba(0, 0, 0, 190); color: white; border-radius: 4px; padding: 5px 8px; }
QPushButton { background: $control; border: 1px solid $line; border-radius: 4px;
    padding: 4px 10px; }
QPushButton:hover, QPushButton:focus { border-color: $accent; }
QPushButton:pressed { background: $line; }
QPushButton#primary { background: $accent; border-color: $accent; color: white; font-weight: 600; }
QPushButton#primary:hover, QPushButton#primary:focus { border-color: $text; }
QPushButton:disabled, QPushButton#primary:disabled { background: transparent; color: $disabled;
    border-color: $line; }
QCheckBox::indicator:unchecked { border: 1px solid $disabled; border-radius: 2px; width: 12px;
    height: 12px; }
QTreeView, QListWidget, QTextBrowser { background: $card; border: none; }
QTabWidget::pane { border: none; }
QTabBar::tab { background: transparent; color: $muted; padding: 3px 9px; border: none;
    border-bottom: 2px solid transparent; }
QTabBar::tab:selected { color: $text; border-bottom-color: $accent; }
QTabBar::tab:hover { color: $text; }
QToolButton#mode { border: 1px solid $line; border-radius: 4px; padding: 0 4px; color: $muted; }
QToolButton#mode:checked { background: $accent; border-color: $accent; color: white; }
QHeaderView { background: $card; }
QHeaderView::section { background: $card; color: $muted; border: none; padding: 2px 4px;
    border-bottom: 1px solid $line; }
QProgressBar { background: $line; border: none; border-radius: 3px; max-height: 6px; }
QProgressBar::chunk { background: $accent; border-radius: 3px; }
QSplitter::handle { background: transparent; }
QStatusBar { background: $card; border-top: 1px solid $line; }
QStatusBar::item { border: none; }
QToolTip { background: $control; color: $text; border: 1px solid $line; padding: 3px; }
""")


def get_theme_name() -> str:
    """Return "dark" or "light", according to the application's palette."""
    window = QApplication.palette().color(QPalette.ColorRole.Window)
    return "dark" if window.lightness() < 128 else "light"


def get_colours() -> ThemeColours:
    """Return the colours of the current theme."""
    return THEMES[get_theme_name()]


def apply_theme(name: str, window: QWidget) -> None:
    """Apply the theme `name` to the application's palette and to `window`."""
    theme, role = THEMES[name], QPalette.ColorRole
    palette, disabled = QPalette(QColor(theme.button), QColor(theme.window)), "#6f7885"
    for roles, colour in (
        ((role.WindowText, role.Text, role.ButtonText), theme.text),
        ((role.Base, role.AlternateBase), theme.control if name == "dark" else theme.card),
        ((role.Highlight, role.Accent, role.Link), theme.accent),
        ((role.HighlightedText,), "white"),
        ((role.PlaceholderText,), theme.muted),
    ):
        for colour_role in roles:
            palette.setColor(colour_role, QColor(colour))
    for colour_role in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, colour_role, QColor(disabled))
    QApplication.setPalette(palette)
    window.setStyleSheet(
        _STYLE_SHEET.substitute(asdict(theme), simulated=SIMULATED_COLOUR, disabled=disabled)
    )

"""Settings that persist between runs of the desktop app."""

from pathlib import Path

from PyQt6.QtCore import QByteArray, QSettings

_MAX_RECENT_COUNT = 8


class Preferences(QSettings):
    """An INI file on every platform, so that it can be read, copied or deleted."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), QSettings.Format.IniFormat)

    def get_text(self, key: str, default: str = "") -> str:
        """Return the value of `key` as text."""
        return str(self.value(key, default))

    def get_state(self, key: str) -> QByteArray:
        """Return the saved state of a window or splitter, or an empty array."""
        value = self.value(key)
        return value if isinstance(value, QByteArray) else QByteArray()

    def get_recent_paths(self, key: str) -> list[Path]:
        """Return the paths stored under `key`, newest first."""
        return [Path(name) for name in self.value(key, [], list)]

    def add_recent_path(self, key: str, path: Path) -> None:
        """Move `path` to the front of the list under `key`, which keeps eight entries."""
        paths = dict.fromkeys([path.absolute(), *self.get_recent_paths(key)])
        self.setValue(key, [str(path) for path in paths][:_MAX_RECENT_COUNT])

"""The base class of the main window's screens."""

from PyQt6.QtWidgets import QWidget

from gui.controllers.session import Session
from gui.widgets.viewer import CubeViewer


class Screen(QWidget):
    """Only the visible screen, for which `is_active` is true, may preview the rig."""

    title: str
    tooltip: str
    viewer: CubeViewer | None = None

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.rig = session, session.rig
        self.is_active = False

    def resume_preview(self) -> None:
        """Start this screen's preview. Called on activation, and whenever the rig becomes idle."""
        self.rig.start_preview(None)

    def suspend_preview(self) -> None:
        """Mark the screen inactive. Called before another screen is shown."""
        self.is_active = False

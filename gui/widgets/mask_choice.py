"""The controls for the number of shots and the mask design."""

from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers import choices
from gui.controllers.rig import RigController
from gui.widgets.factories import create_combo_box, create_spin_box


class MaskChoice(QObject):
    """A fixed mask disables both controls, and a scan sets its own number of shots."""

    changed = pyqtSignal()

    def __init__(self, rig: RigController, shot_count: int, default_description: str) -> None:
        super().__init__()
        self._rig, self._is_locked = rig, False
        tooltip = "More shots give more accurate spectra, of a scene that stays still for longer."
        self.shots = create_spin_box(tooltip, 1, choices.MAX_SHOT_COUNT, shot_count)
        tooltip = f"The design of the masks. {default_description}"
        self.design = create_combo_box(tooltip, choices.list_designs(), none_text="automatic")
        self.shots.valueChanged.connect(self.changed)
        self.design.currentIndexChanged.connect(self.changed)
        self.changed.connect(self._update_controls)
        rig.changed.connect(self._update_controls)

    @property
    def selection(self) -> tuple[int, str | None]:
        """The number of shots, and the design or None for automatic."""
        if not self._rig.is_programmable:
            return 1, None
        return self.shots.value(), self.design.currentData()

    def set_locked(self, is_locked: bool) -> None:
        """Disable both controls while a recording uses their values."""
        self._is_locked = is_locked
        self._update_controls()

    def _update_controls(self) -> None:
        if not self._rig.is_programmable:
            self.shots.setValue(1)
        is_enabled = self._rig.is_programmable and not self._is_locked
        self.design.setEnabled(is_enabled)
        self.shots.setEnabled(
            is_enabled and not choices.is_direct_design(self.design.currentData())
        )

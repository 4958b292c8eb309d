"""The shots of a measurement, each as a thumbnail of its mask above one of its frame."""

import numpy as np
from PyQt6.QtCore import QSize, Qt
from PyQt6.QtGui import QIcon, QImage, QPixmap
from PyQt6.QtWidgets import QListWidget, QListWidgetItem

from gui.controllers.results import ShotView
from gui.widgets.image_panel import get_lookup_table

_SIDE_PX = 64


class Filmstrip(QListWidget):
    """A horizontal list of shot thumbnails."""

    def __init__(self) -> None:
        super().__init__()
        self.setViewMode(QListWidget.ViewMode.IconMode)
        self.setMovement(QListWidget.Movement.Static)
        self.setSelectionMode(QListWidget.SelectionMode.NoSelection)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setWrapping(False)
        self.setSpacing(2)
        self.setIconSize(QSize(_SIDE_PX, 2 * _SIDE_PX + 2))
        self.setFixedHeight(2 * _SIDE_PX + 46)

    def set_shot(self, number: int, view: ShotView) -> None:
        """Show `view` as shot `number`, counted from 1, replacing any previous thumbnail."""
        while self.count() < number:
            self.addItem(QListWidgetItem(str(self.count() + 1)))
        thumbnail = np.zeros((2 * _SIDE_PX + 2, _SIDE_PX), np.uint8)
        if view.mask is not None:  # cropped, since downsampled cells would average to grey
            thumbnail[:_SIDE_PX] = _sample_centre(view.mask, _SIDE_PX)
        thumbnail[-_SIDE_PX:] = _sample_centre(view.frame, min(view.frame.shape))
        pixels = get_lookup_table("grey")[thumbnail].tobytes()
        image = QImage(pixels, _SIDE_PX, len(thumbnail), 3 * _SIDE_PX, QImage.Format.Format_RGB888)
        if item := self.item(number - 1):
            item.setIcon(QIcon(QPixmap.fromImage(image)))
            self.scrollToItem(item)


def _sample_centre(image: np.ndarray, side_px: int) -> np.ndarray:
    """Resample the central square of `side_px` pixels to the thumbnail's size."""
    offsets = (np.arange(_SIDE_PX) - _SIDE_PX // 2) * side_px // _SIDE_PX
    rows, columns = (np.clip(size // 2 + offsets, 0, size - 1) for size in image.shape)
    return image[np.ix_(rows, columns)]

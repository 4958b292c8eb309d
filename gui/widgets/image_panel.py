"""A titled image that can be zoomed, panned, hovered and drawn on."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import QEvent, QPointF, QRectF, Qt, pyqtSignal
from PyQt6.QtGui import QColor, QPainter
from PyQt6.QtWidgets import QFrame, QWidget
from typing_extensions import override

from gui import theme
from gui.controllers.results import INVALID_LEVEL
from gui.widgets.canvas import Canvas
from gui.widgets.factories import ElidedLabel, create_column, create_row

_STALE_OPACITY = 0.4
_GREY_GAMMAS = {"grey": 0.7, "linear grey": 1.0}
"""Frames are lightened, so that their dark parts are visible."""


@cache
def get_lookup_table(name: str, invalid_colour: str | None = theme.INVALID_COLOUR) -> np.ndarray:
    """Return the (256, 3) RGB table of "grey" or a pyqtgraph colour map; "-" reverses the map.

    `INVALID_LEVEL` gets `invalid_colour`, or with None the colour of the highest valid level.
    """
    if name in _GREY_GAMMAS:
        levels = np.linspace(0, 1, INVALID_LEVEL)[:, None] ** _GREY_GAMMAS[name]
        table = np.repeat(255 * levels, 3, axis=1)
    else:
        table = pg.colormap.get(name.lstrip("-")).getLookupTable(nPts=INVALID_LEVEL, alpha=False)
        table = table[::-1] if name.startswith("-") else table
    last_entry = QColor(invalid_colour).getRgb()[:3] if invalid_colour else table[-1]
    return np.vstack([table, last_entry]).astype(np.uint8)


class _AdaptiveImageItem(pg.ImageItem):
    @override
    def paint(self, painter: QPainter, *arguments: Any) -> None:
        """Interpolate at low zoom, where a mask would show moiré, and not at high zoom."""
        is_smooth = painter.deviceTransform().m11() < 2.5
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform, is_smooth)
        super().paint(painter, *arguments)


class _DrawingViewBox(pg.ViewBox):
    """If `is_drawable`, the left button clicks and draws boxes, and only the others pan."""

    clicked = pyqtSignal(QPointF)
    double_clicked = pyqtSignal()
    box_drawn = pyqtSignal(QRectF)
    is_drawable = False

    @override
    def mouseClickEvent(self, event: Any) -> None:
        if self.is_drawable and event.button() == Qt.MouseButton.LeftButton:
            event.accept()
            if event.double():
                self.double_clicked.emit()
            else:
                self.clicked.emit(self.mapToView(event.pos()))

    @override
    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        event.accept()
        position = self.mapToView(event.pos())
        if not self.is_drawable or event.button() != Qt.MouseButton.LeftButton:
            self.translateBy(self.mapToView(event.lastPos()) - position)
            self.sigRangeChangedManually.emit([True, True])
        elif event.isFinish():
            self.rbScaleBox.hide()
            start = self.mapToView(event.buttonDownPos())
            self.box_drawn.emit(QRectF(start, position).normalized())
        else:
            self.updateScaleBox(event.buttonDownPos(), event.pos())


class ImagePanel(QFrame):
    """`pixel_hovered` gives the (row, column) under the mouse, and (-1, -1) when it leaves."""

    pixel_hovered = pyqtSignal(int, int)

    def __init__(self, title: str | QWidget, placeholder: str = "") -> None:
        super().__init__()
        self.setObjectName("card")
        self.view_box = _DrawingViewBox(
            lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0
        )
        self.view_box.disableAutoRange()
        self.image_item = _AdaptiveImageItem(axisOrder="row-major")
        self.view_box.addItem(self.image_item)
        self.canvas = Canvas(self.view_box)
        self.canvas.set_overlay_text(placeholder)
        self.canvas.scene().sigMouseMoved.connect(self._emit_hovered_pixel)
        self.view_box.sigResized.connect(self._fit_image)
        self.view_box.sigRangeChangedManually.connect(self._propagate_zoom)
        self.caption = ElidedLabel(style="muted")
        self.caption.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        heading = ElidedLabel(title, "title", width_text=title) if isinstance(title, str) else title
        self.header = create_row(heading, self.caption, expanding=self.caption)
        self.header.addStrut(24)
        self.body = create_column(self.header, self.canvas, expanding=self.canvas, margin=6)
        self.body.setSpacing(4)
        self.setLayout(self.body)
        self.image: np.ndarray | None = None
        self.stale_reason, self._is_zoomed, self._placeholder = "", False, placeholder
        self.linked_panels: Sequence[ImagePanel] = ()

    def show_image(self, image: np.ndarray | None, lookup_table: np.ndarray | None = None) -> None:
        """Show (H, W, 3) RGB bytes, or (H, W) levels through `lookup_table`, by default grey."""
        if image is None:
            self.image_item.clear()
        elif image is not self.image or lookup_table is not None:
            table = get_lookup_table("grey") if lookup_table is None else lookup_table
            lut = table if image.ndim == 2 else None
            self.image_item.setImage(image, autoLevels=False, levels=None, lut=lut)
        previous, self.image = self.image, image
        if image is not None and (previous is None or previous.shape[:2] != image.shape[:2]):
            self.reset_zoom()
        self.mark_stale("")

    def mark_stale(self, reason: str) -> None:
        """Dim the image and show `reason`. A space dims it with no reason; "" clears the mark."""
        self.stale_reason = reason
        self.image_item.setOpacity(_STALE_OPACITY if reason else 1)
        if self.image is None:
            self.canvas.set_overlay_text(reason.strip() or self._placeholder)
        else:
            self.canvas.set_overlay_text(reason and f"STALE\n{reason}".strip())

    def reset_zoom(self) -> None:
        """Fit the whole image into the panel."""
        self._is_zoomed = False
        self._fit_image()

    @override
    def leaveEvent(self, event: QEvent | None) -> None:
        self.pixel_hovered.emit(-1, -1)

    def _fit_image(self) -> None:
        if self.image is not None and not self._is_zoomed:
            height, width = self.image.shape[:2]
            self.view_box.setRange(QRectF(0, 0, width, height), padding=0)

    def _propagate_zoom(self) -> None:
        for panel in self.linked_panels or [self]:
            panel._is_zoomed = True
            if panel is not self:
                panel.view_box.setRange(self.view_box.viewRect(), padding=0)

    def _emit_hovered_pixel(self, scene_position: QPointF) -> None:
        position = self.view_box.mapSceneToView(scene_position)
        self.pixel_hovered.emit(int(np.floor(position.y())), int(np.floor(position.x())))

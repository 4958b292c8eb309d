"""Curves on labelled axes. One item paints them all, so that live view creates no Qt objects."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyqtgraph as pg
from PyQt6.QtCore import QPointF, QRectF, Qt
from PyQt6.QtGui import QColor, QPainter, QPen, QTransform
from typing_extensions import override

from gui import theme
from gui.widgets.canvas import Canvas

_MAX_WIDE_POINT_COUNT = 150
"""A curve with more points is drawn thin, because Qt strokes wide paths slowly."""


@dataclass(frozen=True, eq=False)
class PlotCurve:
    """Without a `colour`, it has the text's. The style `NoPen` draws dots.

    `y ± half_width` is shaded, and the points where `invalid` is true get a cross.
    """

    x: np.ndarray
    y: np.ndarray
    colour: str | None = None
    style: Qt.PenStyle = Qt.PenStyle.SolidLine
    half_width: np.ndarray | None = None
    invalid: np.ndarray | None = None
    filled: bool = False


class _CurvesItem(pg.GraphicsObject):
    curves: Sequence[PlotCurve] = ()
    markers: Sequence[tuple[float, str]] = ()

    @override
    def boundingRect(self) -> QRectF:
        return self.viewRect() or QRectF()

    @override
    def viewTransformChanged(self) -> None:
        self.prepareGeometryChange()
        super().viewTransformChanged()

    @override
    def paint(self, painter: QPainter, *arguments: Any) -> None:
        transform, text_colour = painter.transform(), theme.get_colours().text
        painter.resetTransform()
        zero_y = transform.dy()
        self._draw_markers(painter, transform)
        for curve in sorted(self.curves, key=lambda curve: curve.style == Qt.PenStyle.NoPen):
            colour = QColor(curve.colour or text_colour)
            x, y = curve.x * transform.m11() + transform.dx(), curve.y * transform.m22() + zero_y
            if curve.filled:
                _fill_between(painter, x, y, np.full(len(y), zero_y), colour, 110)
            elif curve.half_width is not None:
                offset = curve.half_width * transform.m22()
                _fill_between(painter, x, y + offset, y - offset, colour, 45)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if curve.style == Qt.PenStyle.NoPen:
                painter.setPen(QPen(colour, 8 if len(x) < 20 else 4, cap=Qt.PenCapStyle.RoundCap))
                painter.drawPoints(pg.functions.arrayToQPolygonF(x, y))
            else:
                is_thin = len(x) > _MAX_WIDE_POINT_COUNT or curve.filled or not curve.colour
                pen = QPen(colour, 1 if is_thin else 2, curve.style)
                painter.strokePath(_create_path(x, y), pen)
            if curve.invalid is not None:
                _draw_crosses(
                    painter, x[curve.invalid], np.nan_to_num(y[curve.invalid], nan=zero_y - 5)
                )

    def _draw_markers(self, painter: QPainter, transform: QTransform) -> None:
        """Draw a line at each marker, with its text along it unless that would overlap another."""
        area, metrics = transform.mapRect(self.boundingRect()), painter.fontMetrics()
        colours, next_free_x = theme.get_colours(), -np.inf
        for position, text in self.markers:
            x = position * transform.m11() + transform.dx()
            painter.setPen(QColor(colours.line))
            painter.drawLine(QPointF(x, area.top()), QPointF(x, area.bottom()))
            text_x = min(x + 2, area.right() - metrics.height())
            if text_x >= next_free_x:
                next_free_x = text_x + metrics.height() - 2
                painter.setPen(QColor(colours.muted))
                painter.translate(text_x + metrics.descent(), area.top())
                painter.rotate(90)
                elided = metrics.elidedText(text, Qt.TextElideMode.ElideRight, int(area.height()))
                painter.drawText(QPointF(0, 0), elided)
                painter.resetTransform()


def _create_path(x: np.ndarray, y: np.ndarray) -> Any:
    return pg.arrayToQPath(x, y, connect="finite")


def _draw_crosses(painter: QPainter, xs: np.ndarray, ys: np.ndarray) -> None:
    painter.setPen(QPen(QColor(theme.INVALID_COLOUR), 1.6))
    for x, y in zip(xs, ys, strict=True):
        for dy in (4, -4):
            painter.drawLine(QPointF(x - 4, y - dy), QPointF(x + 4, y + dy))


def _fill_between(
    painter: QPainter, x: np.ndarray, y1: np.ndarray, y2: np.ndarray, colour: QColor, alpha: int
) -> None:
    is_finite, fill_colour = np.isfinite(y1 + y2), QColor(colour)
    fill_colour.setAlpha(alpha)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    for run in np.split(np.arange(len(x)), np.flatnonzero(np.diff(is_finite)) + 1):
        if len(run) > 1 and is_finite[run[0]]:
            reverse = run[::-1]
            outline = _create_path(np.r_[x[run], x[reverse]], np.r_[y1[run], y2[reverse]])
            painter.fillPath(outline, fill_colour)


class CurvePlot(Canvas):
    """A line plot whose range follows the data with hysteresis, until the operator zooms."""

    def __init__(self, x_label: str = "", y_label: str = "", from_zero: bool = True) -> None:
        super().__init__(pg.PlotItem(enableMenu=False))
        self.view_box, self._item = self.central_item.getViewBox(), _CurvesItem()
        self.view_box.disableAutoRange()
        self.view_box.addItem(self._item, ignoreBounds=True)
        self.view_box.sigRangeChangedManually.connect(self._mark_zoomed)
        self.central_item.hideButtons()
        self.central_item.layout.setContentsMargins(0, 8, 16, 0)
        self._is_zoomed, self.from_zero, self._labels = False, from_zero, ("", "")
        self._x_range: Sequence[float] | None = None
        for side in ("left", "bottom"):
            axis = self.central_item.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setStyle(maxTickLevel=1, maxTextLevel=0, hideOverlappingLabels=False)
        self.set_axis_labels(x_label, y_label)
        self.apply_colours(theme.get_colours())

    @property
    def curves(self) -> Sequence[PlotCurve]:
        """The curves that are drawn."""
        return self._item.curves

    def set_axis_labels(self, x_label: str, y_label: str) -> None:
        """Set both labels as plain text. A change also resets the zoom."""
        if (x_label, y_label) != self._labels:
            self._labels, self._is_zoomed = (x_label, y_label), False
            self.central_item.setLabels(bottom=html.escape(x_label), left=html.escape(y_label))
            for side in ("left", "bottom"):
                self.central_item.getAxis(side).resizeEvent()  # centres the new label

    def set_curves(
        self, curves: Sequence[PlotCurve], x_range: Sequence[float] | None = None
    ) -> None:
        """Replace the curves. Without an `x_range` (low, high), the x axis spans the data."""
        self._item.curves, self._x_range = curves, x_range
        self._item.update()
        if not self._is_zoomed:
            self._update_range()

    def set_markers(self, markers: Sequence[tuple[float, str]]) -> None:
        """Label positions on the x axis. `markers` holds (x, text) in ascending order."""
        self._item.markers = markers
        self._item.update()

    def reset_zoom(self) -> None:
        """Fit the range to the data, and let it follow the data again."""
        self._is_zoomed = False
        self._update_range(force=True)

    @override
    def apply_colours(self, colours: theme.ThemeColours) -> None:
        super().apply_colours(colours)
        for side in ("left", "bottom"):
            self.central_item.getAxis(side).setPen(colours.muted)
            self.central_item.getAxis(side).setTextPen(colours.muted)

    def _mark_zoomed(self) -> None:
        self._is_zoomed = True

    def _update_range(self, force: bool = False) -> None:
        points = [(curve.x, curve.y) for curve in self.curves]
        for curve in self.curves:
            if curve.half_width is not None:
                points.append((curve.x, curve.y + curve.half_width))
                if not self.from_zero:
                    points.append((curve.x, curve.y - curve.half_width))
        x, y = np.hstack([np.empty((2, 0)), *points])
        is_visible = np.isfinite(x + y)
        if self._x_range:
            is_visible &= (x >= self._x_range[0]) & (x <= self._x_range[1])
        if not is_visible.any():
            return
        x, y = x[is_visible], y[is_visible]
        padding = 0.03 * np.ptp(x) or 1.0
        left, right = self._x_range or (x.min() - padding, x.max() + padding)
        low, high = (min(0, y.min()) if self.from_zero else y.min()), y.max()
        span = high - low or abs(high) or 1.0
        current_x_range, (bottom, top) = self.view_box.viewRange()
        is_adequate = bottom <= low and high <= top and top - bottom < 2 * span
        if force or not is_adequate or not np.allclose(current_x_range, (left, right)):
            y_range = low - 0.04 * span, low + 1.18 * span
            self.view_box.setRange(xRange=(left, right), yRange=y_range, padding=0)

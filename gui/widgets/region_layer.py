"""The regions on one image panel: drawn with the mouse, dragged, and synchronised."""

from contextlib import suppress
from functools import partial
from typing import Any

import pyqtgraph as pg
from PyQt6.QtCore import QPointF, QRectF
from PyQt6.QtGui import QPainter, QPainterPath, QPolygonF
from PyQt6.QtWidgets import QButtonGroup, QGraphicsPathItem, QToolButton, QWidget
from typing_extensions import override

from gui.controllers.inspector import (
    POINT_SIDE_PX,
    Ellipse,
    Geometry,
    Inspector,
    Polygon,
    Rectangle,
    Region,
    RegionError,
    is_point,
)
from gui.widgets.factories import STRETCH, block_signals, create_row, format_tooltip
from gui.widgets.image_panel import ImagePanel

_DRAWING_MODES = {
    "Rectangle": "Drag to draw a rectangle, or click to add a point.",
    "Ellipse": "Drag to draw an ellipse, or click to add a point.",
    "Polygon": "Click each vertex, and double-click the last.",
}


class DrawingModeBar(QWidget):
    """Selects the shape that the mouse draws. `buttons` holds a button for each mode."""

    def __init__(self) -> None:
        super().__init__()
        self.group, self.buttons = QButtonGroup(self), dict[str, QToolButton]()
        for mode, tooltip in _DRAWING_MODES.items():
            self.buttons[mode] = button = QToolButton()
            button.setObjectName("mode")
            button.setText(mode)
            button.setToolTip(format_tooltip(tooltip))
            button.setCheckable(True)
            self.group.addButton(button)
        self.buttons["Rectangle"].setChecked(True)
        layout = create_row(*self.buttons.values(), STRETCH)
        layout.setSpacing(3)
        self.setLayout(layout)

    @property
    def mode(self) -> str:
        """The text of the checked button."""
        return next(mode for mode, button in self.buttons.items() if button.isChecked())


class _OutlineItem(pg.ROI):
    """A rectangle or an ellipse with a corner handle, or a polygon with a handle at each vertex."""

    def __init__(self, geometry: Geometry) -> None:
        self._path = QPainterPath()
        hover_pen = pg.mkPen("white", width=2)
        super().__init__((0, 0), hoverPen=hover_pen, handlePen="white", rotatable=False)
        if isinstance(geometry, Polygon):
            for _ in geometry.vertices:
                self.addFreeHandle((0, 0))
        else:
            self.addScaleHandle((1, 1), (0, 0))

    def set_geometry(self, geometry: Geometry) -> None:
        top, left, height, width = geometry.box
        self.prepareGeometryChange()
        self._path = QPainterPath()
        if isinstance(geometry, Polygon):
            points = [pg.Point(column - left, row - top) for row, column in geometry.vertices]
            for handle, point in zip(self.handles, points, strict=True):
                handle["pos"] = point
                handle["item"].setPos(point)
            self._path.addPolygon(QPolygonF([*points, points[0]]))
        else:
            add_shape = (
                self._path.addEllipse if isinstance(geometry, Ellipse) else self._path.addRect
            )
            add_shape(QRectF(0, 0, width, height))
            self.setSize((width, height))
        self.setPos((left, top))

    def read_geometry(self, previous: Geometry) -> Geometry:
        left, top = self.pos()
        if isinstance(previous, Polygon):
            points = (handle["item"].pos() for handle in self.handles)
            return Polygon(tuple((round(top + p.y()), round(left + p.x())) for p in points))
        width, height = self.size()
        return type(previous)(round(top), round(left), round(height), round(width))

    @override
    def boundingRect(self) -> QRectF:
        return self._path.boundingRect()

    @override
    def shape(self) -> QPainterPath:
        return self._path

    @override
    def paint(self, painter: QPainter, *arguments: Any) -> None:
        """Draw over a dark outline, so that the region shows on a patch of its own colour."""
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for pen in (pg.mkPen((0, 0, 0, 170), width=4), self.currentPen):
            painter.strokePath(self._path, pen)


class _MarkerItem(pg.TargetItem):
    def __init__(self) -> None:
        super().__init__(size=11, hoverPen=pg.mkPen("white", width=2), brush=(0, 0, 0, 90))

    def set_geometry(self, geometry: Geometry) -> None:
        top, left, height, width = geometry.box
        self.setPos(left + width / 2, top + height / 2)

    def read_geometry(self, previous: Geometry) -> Geometry:
        (x, y), (_, _, height, width) = self.pos(), previous.box
        return previous.move_to(round(y - height / 2), round(x - width / 2))


class RegionLayer:
    """Shows the inspector's regions on `panel`; with `shows_names`, each has its name beside it."""

    def __init__(
        self, panel: ImagePanel, inspector: Inspector, modes: DrawingModeBar, shows_names: bool
    ) -> None:
        self._view_box, self._inspector = panel.view_box, inspector
        self._modes, self._shows_names = modes, shows_names
        self._entries: dict[str, tuple[Region, _OutlineItem | _MarkerItem, pg.TextItem]] = {}
        self._vertices: list[tuple[int, int]] = []
        self._draft = QGraphicsPathItem()
        self._draft.setPen(pg.mkPen("white", width=2))
        self._view_box.addItem(self._draft, ignoreBounds=True)
        self._view_box.is_drawable = True
        self._view_box.clicked.connect(self._handle_click)
        self._view_box.double_clicked.connect(self._close_polygon)
        self._view_box.box_drawn.connect(self._add_box)
        modes.group.buttonClicked.connect(lambda: self._set_vertices([]))
        inspector.regions_changed.connect(self._synchronize_items)

    def _get_image_rect(self) -> QRectF:
        return QRectF(0, 0, self._inspector.cube_shape[1], self._inspector.cube_shape[0])

    def _handle_click(self, position: QPointF) -> None:
        if self._modes.mode == "Polygon":
            height, width, _ = self._inspector.cube_shape
            row, column = round(position.y()), round(position.x())
            vertex = min(max(row, 0), height), min(max(column, 0), width)
            self._set_vertices([*self._vertices, vertex])
        elif self._get_image_rect().contains(position):
            top, left = (int(value) - POINT_SIDE_PX // 2 for value in (position.y(), position.x()))
            self._inspector.add_rectangle(top, left, POINT_SIDE_PX, POINT_SIDE_PX)

    def _set_vertices(self, vertices: list[tuple[int, int]]) -> None:
        self._vertices = list(dict.fromkeys(vertices))
        path, points = QPainterPath(), [QPointF(column, row) for row, column in self._vertices]
        path.addPolygon(QPolygonF(points))
        radius = 2 * self._view_box.viewPixelSize()[0]
        for point in points:
            path.addEllipse(point, radius, radius)
        self._draft.setPath(path)

    def _close_polygon(self) -> None:
        with suppress(RegionError):  # fewer than three vertices, or no area
            self._inspector.add_region(Polygon(tuple(self._vertices)))
        self._set_vertices([])

    def _add_box(self, drawn: QRectF) -> None:
        box = drawn.intersected(self._get_image_rect()).toRect()
        if self._modes.mode != "Polygon" and not box.isEmpty():
            geometry_type = Ellipse if self._modes.mode == "Ellipse" else Rectangle
            geometry = geometry_type(box.top(), box.left(), box.height(), box.width())
            self._inspector.add_region(self._inspector.clamp_geometry(geometry))

    def _synchronize_items(self) -> None:
        regions = {region.name: region for region in self._inspector.regions}
        for name, (previous, item, label) in list(self._entries.items()):
            if name not in regions or not _can_reuse(
                item, previous.geometry, regions[name].geometry
            ):
                self._view_box.removeItem(item)
                self._view_box.removeItem(label)
                del self._entries[name]
        for name, region in regions.items():
            if name not in self._entries:
                self._create_entry(region)
            elif self._entries[name][0] == region:
                continue
            self._place_entry(region)

    def _create_entry(self, region: Region) -> None:
        is_marker = is_point(region.geometry)
        item = _MarkerItem() if is_marker else _OutlineItem(region.geometry)
        moved_signal = item.sigPositionChanged if is_marker else item.sigRegionChanged
        moved_signal.connect(partial(self._store_geometry, region.name))
        label = pg.TextItem(region.name[:20], color="w", fill=(0, 0, 0, 140), anchor=(0, 1.2))
        label.textItem.document().setDocumentMargin(1)
        label.setVisible(self._shows_names)
        self._entries[region.name] = region, item, label
        for graphics_item in (item, label):
            self._view_box.addItem(graphics_item, ignoreBounds=True)

    def _place_entry(self, region: Region) -> None:
        _, item, label = self._entries[region.name]
        self._entries[region.name] = region, item, label
        with block_signals(item):
            item.setPen(pg.mkPen(region.colour, width=2))
            item.set_geometry(region.geometry)
        top, left, _, _ = region.geometry.box
        label.setPos(left, top)

    def _store_geometry(self, name: str, _item: object) -> None:
        region, item, _ = self._entries[name]
        with suppress(RegionError):  # a polygon that is dragged flat keeps its last geometry
            geometry = self._inspector.clamp_geometry(item.read_geometry(region.geometry))
            self._inspector.edit_item(name, geometry=geometry)
        self._place_entry(self._entries[name][0])  # snaps the item to whole pixels


def _can_reuse(item: _OutlineItem | _MarkerItem, previous: Geometry, geometry: Geometry) -> bool:
    if isinstance(item, _MarkerItem):
        return is_point(geometry)
    if isinstance(previous, Polygon) and isinstance(geometry, Polygon):
        return len(previous.vertices) == len(geometry.vertices)
    return not (isinstance(previous, Polygon) or isinstance(geometry, Polygon))

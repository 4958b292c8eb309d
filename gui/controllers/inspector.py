"""The displayed cube with its regions and overlays. Every change requests a new view."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PyQt6.QtCore import QObject, pyqtSignal

from gui.controllers.inspector_view import (
    BACKEND_ANGLE_MAP,
    InspectorView,
    ViewRequest,
    compute_view,
    get_tool_parameters,
)
from gui.controllers.results import CubeResult
from gui.controllers.session import Session
from gui.controllers.workspace import choose_unused_colour, get_workspace
from instrument.analysis import MapTool, RegionSpectrum, ToolParameter, get_map_tools, open_sources
from instrument.analysis.catalog import describe_cube
from instrument.analysis.figure import PANELS, format_value_label
from instrument.analysis.library import AmbiguousColumnError, choose_unique_name, read_reference
from instrument.analysis.maps import COLOUR_MAPS
from instrument.analysis.traces import MIN_EXACT_P_VALUE, SHADING_LABELS, Overlay, Trace
from instrument.core.cube import Cube
from instrument.core.region import (
    Ellipse,
    Geometry,
    Polygon,
    Rectangle,
    Region,
    RegionError,
    parse_geometry,
    read_regions,
    write_regions,
)
from instrument.core.spectrum import SIGNIFICANCE_LEVEL
from instrument.errors import InstrumentError
from recon.uncertainty.error_model import COVERAGE_FACTOR

__all__ = [
    "BACKEND_ANGLE_MAP",
    "COLOUR_MAPS",
    "COVERAGE_FACTOR",
    "MIN_EXACT_P_VALUE",
    "PANELS",
    "POINT_SIDE_PX",
    "SHADING_LABELS",
    "SIGNIFICANCE_LEVEL",
    "Ellipse",
    "Geometry",
    "Inspector",
    "InspectorView",
    "MapTool",
    "Polygon",
    "Rectangle",
    "Region",
    "RegionError",
    "ToolParameter",
    "Trace",
    "describe_cube",
    "format_value_label",
    "get_map_tools",
    "get_tool_parameters",
    "is_point",
    "parse_geometry",
]

POINT_SIDE_PX = 3
"""A point is a square region of this side."""


class Inspector(QObject):
    """`regions_changed` follows a change of the displayed regions at once, `view_ready` later."""

    view_ready = pyqtSignal(object)
    regions_changed = pyqtSignal()
    needs_std_changed = pyqtSignal()
    column_requested = pyqtSignal(object, dict)
    """A spectrometer file with several spectra, and the name of each by its number."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self.workspace = session, get_workspace(session)
        self.result: CubeResult | None = None
        self.view: InspectorView | None = None
        self.overlays: list[Overlay] = []
        self.selected_name: str | None = None
        self._needs_matches, self._needed_std = False, self.needs_std
        self.workspace.regions_changed.connect(self.regions_changed)
        self.workspace.regions_changed.connect(self._request_view)
        self.workspace.library_changed.connect(self._request_view)
        self.workspace.settings_changed.connect(self._request_view)

    @property
    def cube_shape(self) -> tuple[int, ...]:
        """(H, W, bands) of the displayed cube."""
        return self.result.cubes[0].values.shape if self.result else (1, 1, 1)

    @property
    def regions(self) -> list[Region]:
        """The regions of the displayed cube."""
        return self.workspace.get_regions(self.cube_shape) if self.result else []

    @property
    def needs_std(self) -> bool:
        """Whether the view would show an uncertainty, if the cube had one."""
        settings, shading = self.workspace.map_settings, self.workspace.figure_options.shading
        shows_interval = shading == "interval" and bool(self.regions or not self.result)
        return shows_interval or settings.tool == "std" or settings.layer_index > 0

    def show_result(self, result: CubeResult) -> None:
        """Display `result`. A new image size with no region gets one, so that a spectrum shows."""
        previous_shape, self.result = self.result and self.cube_shape[:2], result
        if previous_shape != self.cube_shape[:2]:
            if not self.regions:
                self.add_default_region(Rectangle)
            self.regions_changed.emit()
        self._request_view()

    def select_region(self, name: str) -> None:
        """Make the region `name` the one that other curves and the library are compared with."""
        self.selected_name = name
        self._request_view()

    def set_matching(self, is_enabled: bool) -> None:
        """Set whether views rank the library against the selected region."""
        self._needs_matches = is_enabled
        self._request_view()

    def show_angle_map(self, reference_name: str) -> None:
        """Map the spectral angle to the region, file or library spectrum `reference_name`."""
        self.workspace.update_map_settings(tool="angle", reference_name=reference_name)

    def add_region(self, geometry: Geometry, name: str = "") -> None:
        """Add a region, by default numbered. Raises `RegionError` if it does not fit the cube."""
        if self.result:
            stem, names = "Point" if is_point(geometry) else "Region", self._list_names()
            numbers = count(len(self.regions) + 1)
            name = name or next(f"{stem} {n}" for n in numbers if f"{stem} {n}" not in names)
            region = Region(choose_unique_name(name, names), geometry, self._choose_colour())
            self.workspace.set_regions(self.cube_shape, [*self.regions, region])

    def add_rectangle(self, top: int, left: int, height: int, width: int) -> None:
        """Add a rectangle, moved and clipped to fit the cube."""
        self.add_region(self.clamp_geometry(Rectangle(top, left, height, width)))

    def add_default_region(self, geometry_type: type[Rectangle | Ellipse], side: int = 0) -> None:
        """Add a region of `side` pixels, by default a twelfth of the image, near the centre."""
        height, width, _ = self.cube_shape
        side = side or max(POINT_SIDE_PX + 1, min(height, width) // 12)
        column = (width // 2 + len(self.regions) * min(height, width) // 6) % width
        geometry = geometry_type(height // 2 - side // 2, column - side // 2, side, side)
        self.add_region(self.clamp_geometry(geometry))

    def clamp_geometry(self, geometry: Geometry) -> Geometry:
        """Return `geometry`, shrunk and moved as far as needed to lie inside the cube."""
        max_height, max_width, _ = self.cube_shape
        top, left, height, width = geometry.box
        height, width = min(max(height, 1), max_height), min(max(width, 1), max_width)
        top, left = max(0, min(top, max_height - height)), max(0, min(left, max_width - width))
        if isinstance(geometry, Polygon):
            vertices = np.clip(geometry.move_to(top, left).vertices, 0, (max_height, max_width))
            return Polygon(tuple(map(tuple, vertices)))
        return type(geometry)(top, left, height, width)

    def edit_item(self, item_name: str, **changes: Any) -> None:
        """Change the `name`, `colour` or `geometry` of a region, or the first two of an overlay.

        Raises `RegionError` if a new geometry is empty or does not fit the cube.
        """
        if (name := changes.get("name", item_name)) != item_name:
            changes["name"] = name = choose_unique_name(name, self._list_names())
        regions = [replace(r, **changes) if r.name == item_name else r for r in self.regions]
        changes.pop("geometry", None)
        self.overlays = [replace(o, **changes) if o.name == item_name else o for o in self.overlays]
        self.workspace.set_regions(self.cube_shape, regions)
        if self.selected_name == item_name:
            self.selected_name = name
        if name != item_name == self.workspace.map_settings.reference_name:
            self.workspace.update_map_settings(reference_name=name)
        self._request_view()

    def remove_items(self, names: Sequence[str]) -> None:
        """Remove the regions and overlays with these `names`."""
        self.overlays = [overlay for overlay in self.overlays if overlay.name not in names]
        self.workspace.set_regions(
            self.cube_shape, [r for r in self.regions if r.name not in names]
        )
        self._request_view()

    def load_regions(self, path: Path) -> None:
        """Add the regions of a file. They replace those with the same names."""

        def merge_regions(loaded: list[Region]) -> None:
            try:
                for region in loaded:
                    region.require_inside(self.cube_shape)
                names = {region.name for region in loaded}
                retained = [region for region in self.regions if region.name not in names]
                self.workspace.set_regions(self.cube_shape, [*retained, *loaded])
            except RegionError as error:
                self._session.report_error(error)

        self._session.files.submit_task(partial(read_regions, path), merge_regions)

    def save_regions(self, path: Path, overwrite: bool) -> None:
        """Write the displayed regions as a region file."""
        self._session.files.submit_task(
            partial(write_regions, path, self.regions, overwrite),
            lambda _: self._session.show_message(f"Saved {path}."),
        )

    def get_pixel_spectrum(self, row: int, column: int) -> RegionSpectrum | None:
        """Return the spectrum of one pixel, or None outside the image."""
        height, width, _ = self.cube_shape
        if self.result is None or not (0 <= row < height and 0 <= column < width):
            return None
        cube = self.result.cubes[0]
        missing = None if cube.missing is None else cube.missing[row, column].astype(float)
        name, values = f"row {row}, column {column}", cube.values[row, column]
        return RegionSpectrum(name, cube.wavelengths_nm, values, cube.unit, None, missing)

    def overlay_file(self, path: Path, column: str | None = None) -> None:
        """Overlay a spectrometer file. If it has several spectra, emit `column_requested`."""

        def handle_error(error: Exception) -> None:
            if isinstance(error, AmbiguousColumnError) and column is None:
                self.column_requested.emit(path, error.columns)
            else:
                self._session.report_error(error)

        self._session.files.submit_task(
            partial(read_reference, path, column),
            lambda spectrum: self.add_overlay(spectrum.name, spectrum),
            handle_error,
        )

    def overlay_capture(self, path: Path, backend: str) -> None:
        """Overlay the regions' curves in a cube file, or in a recording's last measurement."""
        method = self._session.create_method(backend)
        on_success: Callable[[Cube], None] = partial(
            self.add_overlay, path.name if path.is_dir() else path.stem
        )
        self._session.cubes.submit_task(
            lambda: open_sources([path])[0][-1].reconstruct_cube(method), on_success
        )

    def add_overlay(self, name: str, content: RegionSpectrum | Cube) -> None:
        """Overlay a spectrum, or a cube of the displayed cube's image size."""
        if isinstance(content, Cube) and content.values.shape[:2] != self.cube_shape[:2]:
            format_size = "{} x {}".format
            message = (
                f"{name} has {format_size(*content.values.shape)} pixels and the displayed cube "
                f"{format_size(*self.cube_shape)}, so the regions would mark other objects in it. "
                "Export its curve from Replay, and overlay that file."
            )
            self._session.report_error(InstrumentError(message))
            return
        name = choose_unique_name(name, self._list_names())
        self.overlays = [*self.overlays, Overlay(name, self._choose_colour(), content)]
        self._request_view()

    def _list_names(self) -> list[str]:
        return [region.name for region in self.regions] + [item.name for item in self.overlays]

    def _choose_colour(self) -> str:
        colours = [region.colour for region in self.regions]
        return choose_unused_colour(colours + [overlay.colour for overlay in self.overlays])

    def _request_view(self) -> None:
        if self._needed_std != self.needs_std:
            self._needed_std = self.needs_std
            self.needs_std_changed.emit()
        if self.result:
            workspace = self.workspace
            request = ViewRequest(
                self.result,
                self.regions,
                self.overlays,
                self.selected_name,
                workspace.library,
                workspace.map_settings,
                workspace.figure_options,
                self._needs_matches,
            )
            task = partial(compute_view, request, self.view)
            self._session.views.submit_task(task, self._publish_view, key=self)

    def _publish_view(self, view: InspectorView) -> None:
        self.view = view
        self.view_ready.emit(view)


def is_point(geometry: Geometry) -> bool:
    """Return whether `geometry` is so small that it is drawn as a marker."""
    return isinstance(geometry, Rectangle) and max(geometry.box[2:]) <= POINT_SIDE_PX

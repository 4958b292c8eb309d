"""Everything that is drawn of one cube. It is computed off the GUI thread."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gui.controllers.choices import spell_labels
from gui.controllers.results import CubeResult
from gui.controllers.workspace import MapSettings
from instrument.analysis import (
    AnalysisMap,
    FigureOptions,
    LibraryMatch,
    MapLayer,
    MapTool,
    RegionSpectrum,
    RegionValue,
    compute_map,
    get_map_tools,
    match_spectrum,
)
from instrument.analysis.registry import WAVELENGTH_PARAMETER
from instrument.analysis.tools.angle import compute_cube_angle_map
from instrument.analysis.traces import Overlay, Trace, compute_traces
from instrument.core.cube import Cube
from instrument.core.region import Region
from instrument.errors import InstrumentError
from instrument.reports.images import INVALID_LEVEL, quantize_image

BACKEND_ANGLE_MAP = "backend-angle"
"""The map of the angle between two backends' cubes. It needs two cubes, so it is not a tool."""


@dataclass(frozen=True, eq=False)
class ViewRequest:
    """A snapshot of the state that a view depends on."""

    result: CubeResult
    regions: Sequence[Region]
    overlays: Sequence[Overlay]
    selected_name: str | None
    library: Sequence[RegionSpectrum]
    settings: MapSettings
    options: FigureOptions
    needs_matches: bool = False


@dataclass(frozen=True, eq=False)
class InspectorView:
    """The curves and the map of `request`. If the map failed, `map_error` says why.

    `layers` lists what can be displayed of `analysis_map`, and `map_images` holds the selected one
    for each cube: class indices, or levels that span `value_range`.
    """

    request: ViewRequest
    traces: Sequence[Trace]
    band_nm: float
    map_type: str
    matches: Sequence[LibraryMatch] = ()
    analysis_map: AnalysisMap | None = None
    layers: Sequence[MapLayer] = ()
    layer_index: int = 0
    map_images: Sequence[np.ndarray] = ()
    value_range: tuple[float, float] = (0, 1)
    region_values: Sequence[Sequence[RegionValue]] = ()
    map_error: str = ""

    @property
    def result(self) -> CubeResult:
        """The displayed cubes."""
        return self.request.result

    @property
    def cube(self) -> Cube:
        """The first backend's cube."""
        return self.result.cubes[0]

    @property
    def layer(self) -> MapLayer | None:
        """The displayed layer."""
        return self.layers[self.layer_index] if self.layers else None

    @property
    def region_spectra(self) -> list[RegionSpectrum]:
        """The mean spectrum of each region."""
        return [trace.curve for trace in self.traces if trace.kind == "region"]

    @property
    def selected_spectrum(self) -> RegionSpectrum | None:
        """The spectrum of the selected region, by default the first."""
        spectra = self.region_spectra
        selected = [spectrum for spectrum in spectra if spectrum.name == self.request.selected_name]
        return next(iter(selected or spectra), None)

    @property
    def warnings(self) -> list[str]:
        """The warnings of the cubes and of the map."""
        map_warnings = self.analysis_map.warnings if self.analysis_map else ()
        return [*self.result.warnings, *map(spell_labels, map_warnings)]

    def list_single_references(self) -> list[RegionSpectrum]:
        """Return the candidates for a tool with one reference: regions, files and the library."""
        files = [
            replace(overlay.content, name=overlay.name)
            for overlay in self.request.overlays
            if isinstance(overlay.content, RegionSpectrum)
        ]
        return [*self.region_spectra, *files, *self.request.library]


def get_tool_parameters(tool: MapTool, settings: MapSettings) -> dict[str, Any]:
    """Return the stored value of each parameter that has a field, else its example or default."""
    stored = settings.parameters.get(tool.name, {})
    return {
        parameter.name: stored.get(parameter.name, parameter.example or parameter.default)
        for parameter in tool.parameters
        if parameter is not WAVELENGTH_PARAMETER
    }


def compute_view(request: ViewRequest, previous: InspectorView | None) -> InspectorView:
    """Compute the view of `request`, reusing the traces of `previous` if they still hold."""
    cube, *other_cubes = request.result.cubes
    if previous and _have_same_traces(request, previous.request):
        traces = previous.traces
    else:
        compared_cube = other_cubes[0] if other_cubes else None
        traces = compute_traces(
            cube, request.regions, request.overlays, compared_cube, request.selected_name
        )
    band_index = int(np.abs(cube.wavelengths_nm - request.settings.band_nm).argmin())
    map_type = request.settings.tool
    if map_type not in get_map_tools() and not (map_type == BACKEND_ANGLE_MAP and other_cubes):
        map_type = "band"
    view = InspectorView(request, traces, float(cube.wavelengths_nm[band_index]), map_type)
    if request.needs_matches and (spectrum := view.selected_spectrum):
        view = replace(view, matches=match_spectrum(spectrum, request.library))
    try:
        return _add_map(view, band_index)
    except InstrumentError as error:
        return replace(view, map_error=spell_labels(str(error)))


def _have_same_traces(first: ViewRequest, second: ViewRequest) -> bool:
    return (
        first.result is second.result
        and (first.regions, first.overlays) == (second.regions, second.overlays)
        and first.selected_name == second.selected_name
    )


def _add_map(view: InspectorView, band_index: int) -> InspectorView:
    cubes = view.result.cubes
    if view.map_type == BACKEND_ANGLE_MAP:
        maps = [compute_cube_angle_map(cubes[0], cubes[1])]
    else:
        maps = [_compute_tool_map(view, cube) for cube in cubes]
    layer_lists = [_list_layers(analysis_map) for analysis_map in maps]
    layer_index = view.request.settings.layer_index
    layer_index = layer_index if layer_index < min(map(len, layer_lists)) else 0
    layers = [layer_list[layer_index] for layer_list in layer_lists]
    if layers[0].classes:
        value_range, images = (0.0, 1.0), [layer.values for layer in layers]
    else:
        low, high = value_range = layers[0].resolve_range(view.request.options.value_range)
        images = [quantize_image(layer.values, high, low) for layer in layers]
    for image, cube in zip(images, cubes, strict=False):
        if view.map_type == "band" and cube.missing is not None:
            image[cube.missing[..., band_index]] = INVALID_LEVEL
    return replace(
        view,
        analysis_map=maps[0],
        layers=layer_lists[0],
        layer_index=layer_index,
        map_images=images,
        value_range=value_range,
        region_values=[maps[0].evaluate_spectrum(spectrum) for spectrum in view.region_spectra],
    )


def _compute_tool_map(view: InspectorView, cube: Cube) -> AnalysisMap:
    tool, settings = get_map_tools()[view.map_type], view.request.settings
    parameters = get_tool_parameters(tool, settings)
    if WAVELENGTH_PARAMETER in tool.parameters:
        parameters[WAVELENGTH_PARAMETER.name] = view.band_nm
    references: list[RegionSpectrum] = []
    if tool.reference_mode == "one":
        references = view.list_single_references()
        references.sort(key=lambda spectrum: spectrum.name != settings.reference_name)
    elif tool.reference_mode == "all":
        references += view.region_spectra if settings.reference_source != "library" else ()
        references += view.request.library if settings.reference_source != "regions" else ()
    return compute_map(tool.name, cube, library=references, **parameters)


def _list_layers(analysis_map: AnalysisMap) -> list[MapLayer]:
    std_layers = filter(None, (layer.create_std_layer() for layer in analysis_map.layers))
    return [*analysis_map.layers, *std_layers, *analysis_map.auxiliary_layers.values()]

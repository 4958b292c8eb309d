"""Figures for publication: the scene with its regions, maps, spectra and a plot over time."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from instrument.analysis.bands import AnalysisError
from instrument.analysis.maps import COLOUR_MAPS, MapLayer, ValueRange
from instrument.analysis.time_series import SeriesPlot
from instrument.analysis.traces import (
    SHADING_LABELS,
    RegionCollection,
    Shading,
    Trace,
    compute_traces,
)
from instrument.core.cube import Cube
from instrument.core.region import Ellipse, Polygon
from instrument.pipeline.reflectance import REFLECTANCE_UNIT
from instrument.reports.colour import render_cube_rgb
from instrument.storage import require_absent, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FIGURE_SUFFIXES = (".pdf", ".svg", ".png")
PANELS = ("image", "map", "spectra", "series")

_MAX_MAP_PANEL_COUNT = 16
_MAX_LABEL_LENGTH = 40
_LINE_STYLES = {"region": "-", "backend": "--", "capture": "-.", "file": "--"}
_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "legend.frameon": False,
    "text.parse_math": False,  # a name with dollar signs is not a formula
    "pdf.fonttype": 42,  # publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_STYLE_LOCK = Lock()
"""matplotlib's settings are global."""


@dataclass(frozen=True)
class FigureOptions:
    """The size and content of a figure. Raises `AnalysisError` for a value out of range.

    The default width is two columns of most journals; a `height_in` of None suits the panels.
    `panels` selects among those that have data. `colour_map` and `value_range` apply to maps.
    """

    width_in: float = 7.0
    height_in: float | None = None
    dpi: int = 300
    panels: tuple[str, ...] = PANELS
    shading: Shading = "interval"
    colour_map: str | None = None
    value_range: ValueRange = (None, None)

    def __post_init__(self) -> None:
        for name, value, low, high in (
            ("width_in", self.width_in, 2, 20),
            ("height_in", self.height_in, 1.5, 20),
            ("dpi", self.dpi, 50, 600),
        ):
            if value is not None and not low <= value <= high:
                raise AnalysisError(f"`{name}` must be from {low} to {high}, got {value}.")
        for name, values, choices in (
            ("panels", self.panels, PANELS),
            ("shading", [self.shading], tuple(SHADING_LABELS)),
            ("colour_map", [self.colour_map or COLOUR_MAPS[0]], COLOUR_MAPS),
        ):
            if unknown := [value for value in values if value not in choices]:
                raise AnalysisError(f"`{name}` takes {', '.join(choices)}; got {unknown[0]!r}.")
        low_limit, high_limit = self.value_range
        if low_limit is not None and high_limit is not None and not low_limit < high_limit:
            raise AnalysisError(f"`value_range` must ascend, got {low_limit} to {high_limit}.")


def format_value_label(unit: str) -> str:
    """Return the title of an axis in a cube's `unit`."""
    return "Reflectance" if unit == REFLECTANCE_UNIT else f"Signal ({unit or 'unit unknown'})"


def save_figure(
    path: str | Path,
    cube: Cube | None,
    regions: RegionCollection = (),
    *,
    layers: Sequence[MapLayer] = (),
    series: SeriesPlot | None = None,
    traces: Sequence[Trace] | None = None,
    notes: Sequence[str] = (),
    options: FigureOptions | None = None,
    overwrite: bool = False,
) -> None:
    """Write a PDF, SVG or PNG figure, with the provenance in its metadata.

    It has a panel for the image of `cube`, each of `layers`, the spectra of `regions` (or given
    `traces`) and `series`. `notes`, such as a map's warnings, stand below a map or a series. Raises
    `InstrumentError` for another suffix, if no panel has data, or if `path` exists and not
    `overwrite`.
    """
    path, options = Path(path), options or FigureOptions()
    if (suffix := path.suffix.lower()) not in FIGURE_SUFFIXES:
        raise AnalysisError(f"{path} names no figure format. Use the suffix .pdf, .svg or .png.")
    if not overwrite:
        require_absent(path)
    if traces is None:
        traces = compute_traces(cube, regions) if cube else []
    if len(layers) > _MAX_MAP_PANEL_COUNT and "map" in options.panels:
        raise AnalysisError(
            f"A figure takes at most {_MAX_MAP_PANEL_COUNT} maps, got {len(layers)}. Select one "
            "band with `wavelength_nm`, or export the values."
        )
    images: list[Callable[[Axes], None]] = []
    plots: list[Callable[[Axes], None]] = []
    if cube and "image" in options.panels:
        images.append(partial(_draw_image, cube, traces))
    if "map" in options.panels:
        images += [partial(_draw_layer, layer, options) for layer in layers]
    if cube and traces and "spectra" in options.panels:
        plots.append(partial(_draw_spectra, cube, traces, options.shading))
    if series and "series" in options.panels:
        plots.append(partial(_draw_series, series))
    provenance = cube.provenance if cube else series and series.series.get_common_provenance()
    if not (images or plots) or not provenance:
        raise AnalysisError(f"None of the `panels` {', '.join(options.panels)} has data to draw.")

    from matplotlib import rc_context

    content = io.BytesIO()
    with _STYLE_LOCK, rc_context(_STYLE):
        figure = _lay_out_panels(images, plots, options)
        if provenance.simulated:
            figure.suptitle("Simulated", x=0.995, ha="right", size=7, color="#b02000")
        if notes and (
            (layers and "map" in options.panels) or (series and "series" in options.panels)
        ):
            figure.supxlabel(textwrap.fill(" ".join(notes), round(20 * options.width_in)), size=6)
        metadata = {"Subject" if suffix == ".pdf" else "Description": provenance.to_json()}
        figure.savefig(content, format=suffix[1:], dpi=options.dpi, metadata=metadata)
    write_file(path, content.getvalue(), overwrite=overwrite)


def _lay_out_panels(
    images: Sequence[Callable[["Axes"], None]],
    plots: Sequence[Callable[["Axes"], None]],
    options: FigureOptions,
) -> Any:
    """Create a figure with rows of images above a row for each plot. Two panels share one row."""
    from matplotlib.figure import Figure

    is_wide = options.width_in >= 5
    column_count = (3 if len(images) not in (2, 4) else 2) if is_wide else 1
    rows = [list(images[i : i + column_count]) for i in range(0, len(images), column_count)]
    rows += [[plot] for plot in plots]
    is_pair = is_wide and len(images) == len(plots) == 1
    rows = [[*images, *plots]] if is_pair else rows
    row_height_in = 0.4 * options.width_in if is_wide else 0.75 * options.width_in
    row_height_in *= (
        0.8 if len(rows) > 1 else 1.6 if len(images) == 1 and not plots and is_wide else 1
    )
    size = options.width_in, options.height_in or min(20, row_height_in * len(rows))
    figure = Figure(figsize=size, layout="constrained")
    for subfigure, row in zip(figure.subfigures(len(rows), squeeze=False)[:, 0], rows, strict=True):
        slot_count = column_count if row[0] in images and len(images) > column_count else len(row)
        grid = subfigure.add_gridspec(1, slot_count, width_ratios=(1, 1.7) if is_pair else None)
        for index, draw_panel in enumerate(row):
            draw_panel(subfigure.add_subplot(grid[index]))
    return figure


def _shorten_label(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def _add_legend(axes: "Axes", handles: Sequence[Any], labels: Sequence[str]) -> None:
    column_count = math.ceil(len(handles) / 14)
    labels = [_shorten_label(label) for label in labels]
    axes.legend(handles, labels, loc="upper left", bbox_to_anchor=(1, 1), ncols=column_count)


def _draw_image(cube: Cube, traces: Sequence[Trace], axes: "Axes") -> None:
    from matplotlib import patches

    height, width, _ = cube.values.shape
    axes.imshow(render_cube_rgb(cube), extent=(0, width, height, 0))
    axes.set_axis_off()
    axes.set_title(_shorten_label(cube.provenance.sample))
    for trace in traces:
        if trace.kind != "region" or trace.curve.region is None:
            continue
        geometry = trace.curve.region.geometry
        top, left, box_height, box_width = geometry.box
        create_patch: Callable[..., patches.Patch]
        if isinstance(geometry, Polygon):
            create_patch = partial(patches.Polygon, np.array(geometry.vertices)[:, ::-1])
        elif isinstance(geometry, Ellipse):
            centre = left + box_width / 2, top + box_height / 2
            create_patch = partial(patches.Ellipse, centre, box_width, box_height)
        else:
            create_patch = partial(patches.Rectangle, (left, top), box_width, box_height)
        for colour, line_width in (("white", 2.4), (trace.colour, 1.2)):
            axes.add_patch(create_patch(ec=colour, lw=line_width, fill=False))


def _draw_layer(layer: MapLayer, options: FigureOptions, axes: "Axes") -> None:
    from matplotlib import colormaps, colors, patches

    axes.set_axis_off()
    if layer.classes:
        palette = colors.to_rgba_array([entry.colour for entry in layer.classes])
        axes.imshow((255 * palette).astype(np.uint8)[layer.values], interpolation="nearest")
        handles = [patches.Patch(color=entry.colour) for entry in layer.classes]
        labels = [
            f"{entry.name[:28]} ({entry.pixel_count / layer.values.size:.1%})"
            for entry in layer.classes
        ]
        _add_legend(axes, handles, labels)
        return
    colour_map = colormaps[options.colour_map or layer.colour_map].with_extremes(bad="#b0b0b0")
    low, high = layer.resolve_range(options.value_range)
    image = axes.imshow(layer.values, cmap=colour_map, vmin=low, vmax=high)
    axes.set_title(_shorten_label(layer.name))
    is_clipped_low, is_clipped_high = (
        bool((layer.values < low).any()),
        bool((layer.values > high).any()),
    )
    extend = ("neither", "min", "max", "both")[is_clipped_low + 2 * is_clipped_high]
    bar_axes = axes.inset_axes((1.04, 0, 0.05, 1))
    axes.figure.colorbar(image, cax=bar_axes, label=layer.unit, extend=extend)


def _draw_spectra(cube: Cube, traces: Sequence[Trace], shading: Shading, axes: "Axes") -> None:
    from matplotlib.patches import Patch

    first_nm, last_nm = cube.wavelengths_nm[[0, -1]]
    entries: list[tuple[Any, str]] = []
    notes: dict[str, Any] = {}
    for trace in traces:
        curve = trace.crop_curve(cube.wavelengths_nm)
        is_visible = (curve.wavelengths_nm >= first_nm - 1) & (curve.wavelengths_nm <= last_nm + 1)
        x, mean = curve.wavelengths_nm[is_visible], curve.mean[is_visible]
        (line,) = axes.plot(x, mean, _LINE_STYLES[trace.kind], color=trace.colour, lw=1.2)
        entries.append((line, curve.name))
        if trace.kind == "region" and (half_width := trace.get_half_width(shading)) is not None:
            low, high = mean - half_width[is_visible], mean + half_width[is_visible]
            axes.fill_between(x, low, high, fc=trace.colour, alpha=0.2)
            notes[SHADING_LABELS[shading]] = Patch(fc="grey", alpha=0.3)
        if (is_invalid := curve.invalid_bands[is_visible]).any():
            crosses = axes.plot(x[is_invalid], mean[is_invalid], "kx", ms=3.5, mew=0.7)
            notes["Saturated or missing readings"] = crosses[0]
    entries += [(handle, label) for label, handle in notes.items()]
    _add_legend(axes, *zip(*entries, strict=True))
    axes.set(xlabel="Wavelength (nm)", ylabel=format_value_label(cube.unit))
    axes.set_ylim(bottom=min(0, axes.dataLim.ymin))
    axes.margins(x=0)


def _draw_series(plot: SeriesPlot, axes: "Axes") -> None:
    from matplotlib.lines import Line2D

    x_label, x = plot.series.compute_time_axis()
    handles: list[Any] = []
    for curve in plot.curves:
        marker_size = 3 if len(x) <= 60 else 0
        handles += axes.plot(x, curve.values, "-o", color=curve.colour, lw=1, ms=marker_size)
        if np.isfinite(half_width := curve.interval_half_width).any():
            axes.errorbar(x, curve.values, half_width, fmt="none", ecolor=curve.colour, lw=0.7)
    labels = [curve.name for curve in plot.curves]
    if any(np.isfinite(curve.std_errors).any() for curve in plot.curves):
        handles.append(Line2D([], [], color="grey", ls="none", marker="|", ms=9))
        labels.append(SHADING_LABELS["interval"])
    _add_legend(axes, handles, labels)
    axes.set(xlabel=x_label, ylabel=_shorten_label(plot.label))
    if ticks := plot.series.list_sample_ticks():
        top_axis = axes.secondary_xaxis("top")
        names = [_shorten_label(name) for _, name in ticks]
        rotation: dict[str, Any] = {"rotation": 45, "ha": "left"} if len(ticks) > 5 else {}
        top_axis.set_xticks([position for position, _ in ticks], names, **rotation)

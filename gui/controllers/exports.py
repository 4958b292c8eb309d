"""The exports of a view. Each writes a snapshot, so live view may continue behind its dialog."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from gui.controllers.inspector_view import InspectorView
from gui.controllers.session import Session
from instrument.analysis import FigureOptions, save_figure
from instrument.analysis.map_files import save_map_table
from instrument.analysis.time_series import SeriesPlot
from instrument.analysis.traces import save_traces
from instrument.workflows.review import protect_inputs

_CUBE_FORMATS = {"ENVI": ".hdr", "MATLAB": ".mat", "NumPy": ".npz", "TIFF": ".tif", "PNG": ".png"}
_FIGURE_FORMATS = {"PDF": ".pdf", "SVG": ".svg", "PNG": ".png"}
_TABLE_FORMATS = {"Table": ".csv"}


@dataclass(frozen=True)
class ExportSnapshot:
    """The view, the plot over time and the figure options when an export is requested."""

    view: InspectorView
    series: SeriesPlot | None
    options: FigureOptions


@dataclass(frozen=True)
class ExportKind:
    """A menu item. `write` may return a message for the operator."""

    text: str
    shortcut: str
    file_stem: str
    formats: Mapping[str, str]
    write: Callable[[ExportSnapshot, Path, bool], str | None]
    is_available: Callable[[ExportSnapshot], object] = lambda snapshot: True


def submit_export(
    session: Session, kind: ExportKind, snapshot: ExportSnapshot, path: Path, overwrite: bool
) -> None:
    """Write the export on the file thread, and report the outcome to the operator."""

    def write_export() -> str:
        protect_inputs(snapshot.view.result.input_files, path)
        return kind.write(snapshot, path, overwrite) or f"Saved {path}."

    session.files.submit_task(write_export, session.show_message)


def _write_cube(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> str:
    return snapshot.view.result.export(path, overwrite)


def _write_curves(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    save_traces(path, snapshot.view.cube, snapshot.view.traces, overwrite)


def _write_figure(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    view = snapshot.view
    save_figure(
        path,
        view.cube,
        layers=[view.layer] if view.layer else [],
        series=snapshot.series,
        notes=view.analysis_map.warnings if view.analysis_map else (),
        traces=view.traces,
        options=snapshot.options,
        overwrite=overwrite,
    )


def _write_map_values(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> str:
    assert snapshot.view.analysis_map
    _, *companions = snapshot.view.analysis_map.save(path, overwrite=overwrite)
    return f"Saved {', '.join((str(path), *(file.name for file in companions)))}."


def _write_map_figure(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    options = replace(snapshot.options, panels=("map",))
    _write_figure(replace(snapshot, options=options), path, overwrite)


def _write_map_table(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    assert snapshot.view.analysis_map
    save_map_table(snapshot.view.analysis_map, snapshot.view.region_spectra, path, overwrite)


def _write_series_spectra(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    assert snapshot.series
    snapshot.series.series.save_spectra(path, overwrite=overwrite)


def _write_series_values(snapshot: ExportSnapshot, path: Path, overwrite: bool) -> None:
    assert snapshot.series
    snapshot.series.save_values(path, overwrite=overwrite)


def _has_map(snapshot: ExportSnapshot) -> object:
    return snapshot.view.analysis_map


def _has_series(snapshot: ExportSnapshot) -> object:
    return snapshot.series


EXPORT_KINDS = (
    ExportKind("&Cube…", "Ctrl+S", "cube", _CUBE_FORMATS, _write_cube),
    ExportKind("C&urves as CSV…", "Ctrl+E", "curves", _TABLE_FORMATS, _write_curves),
    ExportKind(
        "Map &values…", "", "map", {"TIFF": ".tif", "ENVI": ".hdr"}, _write_map_values, _has_map
    ),
    ExportKind("&Map figure…", "", "map", _FIGURE_FORMATS, _write_map_figure, _has_map),
    ExportKind("Map t&able as CSV…", "", "map", _TABLE_FORMATS, _write_map_table, _has_map),
    ExportKind(
        "&Plot over time as CSV…", "", "plot", _TABLE_FORMATS, _write_series_values, _has_series
    ),
    ExportKind(
        "Curves over &time as CSV…",
        "",
        "series",
        _TABLE_FORMATS,
        _write_series_spectra,
        _has_series,
    ),
    ExportKind("&Figure…", "Ctrl+Shift+E", "figure", _FIGURE_FORMATS, _write_figure),
)

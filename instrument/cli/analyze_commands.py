"""The commands of `instrument analyze`: one for each registered map tool, and the fixed ones."""

import inspect
import re
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from instrument.analysis import library as libraries
from instrument.analysis.catalog import list_recordings
from instrument.analysis.figure import FIGURE_SUFFIXES, save_figure
from instrument.analysis.formula import parse_formula
from instrument.analysis.map_files import VALUE_SUFFIXES, describe_map, save_map_table, tabulate_map
from instrument.analysis.registry import MapTool, ToolParameter, compute_map, get_map_tools
from instrument.analysis.time_series import TimeSeries, iterate_time_points
from instrument.analysis.traces import Overlay, compute_region_spectra, compute_traces, save_traces
from instrument.cli.analyze_options import (
    FigureArguments,
    InputArguments,
    LibraryOption,
    OutputArguments,
    RegionArguments,
    SourceArgument,
    expand_option_groups,
    set_parameters,
)
from instrument.cli.options import JsonOption, OverwriteOption, create_option
from instrument.cli.terminal import print_warning, show_progress
from instrument.core.cube import Cube
from instrument.core.region import write_regions
from instrument.core.spectrum import compare_regions
from instrument.errors import InstrumentError
from instrument.formats.spectra.curves import RegionSpectrum, describe_regions, format_table
from instrument.reports.colour import get_palette_colour
from instrument.storage import write_file

_METAVARS = {int: "N", float: "X", str: "TEXT"}


def get_analyze_functions() -> dict[str, Callable[..., None]]:
    """Return the function of each command, by name."""
    functions = {name: _create_map_command(tool) for name, tool in get_map_tools().items()}
    functions |= {
        "spectra": run_spectra,
        "compare": run_compare,
        "series": run_series,
        "match": run_match,
        "library": run_library,
        "regions": run_regions,
        "list": run_list,
    }
    return {name: expand_option_groups(function) for name, function in functions.items()}


def _create_map_command(tool: MapTool) -> Callable[..., None]:
    def run_tool(
        source: SourceArgument,
        region_arguments: RegionArguments,
        output: OutputArguments,
        inputs: InputArguments,
        figure: FigureArguments,
        library: LibraryOption = None,
        **parameters: Any,
    ) -> None:
        regions, options = region_arguments.resolve_regions(), figure.to_options(("map",))
        suffixes = (*VALUE_SUFFIXES, *FIGURE_SUFFIXES, ".csv")
        other_inputs = (region_arguments.regions, *(library or ()))
        references = _read_libraries(library)
        cube, paths = _load_cube(source, inputs, output, suffixes, other_inputs)
        spectra = compute_region_spectra(cube, regions)
        # A tool with one reference takes the library's, so that the regions are compared with it.
        is_library_first = tool.reference_mode == "one"
        references = [*references, *spectra] if is_library_first else [*spectra, *references]
        result = compute_map(tool.name, cube, library=references, **parameters)
        for warning in result.warnings:
            print_warning(warning)
        files: list[Path] = []
        # Tables and figures can be refused for their content, so they come before any values.
        for path in sorted(paths, key=lambda path: path.suffix.lower() in VALUE_SUFFIXES):
            if path.suffix.lower() in VALUE_SUFFIXES:
                files += result.save(path, overwrite=output.overwrite)
                continue
            if path.suffix.lower() == ".csv":
                save_map_table(result, spectra, path, output.overwrite)
            else:
                layers = (*result.layers, *result.auxiliary_layers.values())
                save_figure(
                    path,
                    cube,
                    regions,
                    layers=layers,
                    notes=result.warnings,
                    options=options,
                    overwrite=output.overwrite,
                )
            files.append(path)
        headings, rows = tabulate_map(result, spectra)
        if result.summary_text and not output.as_json:
            print(result.summary_text)
        elif not (rows or files or output.as_json):
            raise InstrumentError("There is nothing to show. Add --out FILE, or a --region.")
        output.print_result(headings, rows, files, **describe_map(result))

    source, *groups, library, _ = inspect.signature(run_tool).parameters.values()
    library_options = [] if tool.reference_mode == "none" else [library]
    set_parameters(run_tool, [source, *map(_to_option, tool.parameters), *library_options, *groups])
    run_tool.__doc__ = (
        f"{tool.summary}\n\n--out takes .tif or .hdr (values), .pdf, .svg or .png (a figure), "
        "or .csv (the printed table)."
    )
    return run_tool


def _to_option(parameter: ToolParameter) -> inspect.Parameter:
    flag = "--" + re.sub("_(nm|deg)$", "", parameter.name).replace("_count", "s").replace("_", "-")
    choices = f" One of {', '.join(parameter.choices)}." if parameter.choices else ""
    option = typer.Option(
        flag, metavar=_METAVARS[parameter.value_type], help=parameter.description + choices
    )
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if parameter.is_required else parameter.default,
        annotation=Annotated[parameter.value_type | None, option],
    )


def run_spectra(
    source: SourceArgument,
    region_arguments: RegionArguments,
    output: OutputArguments,
    inputs: InputArguments,
    figure: FigureArguments,
    overlay: Annotated[
        list[Path] | None, create_option("FILE", "A spectrometer file to draw; may be repeated.")
    ] = None,
    column: Annotated[str | None, create_option("NAME|N", "The column of those files.")] = None,
) -> None:
    """Compute the spectra of regions, with 95 % intervals.

    --out takes .csv, or .pdf, .svg or .png (a figure). Without it, the spectra are printed.
    """
    regions, options = region_arguments.resolve_regions(1), figure.to_options(("image", "spectra"))
    references = [libraries.read_reference(path, column) for path in overlay or ()]
    other_inputs = (region_arguments.regions, *(overlay or ()))
    cube, paths = _load_cube(source, inputs, output, (".csv", *FIGURE_SUFFIXES), other_inputs)
    overlays = [
        Overlay(reference.name, get_palette_colour(index), reference)
        for index, reference in enumerate(references, start=len(regions))
    ]
    traces = compute_traces(cube, regions, overlays)
    for path in paths:
        if path.suffix.lower() == ".csv":
            save_traces(path, cube, traces, output.overwrite)
        else:
            save_figure(path, cube, traces=traces, options=options, overwrite=output.overwrite)
    rows: list[Sequence[Any]] = []
    for trace in traces if output.as_json or not paths else ():
        if estimate := trace.curve.estimate:
            columns = (estimate.mean, estimate.std_error, *estimate.interval, estimate.pixel_std)
            rows += [(trace.owner, *row) for row in np.c_[cube.wavelengths_nm, *columns].tolist()]
    headings = ("region", "wavelength_nm", "mean", "std_error", "95% interval low")
    output.print_result((*headings, "95% interval high", "pixel_std"), rows, paths, unit=cube.unit)


def run_compare(
    source: SourceArgument,
    region_arguments: RegionArguments,
    output: OutputArguments,
    inputs: InputArguments,
) -> None:
    """Test each pair of regions for a difference, at 5 %."""
    regions = region_arguments.resolve_regions(2)
    cube, paths = _load_cube(source, inputs, output, (".csv",), [region_arguments.regions])
    rows = []
    for first, second in combinations(regions, 2):
        comparison = compare_regions(cube, first, second)
        rms = float(np.sqrt(np.nanmean(comparison.difference**2)))
        rows.append((first.name, second.name, rms, comparison.p_value, comparison.is_different))
    headings = ("first", "second", "rms_difference", "p_value", "is_different")
    _write_tables(paths, headings, rows, cube, compute_region_spectra(cube, regions), output)
    output.print_result(headings, rows, paths, unit=cube.unit)


def run_series(
    sources: Annotated[list[Path], typer.Argument(metavar="RECORDING|DIRECTORY|CUBE...")],
    region_arguments: RegionArguments,
    output: OutputArguments,
    inputs: InputArguments,
    figure: FigureArguments,
    formula: Annotated[
        str | None, create_option("TEXT", "The quantity to plot, such as R640 or R640/R520.")
    ] = None,
    track: Annotated[
        bool, typer.Option("--track", help="Move each region with the object under it.")
    ] = False,
) -> None:
    """Follow regions through a series, recordings or cubes.

    With --formula, --out takes .csv or a figure (.pdf, .svg, .png). Without it, the .csv holds
    every band.
    """
    regions, options = region_arguments.resolve_regions(1), figure.to_options(("series",))
    opened, input_errors = inputs.open_sources(sources)
    input_files = [file for source in opened for file in source.get_input_files()]
    suffixes = (".csv", *FIGURE_SUFFIXES) if formula else (".csv",)
    paths = output.check_paths(suffixes, (region_arguments.regions, *input_files))
    if formula:
        parse_formula(formula)
    elif not paths:
        raise InstrumentError("There is nothing to show. Add --formula TEXT, or --out FILE.csv.")
    points = []
    with show_progress("Reconstructing") as update_progress:
        for point in iterate_time_points(map(inputs.create_loader, opened), regions, track=track):
            points.append(point)
            update_progress(point.number, len(opened))
    series = TimeSeries(points)
    for warning in dict.fromkeys(w for point in points for w in point.provenance.warnings):
        print_warning(warning)
    rows: list[Sequence[Any]] = []
    if formula:
        plot = series.evaluate_quantity(formula)
        for index, point in enumerate(points):
            for curve in plot.curves if point.spectra else ():
                context = point.number, point.provenance.captured_utc, point.provenance.sample
                values = float(curve.values[index]), float(curve.std_errors[index])
                rows.append((*context, curve.name, *values))
    for path in paths:
        if not formula:
            series.save_spectra(path, overwrite=output.overwrite)
        elif path.suffix.lower() == ".csv":
            plot.save_values(path, overwrite=output.overwrite)
        else:
            save_figure(path, None, series=plot, options=options, overwrite=output.overwrite)
    headings = ("measurement", "time_utc", "sample", "region", "value", "std_error")
    output.print_result(headings, rows, paths)
    if gaps := [point for point in points if point.error_message]:
        raise InstrumentError(
            f"{len(gaps)} of the {len(points)} measurements are left out. Measurement "
            f"{gaps[0].number}: {gaps[0].error_message}"
        )
    if input_errors:
        raise InstrumentError(f"The series is incomplete. {input_errors[0]}")


def run_match(
    source: SourceArgument,
    library: Annotated[
        list[Path], create_option("FILE", "A library (.json, ENVI) or a spectrometer file.")
    ],
    region_arguments: RegionArguments,
    output: OutputArguments,
    inputs: InputArguments,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Matches for each region.")] = 5,
) -> None:
    """Rank a library against each region, by angle and RMSE."""
    regions, references = region_arguments.resolve_regions(1), _read_libraries(library)
    cube, paths = _load_cube(
        source, inputs, output, (".csv",), (region_arguments.regions, *library)
    )
    spectra, rows = compute_region_spectra(cube, regions), []
    for spectrum in spectra:
        matches = libraries.match_spectrum(spectrum, references)
        if not matches or matches[0].error_message:
            raise InstrumentError(matches[0].error_message if matches else "The library is empty.")
        rows += [
            (spectrum.name, match.name, match.angle_deg, match.rmse, match.band_count)
            for match in matches[:top]
            if not match.error_message
        ]
    headings = ("region", "match", "angle_deg", "rmse", "band_count")
    _write_tables(paths, headings, rows, cube, spectra, output)
    output.print_result(headings, rows, paths, unit=cube.unit)


def run_library(
    path: Annotated[Path, typer.Argument(metavar="LIBRARY")],
    region_arguments: RegionArguments,
    output: OutputArguments,
    inputs: InputArguments,
    source: Annotated[
        Path | None, create_option("CUBE|RECORDING", "Add the regions' spectra in this.", "--from")
    ] = None,
    add: Annotated[
        list[Path] | None, create_option("FILE", "Add every spectrum of a file; may be repeated.")
    ] = None,
    remove: Annotated[list[str] | None, create_option("NAME", "Remove a spectrum.")] = None,
) -> None:
    """List a spectral library, or create or edit one (.json).

    --out writes a copy as .json or .hdr (ENVI).
    """
    regions, is_edit = region_arguments.resolve_regions(1 if source else 0), source or add or remove
    if regions and not source:
        raise InstrumentError("Add --from CUBE to name the cube in which the regions are read.")
    if is_edit and path.suffix.lower() != ".json":
        raise InstrumentError(f"Only a .json library can be edited, got {path}. Use --add for it.")
    paths = output.check_paths(
        (".json", ".hdr"), (path, source, region_arguments.regions, *(add or ()))
    )
    spectra = libraries.read_library(path) if path.exists() or not is_edit else []
    if unknown := set(remove or ()) - {spectrum.name for spectrum in spectra}:
        raise InstrumentError(f"{path} has no spectrum named {min(unknown)!r}.")
    additions = _read_libraries(add)
    if source:
        cube, _ = _load_cube(source, inputs, OutputArguments(), (), ())
        additions += compute_region_spectra(cube, regions)
    spectra = libraries.add_spectra((s for s in spectra if s.name not in (remove or ())), additions)
    if is_edit:
        libraries.write_library(path, spectra, overwrite=True)
    for copy_path in paths:
        libraries.write_library(copy_path, spectra, output.overwrite)
    rows = [
        (s.name, s.unit, len(s.mean), float(s.wavelengths_nm[0]), float(s.wavelengths_nm[-1]))
        for s in spectra
    ]
    output.print_result(("name", "unit", "band_count", "first_nm", "last_nm"), rows, paths)


def run_regions(
    region_arguments: RegionArguments,
    out: Annotated[Path | None, create_option("FILE", "Save them as a region file.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """List regions, and save them for later commands."""
    regions = region_arguments.resolve_regions(1)
    if out:
        if out.suffix.lower() != ".json":
            raise InstrumentError(f"{out} must end in .json.")
        write_regions(out, regions, overwrite)
    rows = [(region.name, region.format_geometry(), region.pixel_count) for region in regions]
    headings = ("name", "geometry", "pixel_count")
    OutputArguments(as_json=as_json).print_result(headings, rows, [out] if out else [])


def run_list(
    directory: Annotated[Path, typer.Argument(metavar="[DIRECTORY]")] = Path(),
    search: Annotated[
        str, create_option("WORDS", "Words that must be in the name, notes, metadata or time.")
    ] = "",
    as_json: JsonOption = False,
) -> None:
    """List the recordings below a directory, newest first."""
    rows = [
        (
            entry.time_utc.isoformat() if as_json else entry.local_time_text,
            entry.sample,
            entry.measurement_count,
            entry.shot_count,
            entry.unit,
            entry.provenance.simulated,
            list(entry.warnings) if as_json else len(entry.warnings) or None,
            entry.path,
        )
        for entry in list_recordings(directory, search)
    ]
    headings = ("time", "sample", "measurements", "shots", "unit", "simulated", "warnings", "path")
    OutputArguments(as_json=as_json).print_result(headings, rows)


def _load_cube(
    path: Path,
    inputs: InputArguments,
    output: OutputArguments,
    suffixes: Sequence[str],
    other_inputs: Sequence[Path | None],
) -> tuple[Cube, list[Path]]:
    """Check the outputs, then return the cube at `path` and the outputs. Print its warnings."""
    source = inputs.open_single_source(path)
    paths = output.check_paths(suffixes, (*source.get_input_files(), *other_inputs))
    cube = inputs.create_loader(source)()
    for warning in cube.provenance.warnings:
        print_warning(warning)
    return cube, paths


def _read_libraries(paths: Sequence[Path] | None) -> list[RegionSpectrum]:
    spectra = (spectrum for path in paths or () for spectrum in libraries.read_library(path))
    return libraries.add_spectra((), spectra)


def _write_tables(
    paths: Sequence[Path],
    headings: Sequence[str],
    rows: Sequence[Sequence[Any]],
    cube: Cube,
    spectra: Sequence[RegionSpectrum],
    output: OutputArguments,
) -> None:
    comments = [("unit", cube.unit), *describe_regions(spectra)]
    for path in paths:
        text = format_table(headings, rows, cube.provenance, comments)
        write_file(path, text, overwrite=output.overwrite)

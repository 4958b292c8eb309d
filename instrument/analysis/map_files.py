"""Writes a map as values (TIFF, ENVI), as a figure, or as a table of its regions or classes."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from instrument.analysis.bands import AnalysisError
from instrument.analysis.figure import FIGURE_SUFFIXES, FigureOptions, save_figure
from instrument.analysis.maps import AnalysisMap, MapLayer
from instrument.formats.cubes import envi
from instrument.formats.spectra.curves import RegionSpectrum, describe_regions, format_table
from instrument.storage import require_absent, write_atomically, write_file

VALUE_SUFFIXES = (".tif", ".tiff", ".hdr")
_COMPANION_NAMES = ("std", "residual")


def list_map_files(path: Path) -> list[Path]:
    """Return every file that saving a map as `path` may create, replace or delete."""
    if path.suffix.lower() not in VALUE_SUFFIXES:
        return [path]
    paths = (path, *(_get_companion_path(path, name) for name in _COMPANION_NAMES))
    return [file for member in paths for file in _list_parts(member)]


def save_map(
    result: AnalysisMap,
    path: Path,
    *,
    overwrite: bool = False,
    options: FigureOptions | None = None,
) -> list[Path]:
    """Write `result` in the format of the suffix, and return the files, with `path` first.

    Values have a page or band for each layer. Their uncertainty and any residual go to companion
    files, such as `NAME.tif.std.tif`. Raises `InstrumentError` as `AnalysisMap.save` does.
    """
    suffix = path.suffix.lower()
    if suffix in FIGURE_SUFFIXES:
        options = options or FigureOptions(panels=("map",))
        layers = (*result.layers, *result.auxiliary_layers.values())
        save_figure(
            path,
            result.cube,
            layers=layers,
            notes=result.warnings,
            options=options,
            overwrite=overwrite,
        )
        return [path]
    if suffix not in VALUE_SUFFIXES:
        raise AnalysisError(
            f"{path} names no map format. Use .tif or .hdr (ENVI) for values, or .pdf, .svg or "
            ".png for a figure."
        )
    contents: dict[Path, Sequence[MapLayer]] = {path: result.layers}
    if std_layers := [std for layer in result.layers if (std := layer.create_std_layer())]:
        contents[_get_companion_path(path, "std")] = std_layers
    for name, layer in result.auxiliary_layers.items():
        contents[_get_companion_path(path, name)] = [layer]
    files = [file for member in contents for file in _list_parts(member)]
    if not overwrite:
        for file in (*files, *list_map_files(path)):
            require_absent(file)
    with ExitStack() as stack:  # no file is replaced until all have been written
        for member, member_layers in contents.items():
            parts = [
                stack.enter_context(write_atomically(file, overwrite=overwrite))
                for file in _list_parts(member)
            ]
            write_layers = _write_envi if member.suffix.lower() == ".hdr" else _write_tiff
            write_layers(result, member_layers, *parts)
    for stale_file in set(list_map_files(path)) - set(files):
        stale_file.unlink(missing_ok=True)
    return files


def describe_map(result: AnalysisMap) -> dict[str, Any]:
    """Return the tool, parameters, references, legend and warnings of `result` as JSON values."""
    references = [
        {"name": spectrum.name, "geometry": spectrum.region and spectrum.region.format_geometry()}
        for spectrum in result.references
    ]
    pixel_count = result.layers[0].values.size
    classes = [
        {"value": value, **asdict(entry), "area_fraction": entry.pixel_count / pixel_count}
        for value, entry in enumerate(result.classes)
    ]
    return {
        "tool": result.tool,
        "parameters": dict(result.parameters),
        "references": references,
        "classes": classes,
        "details": dict(result.details),
        "warnings": [*result.cube.provenance.warnings, *result.warnings],
    }


def tabulate_map(
    result: AnalysisMap, spectra: Sequence[RegionSpectrum]
) -> tuple[list[str], list[list[Any]]]:
    """Return headings and rows: the area of each class, or each layer's value for `spectra`."""
    if result.classes:
        headings = ["value", "name", "pixel_count", "area_fraction"]
        return headings, [
            [entry[key] for key in headings] for entry in describe_map(result)["classes"]
        ]
    headings = ["region", "quantity", "value", "unit", "std_error"]
    headings += ["95% interval low", "95% interval high", "geometry", "pixel_count"]
    rows = []
    for spectrum in spectra:
        region = spectrum.region
        geometry = [region.format_geometry(), region.pixel_count] if region else [None, None]
        for value in result.evaluate_spectrum(spectrum):
            cells = value.region, value.quantity, value.value, value.unit, value.std_error
            rows.append([*cells, *value.interval, *geometry])
    return headings, rows


def save_map_table(
    result: AnalysisMap, spectra: Sequence[RegionSpectrum], path: Path, overwrite: bool = False
) -> None:
    """Write `tabulate_map` as CSV. Raises `AnalysisError` if the table has no row."""
    headings, rows = tabulate_map(result, spectra)
    if not rows:
        reason = "needs a region" if result.transform else "has no values for regions"
        raise AnalysisError(f"A table of the map {result.tool!r} {reason}.")
    provenance = result.cube.provenance
    provenance = replace(provenance, warnings=(*provenance.warnings, *result.warnings))
    comments = [("tool", result.tool, json.dumps(dict(result.parameters), ensure_ascii=False))]
    regions = dict.fromkeys(describe_regions((*spectra, *result.references)))
    text = format_table(headings, rows, provenance, (*comments, *regions))
    write_file(path, text, overwrite=overwrite)


def _get_companion_path(path: Path, name: str) -> Path:
    return path.with_name(f"{path.name}.{name}.tif")


def _list_parts(path: Path) -> list[Path]:
    return [path, path.with_suffix(".img")] if path.suffix.lower() == ".hdr" else [path]


def _encode_palette(layer: MapLayer) -> np.ndarray:
    """Return the (classes, 3) uint8 colours of a categorical layer."""
    return np.array([list(bytes.fromhex(entry.colour[1:])) for entry in layer.classes], np.uint8)


def _write_tiff(result: AnalysisMap, layers: Sequence[MapLayer], path: Path) -> None:
    import tifffile

    info = {"analysis": describe_map(result), "provenance": asdict(result.cube.provenance)}
    metadata = {"axes": "ZYX", "Labels": [layer.label for layer in layers]}
    metadata["Info"] = json.dumps(info, default=str)
    colour_table = None
    if layers[0].classes:
        colour_table = np.zeros((3, 256), np.uint8)
        colour_table[:, : len(layers[0].classes)] = _encode_palette(layers[0]).T
    pages = np.stack(
        [layer.values for layer in layers], dtype=np.uint8 if layers[0].classes else "f4"
    )
    tifffile.imwrite(path, pages, imagej=True, metadata=metadata, colormap=colour_table)


def _write_envi(
    result: AnalysisMap, layers: Sequence[MapLayer], header_path: Path, data_path: Path
) -> None:
    def format_names(names: Sequence[str]) -> str:
        return envi.format_list(envi.escape_text(name).replace(",", r"\x2c") for name in names)

    (height, width), classes = layers[0].values.shape, layers[0].classes
    fields: dict[str, object] = {
        "description": "{Map written by cassi-instrument}",
        "samples": width,
        "lines": height,
        "bands": len(layers),
        "header offset": 0,
        "file type": "ENVI Classification" if classes else "ENVI Standard",
        "data type": 1 if classes else 4,
        "interleave": "bsq",
        "byte order": 0,
        "band names": format_names([layer.label for layer in layers]),
    }
    if classes:
        fields["classes"] = len(classes)
        fields["class names"] = format_names([entry.name for entry in classes])
        fields["class lookup"] = envi.format_list(_encode_palette(layers[0]).ravel())
    texts = {"analysis": json.dumps(describe_map(result)), **result.cube.provenance.to_text()}
    fields |= {name: envi.escape_text(text) for name, text in texts.items()}
    lines = (f"{name} = {value}\n" for name, value in fields.items())
    header_path.write_bytes(("ENVI\n" + "".join(lines)).encode("ascii"))
    with data_path.open("wb") as file:
        for layer in layers:
            file.write(layer.values.astype("u1" if classes else "<f4").tobytes())

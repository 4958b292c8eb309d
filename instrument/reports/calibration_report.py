"""A calibration as one self-contained HTML page, with what a methods section needs."""

import io
from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
from PIL import Image

from calibration import Calibration
from calibration.report import VERDICT_LABELS, StepReport
from instrument.reports import calibration_figures as figures

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 62em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #ccc }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.2em 1.6em 0.2em 0 }
tr + tr { border-top: 1px solid #e6e6e6 }
section, figure { break-inside: avoid }
figure { display: inline-block; vertical-align: top; width: 29em; max-width: 100%;
         margin: 0.5em 1em 0.5em 0 }
figure img { width: 100%; height: 20em; object-fit: contain; image-rendering: pixelated }
figcaption { font-size: 0.9em; color: #555 }
.notice { background: #fff3d6; border-left: 4px solid #e69f00; padding: 0.5em 1em }
"""


def render_calibration_report(calibration: Calibration, *, simulated: bool) -> str:
    """Return the report as HTML. It references no external file, and its plots are SVG."""
    title = f"Calibration {calibration.id}"
    notices = ["This is a simulated bench."] if simulated else []
    notices += [step.message for step in calibration.steps if step.verdict != "pass"]
    results = [
        (step.title, step.format_result(), VERDICT_LABELS[step.verdict])
        for step in calibration.steps
    ]
    parts = [
        f"<h1>{escape(title)}</h1>",
        *(f'<p class="notice">{escape(notice)}</p>' for notice in notices),
        _format_section("The bench", _format_table(_list_properties(calibration))),
        _format_section("Results", _format_table(results, ("Step", "Result", "Verdict"))),
        *map(_format_step_section, calibration.steps),
        _format_section("The optics as modelled", *_format_model_figures(calibration)),
        _format_section(
            "Bands",
            _format_table(_list_bands(calibration), ("Band", "Centre (nm)", "Edges (nm)", "")),
        ),
    ]
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = "".join(parts)
    return f'<!DOCTYPE html>\n<html lang="en"><head>{head}</head><body>{body}</body></html>\n'


def _list_properties(calibration: Calibration) -> list[tuple[str, str]]:
    camera, aperture, grid = calibration.camera, calibration.aperture, calibration.grid
    curve, nm = calibration.geometry.curve, calibration.wavelengths_nm
    terms = (
        f"{value:+.6g}" + (f" (1000/\N{GREEK SMALL LETTER LAMDA})^{2 * power}" if power else "")
        for power, value in enumerate(curve.coefficients)
    )
    properties = {
        "Saved (UTC)": calibration.created_utc,
        "Oldest step measured (UTC)": calibration.measured_utc,
        "Camera": f"{camera.model}, serial {camera.serial}, {camera.bit_depth} bits",
        "Region": f"{_format_size(camera.shape)} px from row {camera.offset[0]}, column "
        f"{camera.offset[1]}, binning {camera.binning}",
        "Aperture": f"{aperture.model}, {aperture.serial}",
        "Cube": f"{_format_size(grid.shape)} pixels of {grid.pixel_px:.3g} sensor px; cells of "
        f"{_format_size((grid.cell, grid.cell))} pixels",
        "Bands": f"{grid.bands}, from {nm[0]:.1f} to {nm[-1]:.1f} nm, {grid.step} pixels apart",
        "Calibration lines": ", ".join(f"{line:g}" for line in curve.lines_nm) + " nm",
        "Dispersion (px)": " ".join(terms) + ", with \N{GREEK SMALL LETTER LAMDA} in nm",
        "Limits": " ".join(calibration.caveats) or "None",
    }
    return list(properties.items())


def _format_step_section(step: StepReport) -> str:
    parts = [f"<p><b>{VERDICT_LABELS[step.verdict]}.</b> {escape(step.message)}</p>"]
    if step.picture.size:
        png = io.BytesIO()
        Image.fromarray(step.picture).save(png, "png")
        parts.append(_format_figure(png.getvalue(), "A frame of this step.", "png"))
    if step.plot:
        parts.append(_format_figure(figures.render_step_plot(step.plot), step.format_result()))
    return _format_section(step.title, *parts)


def _format_model_figures(calibration: Calibration) -> list[str]:
    svg_by_caption = {
        "A predicted mask, with blur and leakage.": figures.render_mask_detail(calibration),
        "Fall-off over the field.": figures.render_falloff_map(calibration),
    }
    return [_format_figure(svg, caption) for caption, svg in svg_by_caption.items() if svg]


def _list_bands(calibration: Calibration) -> list[tuple[str, ...]]:
    edges, notes = calibration.band_edges_nm, np.where(calibration.extrapolated, "extrapolated", "")
    return [
        (str(band), f"{centre:.1f}", f"{edges[band]:.1f} to {edges[band + 1]:.1f}", notes[band])
        for band, centre in enumerate(calibration.wavelengths_nm)
    ]


def _format_size(shape: tuple[int, int]) -> str:
    return f"{shape[0]} \N{MULTIPLICATION SIGN} {shape[1]}"


def _format_section(title: str, *parts: str) -> str:
    return f"\n<section><h2>{escape(title)}</h2>{''.join(parts)}</section>"


def _format_figure(image: bytes, caption: str, kind: str = "svg+xml") -> str:
    source, text = f"data:image/{kind};base64,{b64encode(image).decode()}", escape(caption)
    return f'<figure><img alt="{text}" src="{source}"><figcaption>{text}</figcaption></figure>'


def _format_table(rows: Iterable[Sequence[str]], heading: Sequence[str] = ()) -> str:
    def format_row(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    header_row = format_row(heading, "th") if heading else ""
    return f"<table>{header_row}{''.join(format_row(cells, 'td') for cells in rows)}</table>"

"""The PNG summary of a cube: its colour image, four bands, five spectra and its provenance.

It is drawn with Pillow because every capture writes one, and importing matplotlib alone
would take longer than the reconstruction.
"""

import io
import json
import math
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from instrument.core.cube import Cube, Provenance
from instrument.reports.colour import estimate_white_level, is_true_colour, render_cube_rgb, to_srgb

_WIDTH, _MARGIN, _TOP, _LINE_HEIGHT = 1120, 20, 72, 19
_IMAGE_SIDE, _THUMBNAIL_SIDE = 512, 128
_RIGHT_COLUMN_X = 2 * _MARGIN + _IMAGE_SIDE
_PLOT_BOX = (
    _RIGHT_COLUMN_X + 58,
    _TOP + _THUMBNAIL_SIDE + 40,
    _WIDTH - _MARGIN,
    _TOP + _IMAGE_SIDE - 40,
)
_TEXT_COLOUR, _GRID_COLOUR, _WARNING_COLOUR = "#202020", "#dddddd", "#b02000"
_CURVE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # colour-blind safe
_PATCH_COUNT = 24  # along the longer side; each curve is the mean of one


def render_summary_png(cube: Cube) -> bytes:
    """Render the summary of `cube` as PNG bytes, with its provenance in a text chunk."""
    captions = _format_captions(cube)
    page = Image.new(
        "RGB", (_WIDTH, _TOP + _IMAGE_SIDE + _LINE_HEIGHT * len(captions) + 26), "white"
    )
    draw = ImageDraw.Draw(page)
    provenance = cube.provenance
    title = provenance.sample or provenance.source or "Spectral cube"
    draw.text((_MARGIN, 12), _elide_text(title, 20, _WIDTH - 200), _TEXT_COLOUR, _load_font(20))
    if provenance.simulated:
        draw.text((_WIDTH - _MARGIN, 12), "SIMULATED", _WARNING_COLOUR, _load_font(20), anchor="ra")

    image = resize_image(render_cube_rgb(cube), _IMAGE_SIDE)
    page.paste(image, (_MARGIN, _TOP))
    kind = "True" if is_true_colour(cube.wavelengths_nm) else "False"
    draw.text((_MARGIN, _TOP - 6), f"{kind} colour", _TEXT_COLOUR, _load_font(13), anchor="ls")
    _draw_bands(page, draw, cube)

    centres, spectra = _select_distinct_spectra(cube.values)
    zoom = image.width / cube.values.shape[1]
    for (row, column), colour in zip(centres, _CURVE_COLOURS, strict=False):
        x, y = _MARGIN + column * zoom, _TOP + row * zoom
        draw.ellipse((x - 12, y - 12, x + 12, y + 12), outline="white", width=6)
        draw.ellipse((x - 11, y - 11, x + 11, y + 11), outline=colour, width=4)
    _draw_spectra(draw, np.asarray(cube.wavelengths_nm, float), spectra, cube.unit)

    for line, (text, colour) in enumerate(captions):
        position = (_MARGIN, _TOP + _IMAGE_SIDE + 12 + _LINE_HEIGHT * line)
        draw.text(position, _elide_text(text, 13, _WIDTH - 2 * _MARGIN), colour, _load_font(13))

    info, file = PngImagePlugin.PngInfo(), io.BytesIO()
    info.add_text("unit", cube.unit)
    info.add_text("image_size", json.dumps(image.size))
    info.add_text("provenance", provenance.to_json())
    page.save(file, "PNG", pnginfo=info, compress_level=1)
    return file.getvalue()


def read_summary_labels(path: Path) -> tuple[str, Provenance]:
    """Return the unit and provenance of a summary. Raises `OSError` or `ValueError` if damaged."""
    with PngImagePlugin.PngImageFile(path) as page:
        fields = json.loads(page.info.get("provenance", ""))
        if not isinstance(fields, dict):
            raise ValueError(f"The provenance in {path} is not a JSON object.")
        return page.info.get("unit", ""), Provenance.from_fields(fields)


def read_summary_thumbnail(path: Path, side_px: int) -> np.ndarray:
    """Return the colour image of a summary as (H, W, 3) bytes that fit a square of `side_px`."""
    with Image.open(path) as page:
        width, height = json.loads(page.info.get("image_size", "null")) or (_IMAGE_SIDE,) * 2
        image = page.convert("RGB").crop((_MARGIN, _TOP, _MARGIN + width, _TOP + height))
    return np.asarray(resize_image(np.asarray(image), side_px))


def _format_captions(cube: Cube) -> list[tuple[str, str]]:
    provenance = cube.provenance
    fields = {
        "Size": " x ".join(map(str, cube.values.shape)),
        "backend": provenance.backend,
        "weights": provenance.weights,
        "calibration": provenance.calibration,
        "captured": provenance.captured_utc,
    }
    warnings = list(provenance.warnings)
    if cube.invalid_fraction:
        warnings.append(
            f"{100 * cube.invalid_fraction:.2g} % of the values rest on missing readings."
        )
    return [
        (", ".join(f"{name} {value}" for name, value in fields.items() if value), _TEXT_COLOUR),
        *((f"Assumed: {text}", _TEXT_COLOUR) for text in provenance.assumptions),
        *((text, _WARNING_COLOUR) for text in warnings),
    ]


def _draw_bands(page: Image.Image, draw: ImageDraw.ImageDraw, cube: Cube) -> None:
    """Draw four bands on a common scale."""
    indices = np.unique(np.round(np.linspace(0.1, 0.9, 4) * (cube.values.shape[2] - 1))).astype(int)
    planes = np.nan_to_num(cube.values[:, :, indices], posinf=0, neginf=0)
    images = to_srgb(planes, estimate_white_level(planes))
    for slot_index, band in enumerate(indices):
        left = _RIGHT_COLUMN_X + slot_index * (_THUMBNAIL_SIDE + 12)
        page.paste(resize_image(images[:, :, slot_index], _THUMBNAIL_SIDE), (left, _TOP))
        draw.text(
            (left, _TOP - 6),
            f"{cube.wavelengths_nm[band]:.0f} nm",
            _TEXT_COLOUR,
            _load_font(13),
            "ls",
        )


def _select_distinct_spectra(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres (row, column) and mean spectra of the most distinct uniform patches."""
    height, width, band_count = values.shape
    side = max(1, min(max(height, width) // _PATCH_COUNT, height, width))
    rows, columns = height // side, width // side
    patches = values[: rows * side, : columns * side].reshape(rows, side, columns, side, band_count)
    means = np.nan_to_num(patches.mean(axis=1).mean(axis=2), posinf=0, neginf=0).reshape(
        -1, band_count
    )
    middle_band = np.nan_to_num(patches[..., band_count // 2], posinf=0, neginf=0)
    nonuniformity = middle_band.std(axis=(1, 3)).ravel() * math.sqrt(band_count)
    distances = np.linalg.norm(means, axis=1)  # black counts as already selected
    indices: list[int] = []
    for _ in _CURVE_COLOURS[: len(means)]:
        scores = distances**2 / (distances + 4 * nonuniformity + 1e-30)
        indices.append(int(scores.argmax()))
        distances = np.minimum(distances, np.linalg.norm(means - means[indices[-1]], axis=1))
    indices = list(dict.fromkeys(indices))
    return (np.column_stack(np.divmod(indices, columns)) + 0.5) * side, means[indices]


def _draw_spectra(
    draw: ImageDraw.ImageDraw, nm: np.ndarray, spectra: np.ndarray, unit: str
) -> None:
    left, top, right, bottom = _PLOT_BOX
    nm_range = (nm[0] - 1, nm[-1] + 1)
    value_range = (min(0.0, float(spectra.min())), 1.05 * max(0.0, float(spectra.max())) or 1.0)
    for tick in _compute_ticks(*nm_range):
        x = np.interp(tick, nm_range, (left, right))
        draw.line((x, top, x, bottom), _GRID_COLOUR)
        draw.text((x, bottom + 4), f"{tick:g}", _TEXT_COLOUR, _load_font(12), anchor="ma")
    for tick in _compute_ticks(*value_range):
        y = np.interp(tick, value_range, (bottom, top))
        draw.line((left, y, right, y), _GRID_COLOUR)
        draw.text((left - 6, y), f"{tick:.4g}", _TEXT_COLOUR, _load_font(12), anchor="rm")
    draw.rectangle(_PLOT_BOX, outline=_TEXT_COLOUR)
    xs = np.interp(nm, nm_range, (left, right))
    for spectrum, colour in zip(spectra, _CURVE_COLOURS, strict=False):
        ys = np.interp(spectrum, value_range, (bottom, top))
        draw.line(np.column_stack([xs, ys]).ravel().tolist(), colour, width=2, joint="curve")
    heading = f"Spectra in the circles ({unit})" if unit else "Spectra in the circles"
    draw.text(
        (left, top - 8),
        _elide_text(heading, 13, right - left),
        _TEXT_COLOUR,
        _load_font(13),
        anchor="ls",
    )
    draw.text(
        ((left + right) / 2, bottom + 22),
        "Wavelength (nm)",
        _TEXT_COLOUR,
        _load_font(13),
        anchor="ma",
    )


def _compute_ticks(low: float, high: float) -> np.ndarray:
    """Return three to seven round numbers from `low` to `high`."""
    decade = 10 ** math.floor(math.log10((high - low) / 6))
    step = next(size * decade for size in (1, 2, 5, 10) if (high - low) / (size * decade) <= 6.001)
    return step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)


def resize_image(pixels: np.ndarray, side: int) -> Image.Image:
    """Resize `pixels` to fit a square of `side`. Enlargement is nearest-neighbour."""
    zoom = side / max(pixels.shape[:2])
    size = (max(1, round(pixels.shape[1] * zoom)), max(1, round(pixels.shape[0] * zoom)))
    method = Image.Resampling.NEAREST if zoom >= 1 else Image.Resampling.BOX
    return Image.fromarray(pixels).resize(size, method)


def _elide_text(text: str, size: int, width: int) -> str:
    """Return `text` on one line, elided to `width` pixels at font `size`."""
    line = " ".join(text[:400].split())
    length = _load_font(size).getlength(line)
    return line if length <= width else line[: int(len(line) * width / length) - 2] + "…"


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    """Load DejaVu Sans, which matplotlib ships: Pillow's own font has no accents and no Greek."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    file = Path(spec.origin).parent / "mpl-data" / "fonts" / "ttf" / "DejaVuSans.ttf"
    return ImageFont.truetype(file, size, layout_engine=ImageFont.Layout.BASIC)

"""Fast sRGB rendering of a cube for display. Colorimetry is in `instrument.analysis`."""

import colorsys

import numpy as np

from instrument.core.cube import Cube

PALETTE = ("#e69f00", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#0072b2", "#999933")
"""The Okabe-Ito colour-blind palette, with olive for its yellow, which is faint on white."""

# The CIE 1931 observer as sums of two-sided Gaussians (Wyman, Sloan and Shirley, 2013):
# height, centre, width below and width above, in nm.
_OBSERVER = (
    ((1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)),
    ((0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)),
    ((1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)),
)
_XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)
_LEVELS = np.linspace(0, 1, 4096)
_SRGB_CURVE = np.round(
    255 * np.where(_LEVELS <= 0.0031308, 12.92 * _LEVELS, 1.055 * _LEVELS ** (1 / 2.4) - 0.055)
).astype(np.uint8)


def get_palette_colour(index: int) -> str:
    """Return the colour of curve or class `index`: `PALETTE`, and then golden-ratio hues."""
    if index < len(PALETTE):
        return PALETTE[index]
    rgb = colorsys.hls_to_rgb(0.618034 * index % 1, (0.38, 0.55, 0.7)[index % 3], 0.7)
    return "#" + bytes(round(255 * channel) for channel in rgb).hex()


def is_true_colour(wavelengths_nm: np.ndarray) -> bool:
    """Return whether the bands sample blue, green and red. Others render in false colour."""
    distances_nm = np.abs(np.subtract.outer(wavelengths_nm, [455, 540, 615])).min(axis=0)
    return bool((distances_nm <= 25).all())


def render_cube_rgb(cube: Cube) -> np.ndarray:
    """Render `cube` as (H, W, 3) sRGB bytes. Counts are divided by each band's width first."""
    is_integrated = cube.unit.startswith("counts")
    return render_rgb(cube.values, cube.wavelengths_nm, is_integrated=is_integrated)


def render_rgb(
    values: np.ndarray,
    wavelengths_nm: np.ndarray,
    white_level: float | None = None,
    is_integrated: bool = False,
) -> np.ndarray:
    """Render (H, W, bands) `values` as (H, W, 3) sRGB bytes. Flat is grey, and NaN is black.

    `white_level` is the value at full brightness; by default, `estimate_white_level`.
    If `is_integrated`, values are totals over a band, else densities per nm or reflectance.
    """
    weights = _compute_rgb_weights(np.asarray(wavelengths_nm, float))
    if is_integrated and len(weights) > 1:
        widths_nm = np.gradient(wavelengths_nm).astype(np.float32)
        weights *= widths_nm.mean() / widths_nm[:, None]
    linear = values.reshape(-1, len(weights)) @ weights
    if not np.isfinite(linear).all():
        linear = np.nan_to_num(values, posinf=0, neginf=0).reshape(-1, len(weights)) @ weights
    return to_srgb(linear.reshape(*values.shape[:2], 3), white_level)


def to_srgb(linear: np.ndarray, white_level: float | None = None) -> np.ndarray:
    """Encode finite linear values as sRGB bytes, with `white_level` at 255."""
    scale = (len(_LEVELS) - 1) / (white_level or estimate_white_level(linear))
    return _SRGB_CURVE.take(np.clip(linear * scale, 0, len(_LEVELS) - 1).astype(np.uint16))


def estimate_white_level(linear: np.ndarray) -> float:
    """Return the 99.5th percentile of `linear`, at least a quarter of its maximum, or else 1."""
    level = max(float(np.percentile(linear[::3, ::3], 99.5)), float(linear.max()) / 4)
    return level if level > 0 else 1.0


def _compute_rgb_weights(nm: np.ndarray) -> np.ndarray:
    """Return (bands, 3) weights from bands to linear sRGB. Each column sums to 1."""
    if len(nm) < 3:
        return np.full((len(nm), 3), 1 / len(nm), np.float32)
    if not is_true_colour(nm):
        nm = np.linspace(450, 630, len(nm))
    xyz = [
        sum(
            height * np.exp(-0.5 * ((nm - centre) / np.where(nm < centre, below, above)) ** 2)
            for height, centre, below, above in lobes
        )
        for lobes in _OBSERVER
    ]
    weights = (_XYZ_TO_SRGB @ np.array(xyz) * np.gradient(nm)).T
    return (weights / weights.sum(axis=0)).astype(np.float32)

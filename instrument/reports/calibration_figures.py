"""The figures of a calibration report, as SVG."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from calibration import Calibration
from calibration.report import StepPlot

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DETAIL_SIDE = 40


def render_step_plot(plot: StepPlot) -> bytes:
    """Render a step's plot as SVG."""
    axes = _create_axes(plot.x_label, plot.y_label)
    for series in plot.series:
        style = "-" if series.style == "line" else "o"
        axes.plot(series.x, series.y, style, markersize=3.5, label=series.label)
    if len(plot.series) > 1:
        axes.legend(frameon=False, fontsize="small")
    return _to_svg(axes)


def render_falloff_map(calibration: Calibration) -> bytes | None:
    """Render the transmission with every cell open as SVG. Returns None for a fixed mask."""
    if not calibration.aperture.programmable:
        return None
    return _render_map(
        _predict_transmission(calibration, np.ones(calibration.cell_shape)),
        "Transmission, all open",
    )


def render_mask_detail(calibration: Calibration) -> bytes:
    """Render the centre of a predicted random mask as SVG."""
    mask = _predict_transmission(
        calibration, np.random.default_rng(0).random(calibration.cell_shape) < 0.5
    )
    top, left = (max(0, (size - _DETAIL_SIDE) // 2) for size in mask.shape)
    return _render_map(mask[top : top + _DETAIL_SIDE, left : left + _DETAIL_SIDE], "Transmission")


def _predict_transmission(calibration: Calibration, cells: np.ndarray) -> np.ndarray:
    programmable = calibration.aperture.programmable
    return calibration.predict_mask(calibration.pattern_for(cells) if programmable else None)


def _render_map(values: np.ndarray, label: str) -> bytes:
    axes = _create_axes("Column", "Row")
    image = axes.imshow(values, cmap="cividis", interpolation="nearest")
    axes.figure.colorbar(image, label=label)
    return _to_svg(axes)


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.8, 3.3), layout="constrained").add_subplot()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_prop_cycle(color=_COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _to_svg(axes: Axes) -> bytes:
    assert isinstance(axes.figure, Figure)
    buffer = io.BytesIO()
    axes.figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()

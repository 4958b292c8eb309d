"""Histogram, saturation, focus and line profile of a raw frame, for alignment."""

from dataclasses import dataclass

import numpy as np

from instrument.core.measurement import Frame

BIN_COUNT = 128
_FOCUS_WINDOW_PX = 512
_HISTOGRAM_PIXEL_COUNT = 250_000


@dataclass(frozen=True, eq=False)
class FrameQuality:
    """`histogram` counts pixels in `BIN_COUNT` equal bins from 0 to full scale."""

    histogram: np.ndarray
    saturated_fraction: float
    focus: float


def compute_frame_quality(frame: Frame, bit_depth: int) -> FrameQuality:
    """Compute the histogram, saturated fraction and focus score of a 2-D `frame` in counts."""
    stride = max(1, round((frame.size / _HISTOGRAM_PIXEL_COUNT) ** 0.5)) | 1
    bins = (frame[::stride, ::stride] * (BIN_COUNT / 2**bit_depth)).astype(np.intp)
    histogram = np.bincount(bins.ravel(), minlength=BIN_COUNT)
    saturated_fraction = np.count_nonzero(frame >= 2**bit_depth - 1) / frame.size
    return FrameQuality(histogram, saturated_fraction, compute_focus_score(frame))


def compute_focus_score(frame: Frame) -> float:
    """Return RMS gradient over RMS contrast in the centre of `frame`, in per cent.

    A sharper frame scores higher. Gradients are multiplied by their neighbours along the edge, not
    squared, so that noise and hot pixels average out and exposure and gain have no effect.
    """
    top, left = (max(0, (size - _FOCUS_WINDOW_PX) // 2) for size in frame.shape)
    centre = frame[top : top + _FOCUS_WINDOW_PX, left : left + _FOCUS_WINDOW_PX].astype(np.float32)
    centre -= centre.mean()
    dy, dx = np.diff(centre, axis=0), np.diff(centre, axis=1)
    gradient_power = (dy[:, 1:] * dy[:, :-1]).mean() + (dx[1:] * dx[:-1]).mean()
    contrast_power = (centre[:, 1:] * centre[:, :-1]).mean()
    if contrast_power <= 0.1 * centre.var():  # only uncorrelated noise
        return 0.0
    return float(100 * np.sqrt(max(gradient_power, 0) / contrast_power))


def sample_line_profile(
    frame: Frame, start: tuple[float, float], end: tuple[float, float]
) -> np.ndarray:
    """Sample `frame` at one-pixel steps from `start` to `end` (row, column). Outside it is NaN."""
    sample_count = max(2, round(np.hypot(end[0] - start[0], end[1] - start[1])) + 1)
    coordinates = np.floor(np.linspace(start, end, sample_count)).astype(int)
    is_inside = ((coordinates >= 0) & (coordinates < frame.shape)).all(axis=1)
    profile = np.full(sample_count, np.nan)
    profile[is_inside] = frame[coordinates[is_inside, 0], coordinates[is_inside, 1]]
    return profile

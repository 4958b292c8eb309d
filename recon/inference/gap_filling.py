"""Fills large gaps in the older shots, as a change of the scene leaves, for a network's input.

The networks are trained on nearly complete shots, and do far worse on several shots with large gaps
than on the newest shot alone. The refinement does not use the filled readings.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage

from recon.estimation.measurement import NormalizedMeasurement

_MIN_GAP_SHAPE = 3, 8
"""Smaller gaps, such as defective pixels, do not disturb a network."""
_CONTEXT_ROW_COUNT = 24


def fill_gaps(
    measurement: NormalizedMeasurement, solve: Callable[[NormalizedMeasurement], np.ndarray]
) -> NormalizedMeasurement:
    """Return `measurement` with the older shots' gaps predicted from the newest shot alone.

    `solve` returns the cube (H, W, bands) of a measurement in its normalised unit. It is called
    once for each run of rows with gaps.
    """
    if len(measurement.frames) == 1 or not (is_missing := np.isnan(measurement.frames)).any():
        return measurement
    is_gap = is_missing & ~is_missing[-1]
    has_large_gap = ndimage.minimum_filter(is_gap, _MIN_GAP_SHAPE, axes=(1, 2)).any((0, 2))
    is_needed = ndimage.maximum_filter1d(has_large_gap, 2 * _CONTEXT_ROW_COUNT + 1)
    frames = measurement.frames.copy()
    for (rows,) in ndimage.find_objects(ndimage.label(is_needed)[0]):
        strip = measurement.select_rows(rows)
        predicted = strip.predict_frames(solve(strip.select_shots(slice(-1, None))))
        np.copyto(frames[:, rows], predicted, where=is_gap[:, rows])
    return replace(measurement, frames=frames)

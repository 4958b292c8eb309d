"""The band counts, steps, shot counts and crop shapes that training draws."""

from typing import NamedTuple

import numpy as np

from recon.backends import PUBLISHED_BAND_COUNT, BackendLimits
from recon.training.apertures import CalibratedBenchParameters

UNCOMMON_GEOMETRY_COUNT = 24
"""A GPU holds one graph for each geometry, so a run draws from a finite set."""
_UNCOMMON_FRACTION = 0.18
_SHOT_PROBABILITIES = {1: 0.69, 2: 0.23, 3: 0.02, 4: 0.025, 8: 0.03, 16: 0.005}


class BatchGeometry(NamedTuple):
    """What all samples of a batch share."""

    band_count: int
    step: int
    shot_count: int
    shape: tuple[int, int]


def draw_geometry(
    rng: np.random.Generator,
    limits: BackendLimits,
    shapes: tuple[tuple[int, int], ...],
    bench: CalibratedBenchParameters | None = None,
) -> BatchGeometry:
    """Draw a geometry within `limits`, with one of the crop `shapes` and the bands of `bench`."""
    shape = shapes[rng.integers(len(shapes))]
    band_count, step = limits.band_count or PUBLISHED_BAND_COUNT, limits.step or 2
    if bench:
        band_count, step = len(bench.wavelengths_nm), bench.step
    elif rng.random() < _UNCOMMON_FRACTION and not limits.band_count:
        index = int(rng.integers(UNCOMMON_GEOMETRY_COUNT))
        step, shot_count = (1, 2, 3, 1, 2, 3, 4)[index % 7], (1, 2, 1, 1, 4)[index % 5]
        return BatchGeometry(4 + 2 * index + index % 2, step, shot_count, shape)
    max_shots = 1 if bench and bench.fixed_mask is not None else limits.max_shots
    counts = [count for count in _SHOT_PROBABILITIES if count <= (max_shots or count)]
    weights = np.array([_SHOT_PROBABILITIES[count] for count in counts])
    return BatchGeometry(
        band_count, step, int(rng.choice(counts, p=weights / weights.sum())), shape
    )

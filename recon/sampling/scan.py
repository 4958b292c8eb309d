"""A stepped comb of slits: the masks of a reference cube that needs no prior."""

import numpy as np
from numpy.typing import NDArray

_GUARD_SLITS = 2
"""Keeps the red end of one slit's spectrum from blurring into the blue end of the next."""


def count_scan_shots(band_count: int) -> int:
    """Return the number of shots in a scan of `band_count` bands, including the all-off one."""
    return band_count + _GUARD_SLITS + 1


def create_scan_masks(shape: tuple[int, int], band_count: int, step: int) -> NDArray[np.float32]:
    """Return masks (shots, H, W) that open every column once, followed by an all-off mask.

    A slit is `step` columns wide, and the spectra of adjacent slits do not overlap.
    """
    shot_count = count_scan_shots(band_count)
    shot_indices = np.arange(shape[1]) // step % (shot_count - 1)
    combs = shot_indices == np.arange(shot_count)[:, None, None]
    return np.broadcast_to(combs, (shot_count, *shape)).astype(np.float32)

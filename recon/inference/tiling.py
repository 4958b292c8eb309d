"""Reconstruction of large frames in horizontal strips.

Dispersion runs along the rows, so the forward model separates exactly by row. A strip fits in the
CPU cache and bounds the memory. The prior couples rows, so adjacent strips overlap and are blended.
"""

from collections.abc import Callable

import numpy as np

STRIP_PIXELS = 2**19
MIN_STRIP_ROWS = 96
OVERLAP_ROWS = 32


def reconstruct_in_strips(
    solve_rows: Callable[[slice], np.ndarray], mask_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the cube (H, W, bands) for masks of `mask_shape` (shots, H, W).

    `solve_rows` returns the cube of a slice of the rows.
    """
    shot_count, height, width = mask_shape
    # The refinement of several shots holds several cubes at once.
    pixel_count = STRIP_PIXELS if shot_count == 1 else 4 * STRIP_PIXELS // max(shot_count, 8)
    max_rows = max(pixel_count // width, MIN_STRIP_ROWS)
    if height <= max_rows:
        return solve_rows(slice(height))
    strip_count = -(-(height - OVERLAP_ROWS) // (max_rows - OVERLAP_ROWS))
    stride = 8 * -(-(height - OVERLAP_ROWS) // (8 * strip_count))
    ramp = np.clip(np.linspace(-0.5, 1.5, OVERLAP_ROWS, dtype=np.float32), 0, 1)[:, None, None]
    first_strip = solve_rows(slice(stride + OVERLAP_ROWS))
    cube = np.empty((height, *first_strip.shape[1:]), np.float32)
    cube[: len(first_strip)] = first_strip
    for top in range(stride, height - OVERLAP_ROWS, stride):
        strip = solve_rows(slice(top, top + stride + OVERLAP_ROWS))
        overlap = cube[top : top + OVERLAP_ROWS]
        overlap += ramp * (strip[:OVERLAP_ROWS] - overlap)
        cube[top + OVERLAP_ROWS : top + len(strip)] = strip[OVERLAP_ROWS:]
    return cube

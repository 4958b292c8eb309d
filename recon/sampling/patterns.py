"""Mask patterns that need no training."""

import numpy as np


def draw_random_masks(shape: tuple[int, int], shot_count: int, seed: int) -> np.ndarray:
    """Return boolean masks (shot_count, H, W) whose cells are open with probability 1/2."""
    return np.random.default_rng(seed).random((shot_count, *shape), np.float32) < 0.5


def draw_complementary_masks(shape: tuple[int, int], shot_count: int, seed: int) -> np.ndarray:
    """Return boolean masks (shot_count, H, W) that open each cell once; one shot is half open."""
    shot_indices = np.random.default_rng(seed).random(shape, np.float32) * max(shot_count, 2)
    return shot_indices.astype(np.intp) == np.arange(shot_count)[:, None, None]

"""Simulated measurements on the cube's grid, with the imperfections that the errors must cover."""

import numpy as np
from scipy import ndimage

from recon.physics.forward import measure
from recon.sampling.patterns import draw_complementary_masks

_READ_NOISE_ELECTRONS = 14


def draw_masks(rng: np.random.Generator, shape: tuple[int, int, int]) -> np.ndarray:
    """Draw float32 masks of `shape` (shots, H, W): binary, complementary, or grey as measured."""
    kind = rng.random()
    if kind < 0.08 and shape[0] > 1:
        return draw_complementary_masks(shape[1:], shape[0], int(rng.integers(2**31))).astype("f4")
    if kind < (0.4 if shape[0] == 1 else 0.75):
        return (rng.random(shape) < 0.5).astype(np.float32)
    cell_size = rng.uniform(1, 2.6)
    cells = (rng.random(shape) < 0.5).astype(np.float32)
    rows, columns = (np.arange(length) / cell_size for length in shape[1:])
    masks = cells[:, rows.astype(int)][:, :, columns.astype(int)]
    masks = ndimage.gaussian_filter(masks, cell_size * rng.uniform(0.15, 0.4), axes=(1, 2))
    return (masks * rng.uniform(0.9, 1.4) + rng.uniform(0, 0.03)).clip(0, 1)


def add_sensor_noise(
    rng: np.random.Generator, frames: np.ndarray, peak_electrons: float
) -> np.ndarray:
    """Return `frames` with shot and read noise, for `peak_electrons` in the brightest pixel."""
    electrons_per_unit = peak_electrons / float(frames.max())
    std = np.sqrt(frames.clip(min=0) * electrons_per_unit + _READ_NOISE_ELECTRONS**2)
    return frames + std / electrons_per_unit * rng.standard_normal(frames.shape, np.float32)


def simulate_side_image(rng: np.random.Generator, cube: np.ndarray) -> np.ndarray:
    """Return a noisy panchromatic (H, W, 1) or colour (H, W, 3) image of `cube`."""
    centres = rng.choice([0.4, 0.6], (1,)) if rng.random() < 0.7 else np.array([0.85, 0.5, 0.15])
    offsets = np.linspace(0, 1, cube.shape[2])[:, None] - centres
    image = cube @ np.exp(-2 * (offsets * len(centres)) ** 2).astype(np.float32)
    return add_sensor_noise(rng, image, 10 ** rng.uniform(3.3, 4.3))


def simulate_frames(
    rng: np.random.Generator, cube: np.ndarray, masks: np.ndarray, step: int
) -> np.ndarray:
    """Return frames of `cube` with random noise, and at times blur, dead pixels or saturation."""
    if rng.random() < 0.15:
        shift = rng.uniform(0, 0.25)
        frames = measure(cube, (1 - shift) * masks + shift * np.roll(masks, 1, 1), step)
        spread = rng.uniform(0, 0.2)
        frames = ndimage.convolve1d(frames, [spread, 1 - 2 * spread, spread], 2)
    else:
        frames = measure(cube, masks, step)
    exponent = rng.uniform(3.7, 4.3) if rng.random() < 0.45 else rng.uniform(2.3, 4.3)
    frames = add_sensor_noise(rng, frames, 10**exponent if rng.random() < 0.93 else 1e8)
    _invalidate_readings(rng, frames)
    return frames


def _invalidate_readings(rng: np.random.Generator, frames: np.ndarray) -> None:
    fault = rng.random()
    if fault < 0.06:
        frames[:, rng.random(frames.shape[1:]) < rng.uniform(0, 0.04)] = np.nan
    elif fault < 0.16:
        frames[frames > np.quantile(frames, rng.uniform(0.7, 1))] = np.nan
    elif fault < 0.28:
        # Defective areas, or motion, which invalidates all shots but the newest.
        shots = slice(-1 if len(frames) > 1 and rng.random() < 0.6 else None)
        for _ in range(rng.integers(1, 4)):
            top, left = rng.integers(np.array(frames.shape[1:]) * 3 // 4)
            height, width = rng.integers((3, 8), (36, 130))
            frames[shots, top : top + height, left : left + width] = np.nan

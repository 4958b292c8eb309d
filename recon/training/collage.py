"""Synthetic scenes with more edges and colours, composed from a few cubes."""

import numpy as np
from scipy import ndimage


def compose_collage(
    rng: np.random.Generator, cubes: list[np.ndarray], spectra: np.ndarray
) -> np.ndarray:
    """Return a cube (256, 256, bands) of overlapping shapes, filled from `cubes` or `spectra`."""

    def draw_cube() -> np.ndarray:
        return _draw_crop(rng, cubes[rng.integers(len(cubes))], (256, 256))

    canvas = draw_cube().copy()
    for _ in range(rng.integers(10, 70)):
        radius = int(np.exp(rng.uniform(np.log(6), np.log(60))))
        top, left = rng.integers(0, 256 - 2 * radius, 2)
        patch = canvas[top : top + 2 * radius, left : left + 2 * radius]
        rows, columns = np.mgrid[-radius:radius, -radius:radius]
        angle = rng.uniform(0, np.pi) * (rng.random() < 0.8)
        rotated = (rows + 1j * columns) * np.exp(1j * angle) / (0.7 * radius)
        minor, major = abs(rotated.real) / rng.uniform(0.1, 1), abs(rotated.imag)
        is_inside = (np.maximum if rng.random() < 0.5 else np.hypot)(minor, major) < 1
        alpha = ndimage.gaussian_filter(is_inside.astype(np.float32), rng.uniform(0.3, 0.9))
        source = _draw_crop(rng, draw_cube(), is_inside.shape)
        if rng.random() < 0.6:
            shading = source.mean(2, keepdims=True)
            shading = 1 + (shading / (shading.mean() + 0.02) - 1) * max(rng.uniform(-0.4, 1), 0)
            reflectance = spectra[rng.integers(len(spectra))] * rng.uniform(0.1, 0.8)
            source = np.minimum(shading * reflectance, 1)
        patch += alpha[..., None] * (source - patch)
    return canvas


def _draw_crop(rng: np.random.Generator, cube: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    top, left = (rng.integers(cube.shape[axis] - shape[axis] + 1) for axis in (0, 1))
    crop = cube[top : top + shape[0], left : left + shape[1]]
    return crop[:: rng.choice([-1, 1]), :: rng.choice([-1, 1])]

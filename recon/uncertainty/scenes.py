"""Generated scenes, for fitting the error network and for probing an unfitted backend."""

import numpy as np
from scipy import ndimage


def draw_reflectances(rng: np.random.Generator, count: int, band_count: int) -> np.ndarray:
    """Draw spectra (count, band_count) in 0..1: greys, edges, peaks, dips and narrow bands."""
    positions, shape = np.linspace(0, 1, band_count), (count, 1)
    centres = rng.uniform(0.05, 0.95, (3, *shape))
    widths = np.exp(rng.uniform(np.log(0.04), np.log(0.25), (2, *shape)))
    edge = 1 / (1 + np.exp(-2 * (positions - centres[0]) / widths[0]))
    peak = np.exp(-0.5 * ((positions - centres[1]) / (0.04 + widths[1])) ** 2)
    mixture = rng.choice([0, 1, 0.5], shape)
    profile = mixture * edge + (1 - mixture) * peak
    profile = np.where(rng.random(shape) < 0.35, 1 - profile, profile)
    notch = (rng.random(shape) < 0.08) * np.exp(-0.5 * ((positions - centres[2]) / 0.035) ** 2)
    saturation = rng.uniform(0.2, 0.95, shape) * (rng.random(shape) < 0.8)
    return rng.uniform(0.15, 0.95, shape) * (1 - saturation * profile) * (1 - 0.6 * notch)


def draw_object_scene(
    rng: np.random.Generator, shape: tuple[int, int], band_count: int
) -> np.ndarray:
    """Draw a float32 cube (*shape, band_count) of overlapping shaded and textured objects."""
    count = int(rng.uniform(2, 25) * max(shape[0] * shape[1] / 128**2, 0.5))
    spectra = draw_reflectances(rng, count + 1, band_count)
    spectra[0] *= rng.uniform(0.05, 1)
    labels, shading = np.zeros(shape, int), np.ones(shape)
    texture = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.7, 4))
    texture /= texture.std() + 1e-9
    for label in range(1, count + 1):
        radius = int(np.exp(rng.uniform(np.log(6), np.log(50))))
        centre = rng.integers(shape)
        box = tuple(
            slice(max(x - radius, 0), min(x + radius, n))
            for x, n in zip(centre, shape, strict=True)
        )
        rows, columns = np.ogrid[box]
        offsets = (rows - centre[0] + 1j * (columns - centre[1])) / radius
        offsets = offsets * np.exp(1j * rng.uniform(0, np.pi))
        distance = np.hypot(offsets.real / rng.uniform(0.3, 1), offsets.imag)
        surface = 1 - rng.uniform(0, 0.7) * distance**2 + rng.exponential(0.06) * texture[box]
        labels[box][distance < 1], shading[box][distance < 1] = label, surface[distance < 1]
    return _render_labels(rng, spectra, labels, shading)


def draw_chart_scene(
    rng: np.random.Generator, shape: tuple[int, int], band_count: int
) -> np.ndarray:
    """Draw a float32 cube (*shape, band_count) of uniform square patches on a dark background."""
    pitch = int(rng.uniform(18, 64))
    (row_index, row_offset), (column_index, column_offset) = (
        np.divmod(np.arange(length) + rng.integers(pitch), pitch) for length in shape
    )
    side = pitch * rng.uniform(0.7, 1)
    labels = 1 + row_index[:, None] * (column_index[-1] + 1) + column_index
    labels *= (row_offset[:, None] < side) & (column_offset < side)
    spectra = draw_reflectances(rng, labels.max() + 1, band_count)
    spectra[0] = rng.uniform(0.03, 0.3)
    return _render_labels(rng, spectra, labels, np.ones(shape))


def draw_uniform_scene(
    rng: np.random.Generator, shape: tuple[int, int], band_count: int
) -> np.ndarray:
    """Draw a float32 cube (*shape, band_count) of one material under a brightness gradient."""
    rows, columns = (rng.uniform(0, 0.2) * np.linspace(0, 1, length) for length in shape)
    spectra = draw_reflectances(rng, 1, band_count)
    return _render_labels(rng, spectra, np.zeros(shape, int), 1 - rows[:, None] - columns)


def add_fine_texture(rng: np.random.Generator, cube: np.ndarray) -> np.ndarray:
    """Return `cube` (H, W, bands) with pixel-scale texture, like cloth, in random areas."""
    shape = cube.shape[:2]
    texture = ndimage.gaussian_filter(rng.normal(size=shape), rng.uniform(0.2, 0.9, 2))
    areas = ndimage.gaussian_filter(rng.normal(size=shape), 12) > 0 if rng.random() < 0.6 else 1
    gain = np.exp(rng.uniform(0.01, 0.12) * areas * texture / texture.std())
    return cube * gain[..., None].astype(np.float32)


def _render_labels(
    rng: np.random.Generator, spectra: np.ndarray, labels: np.ndarray, shading: np.ndarray
) -> np.ndarray:
    cube = spectra.astype(np.float32)[labels] * shading.clip(0.02, 1).astype(np.float32)[..., None]
    return ndimage.gaussian_filter(cube, rng.uniform(0.35, 0.9), truncate=2, axes=(0, 1))

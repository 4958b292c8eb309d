"""Random band centres, illuminants and recolourings for training, `count` of each at once."""

import numpy as np

GRID_NM = np.arange(400.0, 701.0, 10.0)
"""Training cubes are stored on this grid."""


def create_resampling_matrix(source_nm: np.ndarray, target_nm: np.ndarray) -> np.ndarray:
    """Return matrices (..., source, target) that interpolate linearly and hold the end values."""
    indices = np.arange(len(source_nm))
    coordinates = np.interp(target_nm, source_nm, indices)
    return (1 - abs(coordinates[..., None, :] - indices[:, None]).astype(np.float32)).clip(min=0)


def draw_band_centres(rng: np.random.Generator, count: int, band_count: int) -> np.ndarray:
    """Draw wavelengths (count, band_count) in nm: mostly about 450 to 650, with prism spacing."""
    first_nm = rng.uniform(410, 600, count)
    ends = np.where(
        rng.random(count) < (0.6 if band_count < 16 else 0.15),
        (first_nm, rng.uniform(first_nm + 70, 700)),
        rng.normal([[452], [648]], 8, (2, count)),
    )
    powers = rng.choice([-2, 1], count, p=[0.75, 0.25])
    return (np.linspace(ends[0] ** powers, ends[1] ** powers, band_count) ** (1 / powers)).T


def draw_illuminants(rng: np.random.Generator, count: int, band_count: int) -> np.ndarray:
    """Draw spectra (count, band_count): flat, halogen, LED, or lines with optional ambient."""
    positions, shape = np.linspace(-1, 1, band_count), (count, 1)
    kind = rng.random(shape)
    tilt = rng.normal(0.5, 0.7, shape) * positions - rng.uniform(0, 0.6, shape) * positions**2
    peak_height, peak_position = rng.normal(0, 0.8, shape), rng.uniform(-1, 1, shape)
    peak = peak_height * np.exp(-(((positions - peak_position) / 0.2) ** 2))
    slope = rng.normal(0, 0.15, shape) * positions
    broadband = np.exp(slope + (kind < 0.4) * tilt + (kind < 0.15) * peak)

    offsets = np.arange(band_count) - rng.uniform(0, band_count - 1, (3, *shape))
    is_active = np.arange(3)[:, None, None] < rng.choice([1, 1, 2, 3], shape)
    lines = is_active * np.exp(-np.minimum(0.5 * (offsets / rng.uniform(0.2, 1.2, shape)) ** 2, 30))
    ambient = (rng.random(shape) < 0.3) * rng.uniform(0, 0.2, shape)
    return np.where(kind > 0.95, lines.sum(0) / lines.max((0, 2))[:, None] + ambient, broadband)


def draw_recolouring_matrices(
    rng: np.random.Generator, count: int, spectra: np.ndarray
) -> np.ndarray:
    """Draw maps (count, grid, grid) that preserve grey and mix `spectra` into other colours."""
    size = len(GRID_NM)
    identity = np.eye(size, dtype=np.float32)
    kind, desaturation = rng.random((2, count, 1, 1), np.float32)
    filters = np.exp(-0.5 * ((GRID_NM[:, None] - rng.uniform(440, 660, (count, 1, 4))) / 25) ** 2)
    filters = (filters / filters.sum(1, keepdims=True) - 1 / size).astype(np.float32)
    targets = spectra[rng.integers(len(spectra), size=(count, 4))]
    desaturated = identity + 0.7 * desaturation * (1 / size - identity)
    mixed = desaturated + filters @ (targets - targets.mean(1, keepdims=True))
    return np.select([kind < 0.55, kind < 0.66], [identity, identity[::-1]], mixed)

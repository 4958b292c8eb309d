"""Cubes of known materials, for the tests of analysis tools."""

import numpy as np

from instrument.core.cube import Cube, Provenance
from recon.uncertainty.error_model import BAND_FREQUENCIES, ErrorModel

WAVELENGTHS_NM = np.linspace(400, 700, 31)
MATERIALS = {
    "leaf": 0.08 + 0.5 * np.exp(-0.5 * ((WAVELENGTHS_NM - 545) / 35) ** 2),
    "brick": 0.1 + 0.6 / (1 + np.exp((590 - WAVELENGTHS_NM) / 15)),
    "sky": 0.1 + 0.6 / (1 + np.exp((WAVELENGTHS_NM - 490) / 20)),
}
STRIPE_REGIONS = ["leaf=4:20,2:14", "brick=4:20,18:30", "sky=4:20,34:46"]
NOISE_MODEL = ErrorModel(((1.0, 0, 0, 0, 0, 0),) * 3, (0.0,) * len(BAND_FREQUENCIES) + (1.0,))
"""Errors that are nearly independent between pixels, and independent between bands."""


def create_cube(values, std=0.0, seed=0, unit="reflectance", **provenance):
    """Return a cube of `values` plus white noise of `std`, which the cube then states."""
    values = np.asarray(values) + std * np.random.default_rng(seed).normal(size=np.shape(values))
    return Cube(
        values.astype(np.float32),
        WAVELENGTHS_NM,
        unit,
        Provenance(**provenance),
        std=np.full(values.shape, std, np.float32) if std else None,
        error_model=NOISE_MODEL.to_dict() if std else {},
    )


def create_stripes():
    """Return (24, 48, 31) values: a stripe of 16 columns for each of `MATERIALS`."""
    return np.array(list(MATERIALS.values())).repeat(16, axis=0)[None].repeat(24, axis=0)

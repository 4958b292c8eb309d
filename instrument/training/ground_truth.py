"""The true reflectance of a simulated scene on a calibration's grid, for fitting and scoring."""

import numpy as np

from calibration import Calibration
from instrument.simulator.bench import Bench
from instrument.simulator.light import WAVELENGTHS_NM
from instrument.simulator.optics import UNDEVIATED_NM
from instrument.simulator.scenes import Scene

_SAMPLES = 3


def to_image_points(bench: Bench, calibration: Calibration, flat: np.ndarray) -> np.ndarray:
    """Return the image-plane points that the calibration maps to `flat` (..., 2)."""
    geometry = calibration.geometry
    pixels = geometry.flat_to_sensor(flat + np.array([0, geometry.compute_shift_px(UNDEVIATED_NM)]))
    return bench.optics.sensor_to_image(pixels)


def average_scene_images(bench: Bench, calibration: Calibration, scene: Scene) -> np.ndarray:
    """Return the scene's images (H, W, n), averaged over each cube pixel."""
    (height, width), grid = calibration.grid.shape, calibration.grid
    axes = ((np.arange(size * _SAMPLES) + 0.5) / _SAMPLES - 0.5 for size in grid.shape)
    flat = np.stack(np.meshgrid(*grid.to_flat_axes(*axes), indexing="ij"), axis=-1)
    samples = scene.sample_images(
        to_image_points(bench, calibration, flat) / bench.optics.radius_px
    )
    return samples.reshape(height, _SAMPLES, width, _SAMPLES, -1).mean(axis=(1, 3))


def compute_true_reflectance(bench: Bench, calibration: Calibration, scene: Scene) -> np.ndarray:
    """Return the unblurred scene (H, W, bands), averaged over the cube's pixels and bands."""
    edges = calibration.band_edges_nm
    sample_nm = np.linspace(edges[:-1], edges[1:], 33)
    bands = [
        np.interp(sample_nm, WAVELENGTHS_NM, spectrum).mean(axis=0) for spectrum in scene.spectra
    ]
    return average_scene_images(bench, calibration, scene) @ np.array(bands, np.float32)

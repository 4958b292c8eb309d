"""The ground truth of a simulated bench on a calibration's grid, for benchmarks only."""

from dataclasses import replace

import numpy as np

from calibration import Calibration
from calibration.dark import DarkModel
from calibration.geometry import DispersionCurve, Geometry
from calibration.mask import MaskModel
from calibration.polynomial import Polynomial2D, make_lattice
from instrument.simulator import scenes, sensor
from instrument.simulator.bench import Bench
from instrument.simulator.light import BAND_NM
from instrument.simulator.optics import UNDEVIATED_NM
from instrument.training.ground_truth import average_scene_images, to_image_points

_RESAMPLING_VARIANCE = 1 / 16
"""What the renderer's two resamplings add to the blur, in square pixels."""


def find_chart_patches(bench: Bench, calibration: Calibration) -> list[np.ndarray]:
    """Return the indices of each chart patch, without the quarter nearest each edge."""
    labels = np.arange(scenes.get_chart_labels().max() + 1)
    images = (scenes.get_chart_labels()[..., None] == labels).astype(np.float32)
    fractions = average_scene_images(
        bench, calibration, replace(scenes.create_chart(), images=images)
    )
    patches = []
    for inside in np.moveaxis(fractions > 0.999, -1, 0):
        if inside.any():
            rows, columns = (np.flatnonzero(inside.any(axis=axis)) for axis in (1, 0))
            patches.append(
                np.ix_(*(x[len(x) // 4 : len(x) - len(x) // 4] for x in (rows, columns)))
            )
    return patches


def build_true_calibration(bench: Bench, measured: Calibration) -> Calibration:
    """Return a calibration with the grid of `measured` and the bench's true parameters."""
    optics, grid = bench.optics, measured.grid
    centre = np.array(grid.to_flat_axes(*(np.subtract(grid.shape, 1) / 2)))
    centre_point, below = to_image_points(bench, measured, np.add(centre, [(0, 0), (1, 0)]))
    downwards = np.sign((below - centre_point).imag)
    radius_px = max(optics.sensor_shape) / 2 + optics.dispersion_px
    flat = make_lattice(centre - radius_px, centre + radius_px, 15)
    across = centre_point.imag + downwards * (flat[:, 0] - centre[0])
    along = centre_point.real / optics.compute_stretch(centre_point.imag) + flat[:, 1] - centre[1]
    image = along * optics.compute_stretch(across) + 1j * across
    mirrors = optics.image_to_mirrors(image)

    nm = np.linspace(*BAND_NM, 41)
    curve = np.polynomial.polynomial.polyfit((1000 / nm) ** 2, optics.compute_shift_px(nm), 4)
    geometry = Geometry(
        Polynomial2D.fit(flat, optics.image_to_sensor(image), degree=4),
        Polynomial2D.fit(flat, mirrors, degree=4),
        DispersionCurve(curve.tolist(), list(BAND_NM), verified=True),
    )
    extra_variance = optics.compute_sigma_px(nm) ** 2 - optics.blur_px**2
    mask = MaskModel(
        optics.inverted,
        optics.leakage,
        Polynomial2D.fit(mirrors, optics.compute_vignetting(image), degree=8),
        Polynomial2D.from_constant(optics.blur_px**2 + _RESAMPLING_VARIANCE),
        tuple(zip(nm.tolist(), extra_variance.tolist(), strict=True)),
    )
    first_shift_px = grid.first_shift_px - float(measured.geometry.compute_shift_px(UNDEVIATED_NM))
    grid = replace(grid, first_shift_px=first_shift_px)
    return replace(
        measured, geometry=geometry, mask=mask, grid=grid, dark=_build_dark_model(bench.sensor)
    )


def _build_dark_model(sensor_model: sensor.Sensor) -> DarkModel:
    current_per_s = sensor_model.dark_electrons_per_s / np.float32(sensor.ELECTRONS_PER_COUNT)
    defects = np.flatnonzero(sensor_model.hot_pixels | sensor_model.dead_pixels).astype(np.int32)
    return DarkModel(
        sensor_model.offset_counts, np.zeros((1, 1), np.float32), current_per_s, defects, 0.0
    )

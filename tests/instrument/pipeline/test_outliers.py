from dataclasses import replace

import numpy as np
import pytest

from instrument.formats.external.mask_layout import Direction
from instrument.pipeline.outliers import find_outliers
from instrument.workflows.cubes import Method
from recon.metrics import psnr
from recon.physics.forward import measure
from tests.support import faults
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths
from tests.support.rigs import DirectRig

METHOD = Method("ann", with_std=False)
SIDE, BAND_COUNT, COUNTS_PER_UNIT = 96, 24, 150
SCENE = make_blob_cube(SIDE, SIDE, BAND_COUNT, seed=3)
MASKS = make_half_open_masks(1, SIDE, SIDE)
WAVELENGTHS_NM = make_wavelengths(BAND_COUNT)


def expose_frames(scene):
    return np.random.default_rng(0).poisson(COUNTS_PER_UNIT * measure(scene, MASKS, 2)).astype("f4")


def reconstruct_frames(frames):
    return METHOD.reconstruct_cube(faults.import_frames(frames, MASKS, WAVELENGTHS_NM))


def test_hot_and_dead_pixels_of_an_imported_frame_cost_under_half_a_decibel():
    clean = expose_frames(SCENE)
    damaged = clean.copy()
    rows, columns = [5, 17, 30, 44, 59, 71, 95], [60, 0, 101, 77, 35, 141, 88]
    damaged[0, rows, columns] = [16383, 16383, 9000, 0, 3500, 16383, 4000]
    cube, control = reconstruct_frames(damaged), reconstruct_frames(clean)
    assert cube.provenance.details["outliers"] == len(rows)
    assert cube.missing[5, 60, 0] and control.missing is None
    scores = [psnr(result.values / COUNTS_PER_UNIT, SCENE) for result in (cube, control)]
    assert scores[0] > scores[1] - 0.5


@pytest.mark.parametrize("direction", list(Direction))
def test_an_outlier_is_found_in_every_orientation(direction):
    frames = expose_frames(SCENE)
    frames[0, 20, 70] = 9000
    stored_frames, stored_masks = (
        np.moveaxis(direction.to_source_orientation(np.moveaxis(images, 0, 2)), 2, 0)
        for images in (frames, MASKS)
    )
    rectified = faults.import_frames(stored_frames, stored_masks, WAVELENGTHS_NM, 2, direction)
    assert np.argwhere(np.isnan(rectified.frames)).tolist() == [[0, 20, 70]]


def test_glints_and_laser_spots_are_not_outliers():
    scene, (rows, columns) = SCENE.copy(), np.indices((SIDE, SIDE))
    scene[10:90:8, 20] += 12  # glints of one pixel
    for row in range(8, 90, 12):
        scene[..., 9] += 40 * np.exp(-((rows - row) ** 2 + (columns - 75) ** 2) / 3)
    assert not find_outliers(expose_frames(scene)[0], 2, is_blurred=False).any()


def test_hot_pixels_that_appear_after_calibration_are_removed():
    rig = DirectRig()
    scene = faults.create_textured_scene(1)
    measurement = faults.acquire_measurement(rig, scene, design="random")
    control = METHOD.cube(measurement, rig.calibration).values
    indices = np.random.default_rng(1).choice(measurement.shots[0].frame.size, 25)
    indices = np.concatenate([indices, indices[:2] + 1])  # two adjacent pairs
    shots = []
    for shot in measurement.shots:
        frame = shot.frame.copy()
        frame.flat[indices] = np.minimum(frame.flat[indices] + 1200, 4095)
        shots.append(replace(shot, frame=frame))
    cube = METHOD.cube(replace(measurement, shots=tuple(shots)), rig.calibration)
    assert np.linalg.norm(cube.values - control) < 0.04 * np.linalg.norm(control)
    assert cube.provenance.warnings == ()

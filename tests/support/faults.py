"""Accidents on a simulated bench, for the pipeline's tests and the fault-injection benchmark."""

from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.formats.external.frames import ExternalFrames
from instrument.formats.external.layout import ExternalLayout
from instrument.formats.external.mask_layout import Direction
from instrument.formats.external.options import ExternalFrameOptions
from instrument.pipeline.rectify import rectify_external_frames
from instrument.simulator import scenes
from tests.support.cubes import make_blob_cube, make_wavelengths


def acquire_measurement(rig, scene, white=None, **plan):
    """Acquire `scene` on `rig`, which has a `bench` and a `calibration`."""
    rig.bench.scene = scene
    acquirer = Acquirer(rig, rig.calibration, ShotPlan(**plan))
    acquirer.start()
    return replace(acquirer.measure(), white=white)


def render_again(bench, measurement, shot_scenes, exposure_ratio=1.0):
    """Return `measurement` with its patterns rendered again, each with its own scene.

    A scene of None keeps that shot.
    """
    shots = []
    for shot, scene in zip(measurement.shots, shot_scenes, strict=True):
        if scene is not None:
            bench.scene, exposure_us = scene, shot.exposure_us * exposure_ratio
            frame = bench.render(shot.pattern, exposure_us, shot.gain_db)
            shot = replace(shot, frame=frame, exposure_us=exposure_us, averaged=1)
        shots.append(shot)
    return replace(measurement, shots=tuple(shots))


@contextmanager
def restore_bench(bench):
    """Undo any change of the optics, the sensor, the lamp or the filter on exit."""
    state = bench.optics, bench.sensor, bench.lamp, bench.filter_fitted
    try:
        yield bench
    finally:
        bench.optics, bench.sensor, bench.lamp, bench.filter_fitted = state


def scale_scene(scene, gain):
    return replace(scene, spectra=gain * scene.spectra)


def shift_scene(scene, shift_px, box=np.s_[:, :]):
    """Return `scene` with the contents of `box` shifted by (rows, columns) of its images."""
    images = scene.images.copy()
    images[box] = np.roll(scene.images, shift_px, (0, 1))[box]
    return replace(scene, images=images)


def create_still_discs():
    return replace(scenes.create_moving_discs(), orbit_period_s=None)


def create_textured_scene(seed, side=192):
    """Create patches of smooth colours, with shading and fine texture."""
    rng = np.random.default_rng(seed)
    fields = [ndimage.gaussian_filter(rng.normal(size=(side, side)), sigma) for sigma in (2, 20)]
    shading = np.exp(0.12 * fields[0] / fields[0].std() + 0.3 * fields[1] / fields[1].std())
    cube = make_blob_cube(side, side, 21, seed) * shading[..., None]
    return scenes.create_cube_scene(
        f"textured-{seed}", 0.9 * cube / cube.max(), make_wavelengths(21)
    )


def import_frames(frames, masks, wavelengths_nm, step=2, direction=Direction.RIGHT, **fields):
    """Rectify arrays as if they were imported files. `fields` are those of `ExternalFrames`."""
    band_masks = fields.pop("band_masks", None)
    layout = ExternalLayout(masks, direction, step, wavelengths_nm, (), band_masks)
    options = ExternalFrameOptions((Path("mask.npy"),), saturation=fields.pop("saturation", None))
    return rectify_external_frames(ExternalFrames(frames, layout, options, **fields))

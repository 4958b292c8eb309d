from dataclasses import replace

import numpy as np
import pytest

from instrument.pipeline.errors import UnusableMeasurementError
from instrument.simulator import scenes
from instrument.workflows.cubes import Method
from tests.support import faults
from tests.support.rigs import DirectRig

METHOD = Method("ann", with_std=False)
SCENE = faults.create_still_discs()


@pytest.fixture(scope="module")
def rig():
    return DirectRig(side=96)


@pytest.fixture(scope="module")
def still(rig):
    """Acquire four shots of the still scene, with headroom for a brighter lamp."""
    measurement = faults.acquire_measurement(rig, SCENE, shots=4, design="random")
    return faults.render_again(rig.bench, measurement, [SCENE] * 4, exposure_ratio=0.8)


@pytest.fixture(scope="module")
def control(rig, still):
    return METHOD.cube(still, rig.calibration)


def compute_difference(cube, control, region=np.s_[:]):
    difference = (cube.values - control.values)[region]
    return np.linalg.norm(difference) / np.linalg.norm(control.values[region])


def render_with_gains(rig, measurement, scene, gains):
    shot_scenes = [None if gain == 1 else faults.scale_scene(scene, gain) for gain in gains]
    return faults.render_again(rig.bench, measurement, shot_scenes)


def test_a_still_scene_gets_no_correction(control):
    assert control.provenance.warnings == ()


@pytest.mark.parametrize("gains", [(0.87, 1.13, 1.13, 0.87), (1, 1, 0.6, 1), (1.04, 1, 1, 1)])
def test_gains_are_divided_out(rig, still, control, gains):
    cube = METHOD.cube(render_with_gains(rig, still, SCENE, gains), rig.calibration)
    assert cube.provenance.details["shot_gains"] == pytest.approx(gains, abs=0.008)
    assert "moved_fraction" not in cube.provenance.details
    assert compute_difference(cube, control) < 0.05


def test_an_ambiguous_level_widens_the_uncertainty(rig, still):
    pair = replace(still, shots=still.shots[:2])
    cube = Method("ann").cube(render_with_gains(rig, pair, SCENE, (1.15, 0.85)), rig.calibration)
    spectrum = cube.compute_spectrum(None)
    assert np.median(spectrum.std_error / spectrum.mean) == pytest.approx(0.15, abs=0.03)


def test_a_nearly_dark_shot_is_refused(rig, still):
    with pytest.raises(UnusableMeasurementError, match="times as bright as shot 2"):
        METHOD.cube(render_with_gains(rig, still, SCENE, (1, 0.12, 1, 1)), rig.calibration)


@pytest.mark.parametrize("velocity_px", [(0, 9), (7, 0)])
def test_a_moving_scene_is_as_good_as_its_newest_shot(rig, still, control, velocity_px):
    shot_scenes = [faults.shift_scene(SCENE, age * np.array(velocity_px)) for age in (3, 2, 1)]
    cube = METHOD.cube(faults.render_again(rig.bench, still, [*shot_scenes, None]), rig.calibration)
    single = METHOD.cube(replace(still, shots=still.shots[-1:]), rig.calibration)
    assert "scene changed between shots" in cube.provenance.warnings[-1]
    assert cube.missing is None
    assert compute_difference(cube, control) < 1.05 * compute_difference(single, control)


def test_a_sliding_window_keeps_all_shots_where_nothing_moved(rig, still, control):
    def render_window(velocity_px):
        ages = (3, 2, 1, 4)
        shot_scenes = [faults.shift_scene(SCENE, (0, age * velocity_px)) for age in ages]
        rendered = faults.render_again(rig.bench, still, shot_scenes).shots
        return replace(still, shots=(*rendered[:3], still.shots[3]), previous_shot=rendered[3])

    assert METHOD.cube(render_window(0), rig.calibration).provenance.warnings == ()
    cube = METHOD.cube(render_window(3), rig.calibration)
    single = METHOD.cube(replace(still, shots=still.shots[-1:]), rig.calibration)
    assert compute_difference(cube, control) < compute_difference(single, control)
    rows = np.r_[2:10, 86:94]
    assert compute_difference(cube, control, rows) < 0.7 * compute_difference(single, control, rows)


def test_a_step_of_the_lamp_during_a_scan_is_divided_out():
    rig, scene = DirectRig(side=184), scenes.create_grey_tile()
    scan = faults.acquire_measurement(rig, scene, design="scan")
    gains = np.where(np.arange(len(scan.shots)) < 9, 0.85, 1)
    cube = METHOD.cube(render_with_gains(rig, scan, scene, gains), rig.calibration)
    control = METHOD.cube(scan, rig.calibration)
    assert control.provenance.warnings == ()
    column_ratios = np.nanmean(cube.values, axis=(0, 2)) / np.nanmean(control.values, axis=(0, 2))
    np.testing.assert_allclose(column_ratios, 1, atol=0.025)

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from instrument.acquisition.plan import ShotPlan
from instrument.core.region import parse_region
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.white_patch import apply_white_patch
from instrument.simulator import light, scenes
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.cubes import Method
from instrument.workflows.white import acquire_white
from tests.support import faults
from tests.support.rigs import DirectRig

METHOD = Method("ann", with_std=False)
SCENE = faults.create_textured_scene(4)
PATCH = parse_region("patch=10:22,20:70")


@pytest.fixture(scope="module", params=light.LAMPS)
def station(request):
    """Acquire a white and the scene under one lamp."""
    rig = DirectRig(side=96)
    rig.bench.lamp = light.compute_lamp_spectrum(request.param)
    white = acquire_white(rig, rig.calibration, METHOD, ShotPlan(design="random")).white
    measurement = faults.acquire_measurement(rig, SCENE, white, design="random")
    other_lamp = next(name for name in light.LAMPS if name != request.param)
    return SimpleNamespace(
        bench=rig.bench,
        calibration=rig.calibration,
        measurement=measurement,
        other_lamp=light.compute_lamp_spectrum(other_lamp),
        control_rmse=compute_rmse(rig, METHOD.cube(measurement, rig.calibration)),
    )


@pytest.fixture
def bench(station):
    with faults.restore_bench(station.bench):
        yield station.bench


def compute_rmse(station, cube, scene=SCENE):
    truth = compute_true_reflectance(station.bench, station.calibration, scene)
    return np.sqrt(np.nanmean((cube.values - truth) ** 2))


def reconstruct_again(station, scene=SCENE, exposure_ratio=1.0, **options):
    rendered = faults.render_again(station.bench, station.measurement, [scene] * 2, exposure_ratio)
    return replace(METHOD, **options).cube(rendered, station.calibration)


@pytest.mark.parametrize("drift_px", [0.35, -1.4])
def test_drift_along_the_dispersion_is_corrected(station, bench, drift_px):
    bench.drift(0, drift_px)
    cube = reconstruct_again(station)
    assert cube.provenance.details["drift_along_px"] == pytest.approx(drift_px, abs=0.1)
    assert compute_rmse(station, cube) < 1.3 * station.control_rmse


def test_a_large_drift_along_the_dispersion_is_refused(station, bench):
    bench.drift(0, 3.3)
    with pytest.raises(UnusableMeasurementError, match=r"drifted more than 2\.5 px"):
        reconstruct_again(station)


def test_another_lamp_is_refused_although_no_reflectance_exceeds_one(station, bench):
    bench.lamp = station.other_lamp
    with pytest.raises(UnusableMeasurementError, match="another lamp"):
        reconstruct_again(station, faults.scale_scene(SCENE, 0.15), exposure_ratio=5)


def test_a_removed_filter_is_refused_even_for_a_fluorescent_sample(station, bench):
    bench.filter_fitted = False
    with pytest.raises(UnusableMeasurementError, match="band-pass filter"):
        reconstruct_again(station, exposure_ratio=0.4, fluorescent=True)


def test_a_removed_filter_is_refused_without_a_white():
    rig = DirectRig()
    rig.bench.filter_fitted = False
    measurement = faults.acquire_measurement(rig, SCENE, shots=1)
    with pytest.raises(UnusableMeasurementError, match="outside the band range"):
        METHOD.cube(measurement, rig.calibration)


def test_an_exposure_too_short_for_reflectance_is_refused(station):
    with pytest.raises(UnusableMeasurementError, match="noise would dominate"):
        reconstruct_again(station, exposure_ratio=0.03)


def test_reflectance_above_one_needs_the_fluorescent_option(station):
    bright_tile = scenes.create_tile(1.45)
    with pytest.raises(UnusableMeasurementError, match=r"reaches 1\.[45].*set `fluorescent`"):
        reconstruct_again(station, bright_tile, 0.15)
    cube = reconstruct_again(station, bright_tile, 0.15, fluorescent=True)
    assert np.nanmean(cube.values) == pytest.approx(1.45, rel=0.02)


def test_a_deep_absorption_band_is_not_taken_for_another_lamp(station):
    tile = scenes.create_tile(0.8 - 0.7 * light.compute_gaussian(540, 9))
    cube = reconstruct_again(station, tile, 0.3)
    assert cube.provenance.warnings == ()
    assert np.nanmean(cube.values, axis=(0, 1)).min() < 0.35


def create_scene_with_patch():
    """Create a tile of reflectance 0.3 whose upper third is a white patch of 0.95."""
    images = np.where(np.arange(96) < 34, 0.95, 0.3).astype("f4")[:, None, None].repeat(96, axis=1)
    return replace(scenes.create_white_tile(), images=images)


@pytest.mark.parametrize("has_white", [True, False])
def test_a_white_patch_follows_another_lamp(station, bench, has_white):
    bench.lamp = station.other_lamp
    rendered = faults.render_again(
        bench, station.measurement, [create_scene_with_patch()] * 2, 0.25
    )
    method = Method("ann", white_region=PATCH, white_region_reflectance=0.95)
    cube = method.cube(
        rendered if has_white else replace(rendered, white=None), station.calibration
    )
    spectrum = cube.compute_spectrum(np.s_[55:85, 20:70])
    assert cube.unit == "reflectance"
    np.testing.assert_allclose(spectrum.mean, 0.3, atol=0.03)
    assert np.all((spectrum.std_error > 0.0005) & (spectrum.std_error < 0.1))


@pytest.mark.parametrize(
    ("region", "message"),
    [
        (np.s_[50:70, 20:70], "too little for a reflectance of 1"),
        (np.s_[5:45, 20:70], "varies by"),
        (np.s_[10:12, 20:22], "4 pixels"),
    ],
)
def test_an_unsuitable_white_patch_is_refused(station, region, message):
    cube = reconstruct_again(station, create_scene_with_patch(), 0.25)
    with pytest.raises(UnusableMeasurementError, match=message):
        apply_white_patch(cube, region)

from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from instrument.acquisition.plan import ShotPlan
from instrument.errors import InstrumentError
from instrument.pipeline.rectified import RectifiedWhite
from instrument.pipeline.rectify import rectify_measurement
from instrument.pipeline.reflectance import select_white_shots
from instrument.simulator import light, scenes
from instrument.workflows.cubes import Method
from instrument.workflows.white import acquire_white, remove_tile_certificate, save_white
from tests.support import faults
from tests.support.faults import acquire_measurement
from tests.support.rigs import DirectRig

METHOD = Method("ann", with_std=False)
GREY = scenes.create_grey_tile()
SLOPE = np.interp(light.WAVELENGTHS_NM, (450, 650), (0.2, 0.8))
SCAN = ShotPlan(design="scan")


@pytest.fixture(scope="module")
def rig():
    rig = DirectRig()
    rig.bench.lamp = light.compute_lamp_spectrum("led")
    return rig


@pytest.fixture(scope="module")
def white(rig):
    return acquire_white(rig, rig.calibration, METHOD, ShotPlan(exposure_us=5000, average=16)).white


def acquire_reflectance(rig, scene, white, **plan):
    return METHOD.cube(acquire_measurement(rig, scene, white, **plan), rig.calibration)


def make_rig_without_bench(rig, scene, **attributes):
    """Return a copy of `rig` that shows `scene` and has no simulated operator."""
    rig.bench.scene = scene
    other = DirectRig.__new__(DirectRig)
    vars(other).update(vars(rig), bench=None, **attributes)
    return other


@pytest.mark.parametrize("plan", [{"exposure_us": 40_000}, {"exposure_us": 20_000, "gain_db": 6}])
def test_grey_tile_has_its_reflectance_at_other_settings_than_the_white(rig, white, plan):
    cube = acquire_reflectance(rig, GREY, white, average=16, **plan)
    assert cube.unit == "reflectance"
    assert np.nanmean(cube.values) == pytest.approx(0.12, rel=0.01)
    assert "white_utc" in cube.provenance.details


def test_neutral_patch_has_no_peak_in_the_dip_of_the_lamp(rig, white):
    images = np.full((96, 96, 1), 0.1, np.float32)
    images[28:68, 28:68] = 0.7
    cube = acquire_reflectance(
        rig, replace(scenes.create_white_tile(), images=images), white, shots=1
    )
    spectrum = cube.values[24:40, 24:40].mean(axis=(0, 1))
    dip = int(np.abs(cube.wavelengths_nm - 478).argmin())
    for band in range(dip - 2, dip + 3):
        assert spectrum[band] < spectrum[[band - 2, band + 2]].mean() + 0.05


def test_reflectance_has_the_uncertainty_of_scene_and_white(rig, white):
    measurement = acquire_measurement(rig, GREY, white)
    cube, counts = (
        Method("ann").cube(m, rig.calibration)
        for m in (measurement, replace(measurement, white=None))
    )
    relative_stds = [np.nanmedian(result.std / np.abs(result.values)) for result in (cube, counts)]
    assert 0.7 * relative_stds[1] < relative_stds[0] < 2 * relative_stds[1]
    assert min(cube.error_model["white_relative_std"]) > 0


def test_white_shots_have_the_same_masks_or_else_the_same_count(rig, white):
    def select_shots(**plan):
        return select_white_shots(white, acquire_measurement(rig, GREY, **plan))

    pair = acquire_measurement(rig, GREY, design="random")
    for index, shot in zip(select_shots(design="random"), pair.shots, strict=True):
        assert (white.measurement.shots[index].pattern == shot.pattern).all()
    assert select_shots(design="adaptive") == (8, 9)
    assert select_shots(shots=3, design="random", seed=5) == (0, 1, 2)
    assert len(select_shots(shots=12, design="random")) == len(white.measurement.shots)


def test_scan_gives_the_spectrum_and_undoes_the_certified_curve(rig, tmp_path):
    curve = tmp_path / "tile.csv"
    curve.write_text("nm;R (%)\n400;95,0\n700;65,0\n")
    tile = scenes.create_tile(np.interp(light.WAVELENGTHS_NM, (400, 700), (0.95, 0.65)))
    result = acquire_white(make_rig_without_bench(rig, tile), rig.calibration, METHOD, SCAN, curve)
    cube = acquire_reflectance(rig, scenes.create_tile(SLOPE), result.white, design="scan")
    expected = np.interp(cube.wavelengths_nm, light.WAVELENGTHS_NM, SLOPE)
    assert np.nanmean(cube.values, axis=(0, 1)) == pytest.approx(expected, abs=0.015)
    assert (cube.provenance.backend, cube.provenance.warnings) == ("scan", ())
    with (
        faults.restore_bench(rig.bench),
        pytest.raises(InstrumentError, match=r"drifted \+0\.[5-7]"),
    ):
        rig.bench.drift(0, 0.6)
        acquire_reflectance(rig, GREY, result.white, design="scan")


def test_certificate_applies_to_later_whites_until_it_is_removed(rig, tmp_path):
    config = SimpleNamespace(name="direct", calibration_directory=tmp_path)
    other = make_rig_without_bench(rig, scenes.create_tile(0.77), config=config)
    (curve := tmp_path / "tile.csv").write_text("nm,dark,R\n400,1,0.77\n700,1,0.77\n")

    def acquire_tile(tile_path=None, **keywords):
        plan = ShotPlan(shots=1)
        return acquire_white(other, rig.calibration, METHOD, plan, tile_path, **keywords)

    first = acquire_tile(curve, tile_column="R")
    save_white(config, first.white)  # A white without a certificate file passes on its curve.
    assert acquire_tile().white.tile == first.white.tile == pytest.approx([0.77] * 28)
    with pytest.raises(InstrumentError, match="earlier calibration"):
        acquire_white(other, DirectRig(72).calibration, METHOD)
    second = acquire_tile()
    save_white(config, replace(second.white, tile=None), first.certificate)
    assert acquire_tile().white.tile == first.white.tile
    remove_tile_certificate(config)
    assert acquire_tile().white.tile is None


def test_reflectance_is_nan_where_the_white_is_dim(rig, monkeypatch):
    monkeypatch.setattr(rig.bench, "lamp", rig.bench.lamp * light.compute_sigmoid(600, -4))
    upper_half = np.repeat(np.float32([1, 0.01]), 40)[:, None, None].repeat(160, axis=1)
    tile = replace(scenes.create_white_tile(), images=upper_half)
    white = acquire_white(make_rig_without_bench(rig, tile), rig.calibration, METHOD, SCAN).white
    cube = acquire_reflectance(rig, GREY, white, design="scan")
    wavelengths_nm = cube.wavelengths_nm
    assert np.isnan(cube.values[32:]).all()
    assert np.isnan(cube.values[..., wavelengths_nm > 630]).all()
    assert cube.values[:20, :, wavelengths_nm < 580].mean() == pytest.approx(0.12, rel=0.02)


@pytest.mark.parametrize(
    ("scene", "plan", "message"),
    [
        (scenes.create_chart(), ShotPlan(), "non-uniformity"),
        (scenes.cap(), ShotPlan(), "lens cap"),
        (scenes.create_white_tile(), ShotPlan(exposure_us=12_000), "saturated"),
        (scenes.create_white_tile(), ShotPlan(exposure_us=200), "noise would dominate"),
    ],
    ids=["chart", "cap", "saturated", "underexposed"],
)
def test_unusable_white_is_refused(rig, scene, plan, message):
    with pytest.raises(InstrumentError, match=message):
        acquire_white(make_rig_without_bench(rig, scene), rig.calibration, METHOD, plan)


SHADOW = np.where(np.arange(64) < 20, 0.75, 1.08).astype("f4")[:, None, None].repeat(64, axis=1)


@pytest.mark.parametrize(
    ("scene", "shot_indices", "message"),
    [
        (scenes.create_tile(0.55), range(4, 8), r"Shot [5-8] is 0\.5[456] times as bright"),
        (scenes.create_tile(0.9), [6], r"Shot 7 is 0\.(89|9[01]) times as bright"),
        (replace(scenes.create_white_tile(), images=SHADOW), [2], "Shot 3 differs"),
    ],
    ids=["swapped", "flicker", "shadow"],
)
def test_every_shot_of_a_white_is_validated(rig, white, scene, shot_indices, message):
    shot_scenes = [scene if index in shot_indices else None for index in range(10)]
    spoiled = replace(
        white, measurement=faults.render_again(rig.bench, white.measurement, shot_scenes)
    )
    with pytest.raises(InstrumentError, match=message):
        acquire_reflectance(rig, GREY, spoiled, design="adaptive")


def test_imported_white_must_be_a_uniform_tile(rig):
    scene = rectify_measurement(
        acquire_measurement(rig, faults.create_textured_scene(2), shots=1), rig.calibration
    )
    imported = faults.import_frames(scene.frames, scene.masks, scene.wavelengths_nm)
    with pytest.raises(InstrumentError, match=r"The white leaf\.tif is rejected.*Fill the field"):
        METHOD.reconstruct_cube(imported, RectifiedWhite(imported, "leaf.tif"))


@pytest.mark.parametrize(
    ("changes", "plan", "reason"),
    [({"calibration": "other"}, {}, "another calibration"), ({}, {"design": "scan"}, "not a scan")],
)
def test_mismatched_white_leaves_the_cube_in_counts(rig, white, changes, plan, reason):
    cube = acquire_reflectance(rig, GREY, replace(white, **changes), **plan)
    assert cube.unit == "counts/ms"
    assert reason in cube.provenance.warnings[-1]


def test_age_of_an_old_white_is_stated(rig, white):
    measurement = acquire_measurement(rig, GREY, white)
    later = [replace(s, time_utc=s.time_utc + timedelta(hours=30)) for s in measurement.shots]
    cube = METHOD.cube(replace(measurement, shots=tuple(later)), rig.calibration)
    assert "30 hours old" in cube.provenance.assumptions[-1]

from dataclasses import replace

import numpy as np
import pytest

from calibration import CalibrationError
from instrument.formats.external.mask_layout import Direction
from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.reconstruct import reconstruct_measurement
from instrument.simulator import scenes
from instrument.workflows.cubes import Method
from recon.model_registry import get_shipped_weights_path
from recon.physics.forward import measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths
from tests.support.faults import acquire_measurement, import_frames, render_again
from tests.support.rigs import DirectRig

METHOD = Method("ann", with_std=False)
CHART = scenes.create_chart()


@pytest.fixture
def rig():
    return DirectRig(side=96)


def acquire_random_shots(rig, scene=CHART, **plan):
    return acquire_measurement(rig, scene, design="random", **plan)


def test_cube_fits_its_frames_and_states_its_provenance(rig):
    calibration, metadata = rig.calibration, {"temperature_c": 21.5}
    measurement = acquire_random_shots(rig, sample="chart", metadata=metadata)
    cube, shot = Method("ann").cube(measurement, calibration), measurement.shots[0]
    frame = calibration.rectify(shot.frame, shot.exposure_us, shot.gain_db)
    [predicted] = measure(cube.values, calibration.predict_mask(shot.pattern)[None], 2)
    assert np.linalg.norm(predicted - frame) < 0.15 * np.linalg.norm(frame)
    assert (cube.values.shape, cube.unit, cube.missing) == ((96, 96, 28), "counts/ms", None)
    assert np.all(cube.std > 0) and cube.error_model
    assert cube.metadata == metadata
    np.testing.assert_array_equal(cube.fwhm_nm, calibration.fwhm_nm)
    provenance = cube.provenance
    assert (provenance.calibration, provenance.backend) == (calibration.id, "ann")
    assert (provenance.sample, provenance.simulated, provenance.warnings) == ("chart", True, ())
    assert (provenance.camera_serial, provenance.aperture_model) == (
        rig.camera.info.serial,
        rig.aperture.info.model,
    )


def test_cubes_are_independent_and_exposure_gain_and_averaging_cancel(rig):
    first = acquire_random_shots(rig, exposure_us=8000)
    second = acquire_random_shots(rig, exposure_us=1000, gain_db=6, average=3)
    before, other, after = (METHOD.cube(m, rig.calibration).values for m in (first, second, first))
    assert other.mean() == pytest.approx(before.mean(), rel=0.02)
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize(
    ("scene", "plan", "message"),
    [
        (scenes.cap(), {"exposure_us": 5000}, "dark at 5 ms.*lens cap"),
        (scenes.cap(), {"exposure_us": 1e6}, "dark at 1000 ms"),
        (scenes.cap(), {"exposure_us": 5000, "gain_db": 24}, "dark at 5 ms"),
        (scenes.create_white_tile(), {"exposure_us": 1e6}, "saturated at 1000 ms.*shorter"),
    ],
)
def test_dark_and_saturated_frames_are_acquired_but_refused(rig, scene, plan, message):
    measurement = acquire_random_shots(rig, scene, **plan)
    assert measurement.is_confirmed
    with pytest.raises(UnusableMeasurementError, match=message):
        METHOD.cube(measurement, rig.calibration)


def test_saturated_spots_are_marked_and_reported(rig):
    cube = METHOD.cube(acquire_random_shots(rig, exposure_us=20_000), rig.calibration)
    assert 0 < cube.invalid_fraction < 0.5
    assert np.isfinite(cube.values).all()
    assert ["saturated" in warning for warning in cube.provenance.warnings] == [True]


def test_frames_with_swapped_masks_are_refused(rig):
    measurement = acquire_random_shots(rig)
    first, second = measurement.shots
    swapped = (replace(first, pattern=second.pattern), replace(second, pattern=first.pattern))
    with pytest.raises(UnusableMeasurementError, match="shot 1 does not show its mask"):
        METHOD.cube(replace(measurement, shots=swapped), rig.calibration)


def test_calibration_of_another_bench_is_refused(rig):
    with pytest.raises(CalibrationError, match="other devices"):
        METHOD.cube(acquire_random_shots(rig), DirectRig().calibration)


def test_small_drift_is_corrected_for_each_shot_and_large_drift_refused(rig):
    tile, inner = scenes.create_white_tile(), np.s_[8:-8, 30:-30]
    measurement = acquire_random_shots(rig, tile)
    expected = METHOD.cube(measurement, rig.calibration).values[inner]
    rig.bench.drift(0.8)
    measurement = render_again(rig.bench, measurement, [tile, None])
    rig.bench.drift(0.7)
    cube = METHOD.cube(render_again(rig.bench, measurement, [None, tile]), rig.calibration)
    assert "drifted 1.5 px" in cube.provenance.warnings[0]
    assert np.linalg.norm(cube.values[inner] - expected) < 0.07 * np.linalg.norm(expected)
    rig.bench.drift(3)
    with pytest.raises(UnusableMeasurementError, match=r"drifted 4\.[456] px.*calibrate"):
        METHOD.cube(render_again(rig.bench, measurement, [tile, tile]), rig.calibration)


def test_scan_needs_no_reconstructor_but_an_aperture_that_switches():
    rig, laser = DirectRig(), scenes.laser(532)
    scan = acquire_measurement(rig, laser, design="scan")
    cube = reconstruct_measurement(scan, rig.calibration, None)
    peak_nm = cube.wavelengths_nm[np.nanmean(cube.values, axis=(0, 1)).argmax()]
    assert (cube.provenance.backend, peak_nm) == ("scan", pytest.approx(532, abs=4))
    assert np.nanmin(cube.std) > 0
    first, second, *others = scan.shots
    with pytest.raises(UnusableMeasurementError, match="all-off frame"):
        reconstruct_measurement(replace(scan, shots=(first,) * 31), rig.calibration, None)
    stale = replace(second, frame=rig.bench.render(first.pattern, first.exposure_us))
    with pytest.raises(UnusableMeasurementError, match="Shot 2 of the scan repeats"):
        reconstruct_measurement(replace(scan, shots=(first, stale, *others)), rig.calibration, None)


def test_band_masks_and_side_image_follow_the_direction_of_the_dispersion():
    scene, wavelengths_nm = make_blob_cube(64, 72, 8), make_wavelengths(8)
    band_masks = make_half_open_masks(1, 64, 72)[..., None] * np.linspace(0.5, 1, 8, dtype="f4")
    frames, layers = measure(scene, band_masks, 2), np.moveaxis(band_masks, 3, 1)
    side_image = scene.mean(axis=2)

    def reconstruct_oriented(direction, orient):
        arrays = {"band_masks": orient(layers), "side_image": orient(side_image)}
        masks = orient(layers.mean(axis=1))
        rectified = import_frames(orient(frames), masks, wavelengths_nm, 2, direction, **arrays)
        return METHOD.reconstruct_cube(rectified).values

    cube = reconstruct_oriented(Direction.RIGHT, np.asarray)
    assert cube.mean(axis=(0, 1)) == pytest.approx(scene.mean(axis=(0, 1)), rel=0.1)
    turned = reconstruct_oriented(Direction.UP, lambda x: x[..., ::-1].swapaxes(-1, -2))
    np.testing.assert_allclose(turned, cube[:, ::-1].swapaxes(0, 1), atol=1e-4)


def test_weights_select_their_backend():
    assert Method(weights=get_shipped_weights_path("snn")).backend_name == "snn"

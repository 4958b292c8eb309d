"""Whole calibrations, from frames alone, against the truth of the simulated bench."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from calibration import Calibration
from calibration.fits.line import match_line
from calibration.options import CalibrationOptions
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.workflows.operators import SIMULATED_OPTIONS
from tests.support.calibrating import create_run, run_pending_steps


def calibrate_bench(bench, directory, options=SIMULATED_OPTIONS):
    run = create_run(bench, directory, options)
    assert [
        report.message for report in run_pending_steps(run, bench) if report.verdict != "pass"
    ] == []
    return Calibration.load(run.save_calibration())


def assert_true_geometry(calibration, bench):
    mirrors = np.moveaxis(
        calibration.geometry.compute_cube_mirrors(calibration.grid)[:, ::7, ::7], 0, -1
    )
    true_mirrors = (
        mirrors if calibration.aperture.programmable else bench.optics.to_mirrors(mirrors, 532)
    )
    for nm in (450, 480, 532, 590, 635, 650):
        predicted = calibration.geometry.to_sensor(mirrors, nm)
        assert np.abs(predicted - bench.optics.to_sensor(true_mirrors, nm)).max() < 0.1
        assert np.all((predicted >= 0) & (predicted <= np.subtract(bench.sensor.shape, 1)))


@pytest.mark.parametrize(
    ("sensor_shape", "optics"),
    [
        ((136, 200), {"axis_deg": 1, "rotation_deg": 45.5, "flipped": False, "inverted": True}),
        ((200, 136), {"axis_deg": 89, "rotation_deg": 180.7, "flipped": True, "leakage": 0.05}),
        ((136, 200), {"axis_deg": 181, "smile_px": 2, "keystone": 0.01j, "blur_px": 1.4}),
        ((200, 136), {"axis_deg": 270.5, "dispersion_px": 30, "magnification": 2.3}),
        ((272, 328), {"axis_deg": 0.3, "rotation_deg": 45, "magnification": 0.8}),
    ],
    ids=["right-inverted", "down-flipped", "left-blurred", "up-large-mirrors", "underfilled"],
)
def test_misaligned_bench_geometry_is_recovered(sensor_shape, optics, tmp_path):
    bench = Bench.from_preset("crooked", 101, sensor_shape=sensor_shape, mirror_shape=(256, 240))
    bench.optics = replace(bench.optics, **optics)
    calibration = calibrate_bench(bench, tmp_path)
    assert_true_geometry(calibration, bench)
    assert calibration.mask.inverted == bench.optics.inverted
    assert calibration.mask.leakage == pytest.approx(bench.optics.leakage, abs=0.002)
    assert bench.settle_s < calibration.settle_s < 2 * bench.settle_s + 0.004
    assert set(np.flatnonzero(bench.sensor.hot_pixels)) <= set(calibration.dark.defects)
    assert calibration.grid.pixel_px * calibration.grid.cell >= max(2, 2 * bench.optics.blur_px)

    pattern = calibration.pattern_for(np.random.default_rng(3).random(calibration.cell_shape) < 0.5)
    bench.scene = scenes.laser(488)
    count_rate = calibration.dark.compute_count_rate(bench.render(pattern, 5000), 5000, 0)
    assert match_line(calibration, count_rate, pattern, 488).mask_rms < 0.03


def test_fixed_mask_geometry_is_recovered(tmp_path):
    bench = Bench.from_preset("fixed", 102)
    calibration = calibrate_bench(bench, tmp_path)
    assert_true_geometry(calibration, bench)
    assert min(calibration.grid.shape) * calibration.grid.pixel_px > 220


def test_dead_pixels_are_found_and_no_others(tmp_path):
    bench = Bench.from_preset(sensor_shape=(136, 200))
    bench.sensor = replace(bench.sensor, dead_fraction=1e-3)
    expected = np.flatnonzero(bench.sensor.hot_pixels | bench.sensor.dead_pixels)
    assert calibrate_bench(bench, tmp_path).dark.defects.tolist() == expected.tolist()


def test_sweep_calibrates_large_dispersion(tmp_path):
    bench = Bench.from_preset(sensor_shape=(136, 328))
    bench.optics = replace(bench.optics, dispersion_px=130)
    options = CalibrationOptions(tuple(range(450, 651, 25)), field=(96, 128))
    calibration = calibrate_bench(bench, tmp_path, options)
    assert_true_geometry(calibration, bench)
    assert (calibration.cube_shape, calibration.step) == ((96, 128, 28), 4)
    assert len(calibration.geometry.curve.lines_nm) == 8
    assert calibration.caveats == ()


def test_geometry_is_robust_to_speckle_flicker_and_uneven_lasers(tmp_path):
    bench, rng = Bench.from_preset(), np.random.default_rng(0)
    compute_uniform_irradiance = bench.compute_irradiance
    y, x = np.indices(bench.sensor.shape)
    beam = np.exp(-((y - 120) ** 2 + (x - 150) ** 2) / 80_000)

    def compute_speckled_irradiance(pattern):
        if not bench.scene.luminous:
            return compute_uniform_irradiance(pattern)
        noise = np.random.default_rng(bench.scene.spectra.argmax()).standard_normal(y.shape)
        speckle = 1 + 0.2 * ndimage.gaussian_filter(noise, 1)
        return np.float32(
            compute_uniform_irradiance(pattern) * beam * speckle * rng.normal(1, 0.02)
        )

    bench.compute_irradiance = compute_speckled_irradiance
    run = create_run(bench, tmp_path)
    run_pending_steps(run, bench)
    assert not run.pending_steps
    assert_true_geometry(run.state.to_calibration(""), bench)

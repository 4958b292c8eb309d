"""Rendered frames agree with the bench's true parameters."""

from dataclasses import replace

import numpy as np
import pytest

from instrument.simulator import scenes
from instrument.simulator.bench import Bench

SMALL = {"sensor_shape": (120, 136), "mirror_shape": (254, 282)}


def render_dot(bench, mirror):
    """Return the irradiance that one 3 x 3 group of mirrors adds to the leakage."""
    off = np.full(bench.optics.mirror_shape, bench.optics.inverted)
    dot = off.copy()
    dot[mirror[0] - 1 : mirror[0] + 2, mirror[1] - 1 : mirror[1] + 2] ^= True
    return bench.compute_irradiance(dot).astype(float) - bench.compute_irradiance(off)


def compute_centroid(image):
    weights = np.where(image > 1e-3 * image.max(), image, 0)
    return (np.indices(image.shape) * weights).sum(axis=(1, 2)) / weights.sum()


@pytest.mark.parametrize("seed", range(6))
def test_dot_position_matches_optical_model(seed):
    bench = Bench.from_preset("crooked", seed, **SMALL)
    for wavelength_nm, mirror in [(455, (127, 120)), (532.4, (160, 170)), (640, (95, 141))]:
        bench.scene = scenes.laser(wavelength_nm)
        expected = bench.optics.to_sensor(mirror, wavelength_nm)
        assert compute_centroid(render_dot(bench, mirror)) == pytest.approx(expected, abs=0.03)
        assert bench.optics.to_mirrors(expected, wavelength_nm) == pytest.approx(mirror)


def test_aligned_bench_maps_mirrors_to_pixels():
    optics = Bench.from_preset("aligned").optics
    assert optics.to_sensor((10, 200)) == pytest.approx((10, 200))
    assert np.diff(optics.compute_shift_px([450, 650])) == pytest.approx(54.6)


def test_dispersion_departs_from_cauchys_curve():
    optics = Bench.from_preset().optics
    nm = np.linspace(450, 650, 41)
    shifts = optics.compute_shift_px(nm)
    residual = shifts - np.polyval(np.polyfit(nm**-2, shifts, 1), nm**-2)
    assert 0.05 < np.abs(residual).max() < 0.25


def test_blur_is_wider_at_the_ends_of_the_band_range():
    bench = Bench.from_preset("aligned", sensor_shape=(40, 120))
    bench.optics = replace(bench.optics, blur_px=1.0, blur_growth=0.25)
    variances = []
    for wavelength_nm in (550, 650):
        bench.scene = scenes.laser(wavelength_nm)
        profile = render_dot(bench, (20, 60)).sum(axis=1)
        variances.append(np.average((np.arange(40) - 20) ** 2, weights=profile))
    assert variances[1] - variances[0] == pytest.approx(1.25**2 - 1, abs=0.02)


def test_drift_moves_the_aperture():
    bench = Bench.from_preset("aligned", sensor_shape=(40, 120))
    bench.scene = scenes.laser(550)
    bench.drift(across_px=1.25, along_px=-0.5)
    assert compute_centroid(render_dot(bench, (20, 60))) == pytest.approx((21.25, 59.5), abs=0.02)


def test_missing_filter_passes_light_beyond_band_range():
    bench = Bench.from_preset("aligned", sensor_shape=(20, 160))
    bench.scene = scenes.create_white_tile()
    first_column = 80 + round(float(bench.optics.compute_shift_px(650))) + 5

    def compute_out_of_band_fraction():
        image = render_dot(bench, (10, 80))
        return image[:, first_column:].sum() / image.sum()

    assert abs(compute_out_of_band_fraction()) < 1e-3
    bench.filter_fitted = False
    assert compute_out_of_band_fraction() > 0.2


def test_seeds_cover_all_orientations_within_realistic_ranges():
    models = [Bench.from_preset("crooked", seed).optics for seed in range(60)]
    assert {round(optics.axis_deg / 90) for optics in models} == {0, 1, 2, 3}
    assert {round(optics.rotation_deg / 45) for optics in models} == set(range(8))
    assert len({(optics.flipped, optics.inverted) for optics in models}) == 4
    assert all(
        0.5 <= optics.compute_sigma_px(550) < optics.compute_sigma_px(450) <= 1.5
        for optics in models
    )
    assert 0.04 < max(optics.leakage for optics in models) <= 0.05


def test_default_bench_matches_shipped_calibration():
    optics = Bench.from_preset().optics
    assert optics.to_sensor((200, 400), 480) == pytest.approx((225.6303, 135.7543), abs=1e-3)

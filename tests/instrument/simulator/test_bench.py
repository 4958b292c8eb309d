import numpy as np
import pytest

from instrument.core.cube import Cube
from instrument.errors import InstrumentError
from instrument.formats.cubes.writers import write_cube
from instrument.simulator import render_cache, scenes
from instrument.simulator.bench import Bench
from instrument.simulator.light import WAVELENGTHS_NM

SHAPE = (48, 160)
ALL_ON, ALL_OFF = np.ones(SHAPE, bool), np.zeros(SHAPE, bool)
CENTRE = np.s_[8:40, 50:110]


@pytest.fixture
def bench():
    bench = Bench.from_preset("aligned", sensor_shape=SHAPE)
    bench.scene = scenes.create_white_tile()
    return bench


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    return now


def compute_level(bench, frame):
    return frame[CENTRE].mean() - bench.sensor.black_counts


def test_counts_follow_exposure_gain_and_leakage_until_they_saturate(bench):
    assert compute_level(bench, bench.render(ALL_ON, 5000)) == pytest.approx(3000, rel=2e-3)
    assert compute_level(bench, bench.render(ALL_ON, 250, gain_db=20)) == pytest.approx(
        1500, rel=5e-3
    )
    assert compute_level(bench, bench.render(ALL_OFF, 5000)) == pytest.approx(30, rel=0.03)
    assert (bench.render(ALL_ON, 10000)[CENTRE] == 4095).all()


def test_noise_is_shot_noise_and_read_noise(bench):
    difference = bench.render(ALL_ON, 5000).astype(float) - bench.render(ALL_ON, 5000)
    assert difference[CENTRE].var() / 2 == pytest.approx((9000 + 14**2) / 9, rel=0.1)
    bench.scene = scenes.cap()
    assert bench.render(ALL_ON, 5000).std() == pytest.approx(14 / 3, rel=0.05)


def test_hot_pixels_exceed_dark_level():
    bench = Bench.from_preset()
    bench.scene = scenes.cap()
    assert bench.sensor.hot_pixels.any()
    assert ((bench.expose_frame(100_000) > 300) == bench.sensor.hot_pixels).all()


def test_unsettled_frame_mixes_previous_pattern(bench, clock):
    bench.settle_s = 0.02
    bench.show(ALL_ON)
    clock[0] = 0.0075
    assert compute_level(bench, bench.expose_frame(5000)) == pytest.approx(1515, rel=0.01)
    clock[0] = 0.02
    assert compute_level(bench, bench.expose_frame(5000)) == pytest.approx(3000, rel=0.01)


def test_stuck_aperture_keeps_last_pattern(bench):
    bench.show(ALL_ON)
    bench.stuck = True
    assert compute_level(bench, bench.render(ALL_OFF, 5000)) > 2900


def test_fixed_mask_ignores_patterns_and_fits_sensor():
    bench = Bench.from_preset("fixed")
    assert (
        bench.compute_irradiance(bench.pattern) == bench.compute_irradiance(~bench.pattern)
    ).all()
    corners = [(0, 0), (0, 127), (127, 0), (127, 127)]
    pixels = bench.optics.to_sensor(corners, np.array([[450], [650]]))
    assert ((pixels > 0) & (pixels < np.array(bench.sensor.shape) - 1)).all()


def test_moving_scene_changes_with_time(bench, clock):
    bench.scene = scenes.create_moving_discs()
    first = bench.compute_irradiance(ALL_ON)
    clock[0] = 3.0
    assert np.abs(bench.compute_irradiance(ALL_ON) - first).max() > 0.05 * first.max()


def test_cube_file_loads_as_scene(tmp_path):
    values = np.random.default_rng(0).random((8, 8, 5), np.float32)
    wavelengths_nm = np.array([450.0, 500, 550, 600, 650])
    write_cube(Cube(values, wavelengths_nm, "reflectance"), tmp_path / "scene.npz")
    scene = scenes.load_scene(str(tmp_path / "scene.npz"))
    reflectance = scene.images @ scene.spectra[:, np.isin(WAVELENGTHS_NM, wavelengths_nm)]
    assert reflectance == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: scenes.load_scene("chrat"), "neither a cube file nor one of chart"),
        (lambda: scenes.load_scene("laser:green"), "laser:532"),
        (lambda: scenes.load_scene("laser:1064"), "400 to 900 nm"),
        (lambda: Bench.from_preset("bent"), "crooked, aligned, fixed"),
        (lambda: Bench.from_preset(lamp="sodium"), "halogen or led"),
    ],
)
def test_unknown_name_is_rejected_with_choices(create, message):
    with pytest.raises(InstrumentError, match=message):
        create()


def test_frozen_scene_equals_moving_scene_at_that_time(bench):
    bench.scene, bench.scene_time_s = scenes.create_moving_discs(), 2.2
    moving = bench.compute_irradiance(ALL_ON)
    bench.scene = scenes.freeze_scene(bench.scene, 2.2)
    assert np.abs(bench.compute_irradiance(ALL_ON) - moving)[CENTRE].mean() < 0.01 * moving.max()


def test_long_exposure_averages_motion(bench):
    bench.scene, bench.lamp_power = scenes.create_moving_discs(), 0.01
    instants = []
    for bench.scene_time_s in np.linspace(0.05, 1.95, 20):
        instants.append(bench.compute_irradiance(ALL_ON)[CENTRE] * 2 / 3)
    bench.scene_time_s = 0.0
    counts = bench.render(ALL_ON, 2e6)[CENTRE] - bench.sensor.black_counts - 125 * 2 / 3
    blurred_error = np.std(counts - np.mean(instants, axis=0))  # shot noise alone is 20 counts
    assert blurred_error < 0.4 * np.std(counts - instants[10])


def test_prerendered_frames_are_cycled_until_scene_changes(bench):
    bench.prerendered = True
    frames = [bench.render(ALL_ON, 5000) for _ in range(4)]
    assert np.array_equal(frames[0], frames[3]) and not np.array_equal(frames[0], frames[1])
    bench.scene = scenes.create_grey_tile()
    assert compute_level(bench, bench.render(ALL_ON, 5000)) == pytest.approx(360, rel=0.01)


def test_large_bench_frees_its_idle_renderer_and_rebuilds_it(monkeypatch):
    monkeypatch.setattr(render_cache, "_MAX_SMALL_SENSOR_PIXELS", 0)
    monkeypatch.setattr(render_cache, "_MIN_LARGE_SENSOR_PIXELS", 0)
    monkeypatch.setattr(render_cache, "_MAX_IDLE_S", -1)
    bench = Bench.from_preset("aligned", sensor_shape=SHAPE)
    bright = bench.render(ALL_ON, 5000)
    assert not bench._render_cache._renderers._values
    assert bench.render(ALL_OFF, 5000).mean() < bright.mean() / 2

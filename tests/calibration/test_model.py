from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import nnls

from calibration import Calibration, CalibrationError, store
from instrument.simulator import scenes
from instrument.simulator.bench import Bench


@pytest.fixture(scope="module")
def calibration():
    return Calibration.load(store.get_shipped_path("crooked"))


@pytest.mark.parametrize("preset", ["aligned", "crooked"])
def test_shipped_calibration_predicts_simulated_frames(preset):
    calibration, bench = Calibration.load(store.get_shipped_path(preset)), Bench.from_preset(preset)
    assert (calibration.cube_shape, calibration.step) == ((256, 256, 28), 2)
    assert calibration.aperture.serial == bench.name
    pattern = calibration.pattern_for(np.random.default_rng(5).random((128, 128)) < 0.5)
    for band in (0, 9, 27):
        nm = calibration.wavelengths_nm[band]
        bench.scene = scenes.laser(nm)
        frame = calibration.rectify(bench.render(pattern, 5000), 5000, 0)
        observed, mask = frame[:, 2 * band :][:, :256], calibration.predict_mask(pattern, nm)
        assert (
            np.sqrt(np.nanmean((observed * mask.mean() / np.nanmean(observed) - mask) ** 2)) < 0.03
        )


def test_frames_do_not_depend_on_exposure_or_gain(calibration):
    bench = Bench.from_preset()
    bench.scene, pattern = scenes.create_grey_tile(), calibration.pattern_for(np.ones((128, 128)))
    means = [
        np.nanmean(calibration.rectify(bench.render(pattern, *settings), *settings))
        for settings in ((40_000, 0), (1000, 0), (1000, 18), (10_000, 9))
    ]
    assert means == pytest.approx([means[0]] * 4, rel=0.005)


def test_invalid_pixel_does_not_affect_neighbours(calibration):
    raw = np.full(calibration.camera.shape, 2000, np.uint16)
    raw[100, 100] = calibration.camera.saturation
    raw.flat[calibration.dark.defects] = 4000
    frame = calibration.rectify(raw, 1000, 0)
    assert 0 < np.isnan(frame).sum() <= len(calibration.dark.defects) + 1
    assert np.nanmax(np.abs(frame - np.nanmedian(frame))) < 10


def test_saturated_pixels_become_nan(calibration):
    raw = np.full(calibration.camera.shape, 2000.0)
    baseline_count = np.isnan(calibration.rectify(raw, 1000, 0)).sum()
    raw[120:140, 150:170] = calibration.camera.saturation
    nan_count = np.isnan(calibration.rectify(raw, 1000, 0)).sum()
    assert nan_count - baseline_count == pytest.approx(400, rel=0.1)


def test_fwhm_matches_response_to_swept_line(calibration):
    """The response of band 13 is the weight of its shifted mask in the frame of a line."""
    bench, band = Bench.from_preset(), 13
    pattern = calibration.pattern_for(np.random.default_rng(5).random((128, 128)) < 0.5)
    mask = calibration.predict_mask(pattern)
    centre_nm, fwhm_nm = calibration.wavelengths_nm[band], calibration.fwhm_nm[band]
    shifted_masks = [np.pad(mask, ((0, 0), (2 * b, 54 - 2 * b))) for b in range(10, 17)]
    fractions = []
    for nm in (centre_nm - fwhm_nm / 2, centre_nm, centre_nm + fwhm_nm / 2):
        bench.scene = scenes.laser(nm)
        frame = calibration.rectify(bench.render(pattern, 5000), 5000, 0)
        valid = np.isfinite(frame)
        weights = nnls(np.stack([m[valid] for m in shifted_masks], axis=1), frame[valid])[0]
        fractions.append(weights[3] / weights.sum())
    assert fractions == pytest.approx([0.5, 1, 0.5], abs=0.06)


@pytest.mark.parametrize("inverted", [False, True])
def test_mirrors_outside_the_field_stay_closed(calibration, inverted):
    calibration = replace(calibration, mask=replace(calibration.mask, inverted=inverted))
    opened = calibration.pattern_for(np.ones((256, 256))) != inverted
    corners = calibration.geometry.compute_cube_mirrors(calibration.grid)[
        :, [0, 0, -1], [0, -1, -1]
    ]
    area = np.prod(np.hypot(*np.diff(corners))) * (256 / 255) ** 2
    assert opened.sum() == pytest.approx(area, rel=0.01)
    closed = calibration.predict_mask(calibration.pattern_for(np.zeros((128, 128))))
    assert closed.max() == pytest.approx(calibration.mask.leakage, rel=0.01)


def test_predicted_mask_matches_designed_cells(calibration):
    cells = np.zeros(calibration.cell_shape)
    cells[10:14, 100:106] = 1
    observed = calibration.to_cells(calibration.predict_mask(calibration.pattern_for(cells)))
    assert np.array_equal(observed > observed.max() / 2, cells > 0)


def test_bands_outside_line_range_are_extrapolated(calibration):
    assert np.flatnonzero(calibration.extrapolated).tolist() == [27]
    assert calibration.caveats == ("Wavelengths outside 450-635 nm are extrapolated.",)


@pytest.mark.parametrize(
    ("device", "change", "expected_message"),
    [
        ("camera", {"serial": "2"}, "camera's serial number is '2'"),
        ("camera", {"shape": (272, 320)}, "camera's size"),
        ("camera", {"offset": (0, 8)}, "camera's region offset"),
        ("camera", {"binning": 2}, "camera's binning is 2, not 1"),
        ("camera", {"bit_depth": 8}, "camera's bit depth"),
        ("aperture", {"serial": "2"}, "aperture's serial number"),
        ("aperture", {"shape": (1080, 1920)}, "aperture's size"),
    ],
)
def test_other_devices_are_refused(calibration, device, change, expected_message):
    devices = {"camera": calibration.camera, "aperture": calibration.aperture}
    calibration.require_devices(**devices)
    devices[device] = replace(devices[device], **change)
    with pytest.raises(CalibrationError, match=expected_message):
        calibration.require_devices(**devices)


def test_another_black_level_is_refused(calibration):
    calibrated = replace(calibration, camera=replace(calibration.camera, black_level=4.0))
    calibrated.require_devices(calibrated.camera, calibrated.aperture)
    with pytest.raises(CalibrationError, match=r"black level is 20\.0, not 4\.0"):
        calibrated.require_devices(
            replace(calibrated.camera, black_level=20.0), calibrated.aperture
        )


def test_arrays_of_another_shape_are_refused(calibration):
    wrong_shape = np.zeros((100, 100))
    methods = (
        calibration.pattern_for,
        calibration.predict_mask,
        lambda x: calibration.rectify(x, 1, 0),
    )
    for method in methods:
        with pytest.raises(CalibrationError, match=r"\(100, 100\) does not fit"):
            method(wrong_shape)

import numpy as np
import pytest
from scipy import ndimage

from instrument.pipeline.errors import UnusableMeasurementError
from instrument.pipeline.validation import validate_exposure
from recon.physics.forward import measure
from tests.support import faults
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

SIDE, BAND_COUNT = 160, 20
MASKS = make_half_open_masks(1, SIDE, SIDE)
WAVELENGTHS_NM = make_wavelengths(BAND_COUNT)
SHADING = np.linspace(0.5, 1, SIDE, dtype=np.float32)[:, None, None]
FRAMES = measure(SHADING * make_blob_cube(SIDE, SIDE, BAND_COUNT, seed=5), MASKS, 2)
ROWS, COLUMNS = np.meshgrid(*(np.linspace(-1, 1, n) for n in FRAMES.shape[1:]), indexing="ij")


def clip_frames(fraction, correction):
    """Return 10-bit frames that clipped before `correction`, and the excess light lost there."""
    rng = np.random.default_rng(2)
    flat = rng.normal(1, 0.01, FRAMES.shape) * (1 - 0.12 * (ROWS**2 + COLUMNS**2))
    flat = flat if correction == "flat" else 1
    dark = rng.normal(40, 2.5, FRAMES.shape) if correction != "none" else 0
    signal = rng.poisson(10_000 * FRAMES * flat / np.quantile(FRAMES * flat, 1 - fraction)) / 10
    frames = (np.minimum(signal + dark, 1023) - dark) / flat
    return frames, np.maximum(signal + dark - 1023, 0)


@pytest.mark.parametrize("correction", ["none", "dark", "flat"])
@pytest.mark.parametrize("fraction", [0.06, 0.12])
def test_clipped_readings_are_found_after_a_correction(correction, fraction):
    frames, excess = clip_frames(fraction, correction)
    rectified = validate_exposure(faults.import_frames(frames, MASKS, WAVELENGTHS_NM))
    is_missing = np.isnan(rectified.frames)
    assert excess[~is_missing].sum() < 0.03 * excess.sum()
    assert is_missing.mean() < 1.5 * np.mean(excess > 0)
    assert "saturated" in rectified.provenance.warnings[0]


@pytest.mark.parametrize("correction", ["none", "dark", "flat"])
def test_an_imported_frame_has_the_limit_of_a_recording(correction):
    frames = clip_frames(0.33, correction)[0]
    with pytest.raises(UnusableMeasurementError, match=r"saturated.*above the limit of 25%"):
        validate_exposure(faults.import_frames(frames, MASKS, WAVELENGTHS_NM))


def test_a_solid_saturated_area_is_refused_below_that_limit():
    frames = np.random.default_rng(0).poisson(50 * FRAMES)
    frames[:, 40:75, 30:120] = 4095
    with pytest.raises(
        UnusableMeasurementError, match=r"10% of the frame.*no valid reading nearby"
    ):
        validate_exposure(faults.import_frames(frames, MASKS, WAVELENGTHS_NM))


@pytest.mark.parametrize("spectrum", [np.ones(BAND_COUNT), np.eye(BAND_COUNT)[7]])
@pytest.mark.parametrize(("blur_px", "pedestal"), [(0, 0), (1, 0), (0, 5000)])
def test_a_uniform_tile_or_a_laser_is_not_saturated(spectrum, blur_px, pedestal):
    frames = measure(np.ones((SIDE, SIDE, 1)) * spectrum, MASKS, 2)
    frames = ndimage.gaussian_filter(3000 * frames / frames.max(), (0, blur_px, blur_px))
    frames = np.random.default_rng(0).poisson(frames + pedestal)
    assert not np.isnan(faults.import_frames(frames, MASKS, WAVELENGTHS_NM).frames).any()

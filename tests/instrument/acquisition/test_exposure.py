from dataclasses import replace

import numpy as np
import pytest

from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.exposure import ExposureError, compute_peak_level
from instrument.acquisition.plan import ShotPlan
from instrument.simulator import scenes
from tests.support.rigs import DirectRig

SPOT = (np.hypot(*np.mgrid[-40:40, -40:40]) < 4).astype(np.float32)[..., None]


def start_acquirer(scene, **plan):
    rig = DirectRig()
    rig.bench.scene = scene
    acquirer = Acquirer(rig, rig.calibration, ShotPlan(design="random", **plan))
    acquirer.start()
    return acquirer


@pytest.mark.parametrize(
    "scene",
    [
        scenes.create_chart(),
        scenes.create_tile(0.02),
        scenes.laser(532, power=40),
        replace(scenes.laser(532, power=5), images=SPOT),
    ],
)
def test_fills_the_range_without_saturating(scene):
    shots = start_acquirer(scene, shots=3).measure().shots
    assert all(1800 < shot.frame.max() < 4095 for shot in shots)
    assert len({shot.exposure_us for shot in shots}) == 1


def test_sparse_masks_use_lower_target_level():
    rig = DirectRig()
    acquirer = Acquirer(rig, rig.calibration, ShotPlan(shots=24, design="complementary"))
    acquirer.start()
    assert compute_peak_level(next(acquirer.acquire_shots()).frame, 12) == pytest.approx(
        0.5, abs=0.08
    )


def test_peak_level_ignores_hot_pixels():
    frame = np.full((20, 20), 819, np.uint16)
    frame[3, 3] = frame[9, 9:11] = 4095
    assert compute_peak_level(frame, 12) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("scene", "message"),
    [
        (scenes.cap(), "dark even at 1000 ms.*lens cap"),
        (scenes.create_tile(1e5), "saturated even.*Dim"),
    ],
)
def test_unusable_light_raises_exposure_error(scene, message):
    with pytest.raises(ExposureError, match=message):
        start_acquirer(scene)


def test_only_automatic_exposure_tracks_the_light():
    automatic, manual = (
        start_acquirer(scenes.create_tile(0.1)),
        start_acquirer(scenes.create_tile(0.1), exposure_us=20_000),
    )
    before = automatic.measure().shots[0].exposure_us
    assert automatic.measure().shots[0].exposure_us == before
    for acquirer in (automatic, manual):
        acquirer.rig.bench.scene = scenes.create_tile(1.0)
    assert [s.exposure_us for s in automatic.measure().shots] == pytest.approx(
        [before / 10] * 2, rel=0.2
    )
    assert manual.measure().shots[0].exposure_us == 20_000


@pytest.mark.parametrize("exposure_us", [None, 40_000])
def test_video_aperture_gets_whole_frames(exposure_us):
    rig = DirectRig()
    rig.bench.scene, rig.aperture.frame_period_us = scenes.create_tile(0.1), 16_667
    acquirer = Acquirer(rig, rig.calibration, ShotPlan(shots=1, exposure_us=exposure_us))
    acquirer.start()
    [shot] = acquirer.measure().shots
    assert shot.exposure_us % 16_667 == 0 and shot.frame.max() < 4095

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from calibration import CalibrationError
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.mask_check import StalePatternError
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.shots import acquire_shot
from instrument.devices.interfaces import CameraSettings
from instrument.errors import InstrumentError
from instrument.simulator import scenes
from tests.support.rigs import DirectRig


def start_acquirer(rig, **plan):
    acquirer = Acquirer(rig, rig.calibration, ShotPlan(**plan))
    acquirer.start()
    return acquirer


def test_mean_is_saturated_where_any_frame_is():
    frames = iter(np.array([[[10, 4095]], [[11, 4000]], [[15, 4000]]], np.uint16))
    camera = SimpleNamespace(grab=lambda: next(frames), info=SimpleNamespace(bit_depth=12))
    shot = acquire_shot(camera, None, CameraSettings(100.0, 0.0), average_count=3)
    assert (shot.frame.tolist(), shot.averaged) == ([[12.0, 4095.0]], 3)


@pytest.mark.parametrize(
    ("plan", "design"),
    [
        ({}, "adaptive"),
        ({"shots": 4}, "adaptive"),
        ({"shots": 1}, "random"),
        ({"shots": 8}, "random"),
        ({"allow_adaptive": False}, "random"),
        ({"allow_adaptive": False, "design": "adaptive"}, "adaptive"),
    ],
)
def test_default_design_depends_on_shot_count(plan, design):
    assert start_acquirer(DirectRig(), **plan).measure().setup.design == design


def test_uncalibrated_rig_gets_random_masks():
    assert Acquirer(DirectRig(), None, ShotPlan()).setup.design == "random"


class ThresholdDesigner:
    """Opens the cells where the last frame was brightest, mixed with a fixed random choice."""

    shots = 3

    def __init__(self, design, shape, **_):
        self.noise, self.observed = np.random.default_rng(0).random((3, *shape)), []

    def masks(self):
        return [self.next_mask([], [])]

    def next_mask(self, frames, masks):
        self.observed.append((frames, masks))
        lead = frames[-1][:, : self.noise.shape[2]] / frames[-1].max() if frames else 0.5
        return (self.noise[len(masks)] < 0.3 + 0.4 * lead).astype(np.float32)


def test_adaptive_designer_receives_previous_frames():
    designers = []

    def create_designer(*arguments, **options):
        designers.append(ThresholdDesigner(*arguments, **options))
        return designers[-1]

    rig = DirectRig()
    calibration, acquirer = (
        rig.calibration,
        start_acquirer(rig, shots=3, design="adaptive", designer_factory=create_designer),
    )
    acquirer.measure()
    shots = acquirer.measure().shots
    [designer] = designers
    assert [len(frames) for frames, _ in designer.observed] == [0, 1, 2, 1, 2]
    frames, masks = designer.observed[-1]
    for shot, frame, mask in zip(shots, frames, masks, strict=False):
        rectified = calibration.rectify(shot.frame, shot.exposure_us, shot.gain_db)
        np.testing.assert_array_equal(frame, calibration.to_cells(rectified))
        np.testing.assert_array_equal(shot.pattern, calibration.pattern_for(mask))
    last = calibration.pattern_for(designer.next_mask(frames, masks))
    np.testing.assert_array_equal(shots[2].pattern, last)
    assert [shot.mask_check for shot in shots] == ["agrees"] * 3


@pytest.mark.parametrize(
    ("design", "side"), [("adaptive", 64), ("complementary", 64), ("random", 272)]
)
def test_stuck_aperture_raises_stale_pattern_error(design, side):
    rig = DirectRig(side)
    shots = start_acquirer(rig, design=design).acquire_shots()
    next(shots)
    rig.bench.stuck = True
    with pytest.raises(StalePatternError):
        next(shots)


def test_stale_frame_is_detected_with_similar_masks():
    first = np.random.default_rng(0).random((32, 32)) < 0.5
    second = first ^ (np.random.default_rng(1).random((32, 32)) < 0.1)
    designer = SimpleNamespace(shots=2, masks=lambda: [first, second])
    rig = DirectRig()
    acquirer = start_acquirer(rig, designer_factory=lambda *_, **__: designer)
    assert acquirer.measure().is_confirmed
    rig.bench.stuck = True
    with pytest.raises(StalePatternError):
        acquirer.measure()


@pytest.mark.parametrize("mirrors_on", [False, True])
def test_uniform_stuck_pattern_disagrees(mirrors_on):
    rig = DirectRig()
    rig.bench.scene = scenes.create_white_tile()
    rig.bench.show(np.full(rig.aperture.info.shape, mirrors_on))
    rig.bench.stuck = True
    assert start_acquirer(rig, shots=1).measure().shots[0].mask_check == "disagrees"


def test_roi_check_runs_on_every_shot():
    rig = DirectRig(272)
    acquirer = start_acquirer(rig, shots=1)
    assert [acquirer.measure().shots[0].mask_check for _ in range(4)] == ["agrees"] * 4
    rig.bench.show(~rig.bench.pattern)
    rig.bench.stuck = True
    assert not acquirer.measure().is_confirmed


def test_uncalibrated_patterns_cover_the_aperture():
    rig = DirectRig()
    rig.calibration = None
    first, second = start_acquirer(rig, design="complementary").measure().shots
    assert (first.pattern ^ second.pattern).all()
    assert first.mask_check == "unchecked"
    with pytest.raises(InstrumentError, match="scan masks need a calibration"):
        start_acquirer(rig, design="scan")


def test_another_cameras_calibration_is_refused():
    rig = DirectRig()
    rig.camera.info = replace(rig.camera.info, serial="other")
    with pytest.raises(CalibrationError, match="serial number"):
        start_acquirer(rig)


@pytest.mark.parametrize(
    ("create_plan", "message"),
    [
        (lambda: ShotPlan(shots=25), "`shots` must be from 1 to 24"),
        (lambda: ShotPlan(exposure_us=float("nan")), "exposure"),
        (lambda: ShotPlan(average=0), "average"),
        (lambda: ShotPlan(notes="x" * 20_001), "`notes` has 20,001 characters"),
        (lambda: ShotPlan(sample="caf\udce9"), "UTF-8"),
        (lambda: SeriesPlan(count=0), "count"),
        (lambda: SeriesPlan(interval_s=-1), "interval"),
        (lambda: start_acquirer(DirectRig(), exposure_us=1), "`exposure_ms`.*0.042 to 10000"),
        (lambda: start_acquirer(DirectRig(), gain_db=30), "`gain_db` must be from 0 to 24"),
    ],
)
def test_invalid_plan_is_rejected(create_plan, message):
    with pytest.raises(InstrumentError, match=message):
        create_plan()

from dataclasses import replace

import pytest

from instrument.errors import InstrumentError
from instrument.simulator import scenes
from instrument.workflows.check import check_line, check_scene
from instrument.workflows.cubes import Method
from tests.support.rigs import DirectRig


@pytest.fixture
def rig():
    rig = DirectRig(side=128)
    rig.bench.scene = scenes.create_grey_tile()
    return rig


def run_check(rig):
    return check_scene(rig, rig.calibration, Method("ann"))


def test_unchanged_bench_passes_and_reports_unmeasured_drift(rig):
    result = run_check(rig)
    assert result.holds
    assert abs(result.across.mean_px) < 0.03
    assert result.held_out_error < 0.06
    assert result.along is None
    assert "cannot be told from a change of colour" in result.diagnostics[1].detail


@pytest.mark.parametrize("drift_px", [1.0, -0.5, 4.3])
def test_drift_across_the_dispersion_is_measured(rig, drift_px):
    rig.bench.drift(across_px=drift_px)
    result = run_check(rig)
    assert not result.holds
    assert result.across.mean_px == pytest.approx(drift_px, abs=0.05)
    assert result.across.margin_px < 0.05
    assert result.held_out_error > 0.06


def test_rotated_aperture_is_detected_despite_zero_mean_drift(rig):
    rig.bench.optics = replace(rig.bench.optics, rotation_deg=0.6)
    result = run_check(rig)
    assert not result.holds
    assert abs(result.across.mean_px) < 0.2 < result.across.worst_px


def test_only_a_known_line_shows_drift_along_the_dispersion(rig):
    assert check_line(rig, rig.calibration, 594).holds
    rig.bench.drift(across_px=0, along_px=0.8)
    result = check_line(rig, rig.calibration, 594)
    assert not result.holds
    assert (result.across.mean_px, result.along.mean_px) == pytest.approx((0, 0.8), abs=0.05)


def test_broadband_light_is_rejected_as_a_line(rig):
    rig.bench = None
    with pytest.raises(InstrumentError, match="that line alone"):
        check_line(rig, rig.calibration, 594)


def test_a_line_beyond_the_bands_is_refused(rig):
    with pytest.raises(InstrumentError, match="outside the bands"):
        check_line(rig, rig.calibration, 785)


def test_stuck_aperture_is_reported(rig):
    check_line(rig, rig.calibration, 594)
    rig.bench.stuck = True
    with pytest.raises(InstrumentError, match="still sees the old one"):
        run_check(rig)

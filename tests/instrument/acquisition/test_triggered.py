"""Captures, series and live view on a bench whose aperture triggers the camera."""

from contextlib import closing
from itertools import islice

import numpy as np
import pytest

from benchmarks.triggered import check_pairing
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.acquisition.series import Observer
from instrument.devices.triggering import NoTriggerError
from instrument.recording import Recording
from instrument.simulator import scenes
from instrument.simulator.direct import DirectCamera
from instrument.workflows.capture import record
from instrument.workflows.info import summarize_recording
from instrument.workflows.live import stream_measurements
from tests.support.rigs import DirectRig

PLAN = ShotPlan(shots=3, exposure_us=5000)


@pytest.fixture
def rig():
    rig = DirectRig()
    rig.camera = DirectCamera(rig.bench, "Line3")
    return rig


def forbid_software_triggers(rig):
    rig.camera.grab = lambda: pytest.fail("the camera was triggered by software")


def record_with_fault(rig, directory, series, inject_fault, plan=PLAN):
    observer = Observer(on_shot=lambda index, shot: index[:2] == (4, 1) and inject_fault())
    return record(rig, rig.calibration, directory, plan, series, observer)


@pytest.mark.parametrize(
    ("plan", "design"),
    [(PLAN, "random"), (ShotPlan(design="scan", exposure_us=5000, average=2), "scan")],
)
def test_single_capture_is_a_triggered_burst(rig, tmp_path, plan, design):
    forbid_software_triggers(rig)
    rig.bench.wire.ignored_triggers = 1
    result = record(rig, rig.calibration, tmp_path, plan)
    summary = summarize_recording(tmp_path)
    assert (result.error, summary["measurements"], summary["retries"]) == (None, 1, 1)
    measurement = Recording(tmp_path).read_measurement(1)
    assert (measurement.setup.design, measurement.shots[0].averaged) == (design, plan.average)
    assert design == "scan" or {shot.mask_check for shot in measurement.shots} == {"agrees"}


def test_adaptive_masks_use_software_triggers(rig):
    assert not Acquirer(rig, rig.calibration, ShotPlan(design="adaptive")).uses_trigger


@pytest.mark.parametrize(
    ("fault", "cause"), [("ignored_triggers", "trigger ignored"), ("lost_frames", "on the link")]
)
def test_missing_frame_is_a_gap_and_an_incomplete_measurement(rig, tmp_path, fault, cause):
    forbid_software_triggers(rig)
    result = record_with_fault(
        rig, tmp_path, SeriesPlan(6), lambda: setattr(rig.bench.wire, fault, 1)
    )
    summary = summarize_recording(tmp_path)
    assert (result.saved_count, result.lost_frame_count, summary["lost_frames"]) == (6, 1, 1)
    assert (summary["measurements"], summary["incomplete"], summary["damaged"]) == (6, [4], [])
    assert cause in summary["gaps"][0]["cause"]
    assert len(Recording(tmp_path).shot_indices[4]) == 2


def test_mean_that_lost_a_frame_is_not_saved(rig, tmp_path):
    plan = ShotPlan(shots=2, exposure_us=5000, average=3)
    record_with_fault(
        rig, tmp_path, SeriesPlan(5), lambda: setattr(rig.bench.wire, "lost_frames", 1), plan
    )
    recording = Recording(tmp_path)
    shots = [
        recording.read_shot(index)
        for indices in recording.shot_indices.values()
        for index in indices
    ]
    assert (len(shots), {shot.averaged for shot in shots}) == (11, {3})


@pytest.mark.parametrize(("timeout_s", "saved_count"), [(600, 6), (0, 3)])
def test_series_waits_for_a_pulled_cable_until_timeout(rig, tmp_path, timeout_s, saved_count):
    reconnections = iter([False] * 4 + [True])
    rig.reconnect = lambda: setattr(rig.bench.wire, "connected", next(reconnections))
    series = SeriesPlan(6, reconnect_timeout_s=timeout_s)
    result = record_with_fault(
        rig, tmp_path, series, lambda: setattr(rig.bench.wire, "connected", False)
    )
    assert result.saved_count == saved_count
    assert isinstance(result.error, NoTriggerError) == (timeout_s == 0)
    assert "no triggers" in summarize_recording(tmp_path)["gaps"][-1]["cause"]


def test_stream_restarts_with_a_new_exposure_when_the_light_changes(rig, tmp_path):
    rig.bench.scene = scenes.create_tile(0.8)

    def dim_scene():
        rig.bench.scene = scenes.create_tile(0.2)

    result = record_with_fault(rig, tmp_path, SeriesPlan(8), dim_scene, ShotPlan(shots=2))
    summary = summarize_recording(tmp_path)
    shortest_us, longest_us = summary["exposure_us"]
    assert (result.error, longest_us / shortest_us) == (None, pytest.approx(4, rel=0.3))
    assert ["exposure" in gap["cause"] for gap in summary["gaps"]] == [True]


def test_random_faults_never_mispair_a_frame_or_hide_a_gap(tmp_path):
    report = check_pairing(tmp_path, frame_count=240, fault_probability=0.04)
    assert report.frame_count > 240 and report.gap_count > 10
    assert (report.wrong_mask_count, report.unrecorded_gap_count, report.damaged_file_count) == (
        0,
        0,
        0,
    )


@pytest.mark.parametrize("is_wired", [False, True])
def test_live_window_slides_by_one_frame(rig, is_wired):
    rig = rig if is_wired else DirectRig()
    with closing(stream_measurements(rig, rig.calibration, PLAN)) as measurements:
        first, second, third = islice(measurements, 3)
    assert first.previous_shot is None and second.previous_shot is first.shots[0]
    assert third.shots[0] is first.shots[2] and third.shots[1] is second.shots[2]
    np.testing.assert_array_equal(second.shots[-1].pattern, first.shots[0].pattern)
    assert len({shot.pattern.tobytes() for shot in third.shots}) == 3
    assert rig.bench.wire.playback is None


def test_live_scan_yields_only_whole_rounds():
    rig = DirectRig()
    plan = ShotPlan(design="scan", exposure_us=5000)
    first, second = islice(stream_measurements(rig, rig.calibration, plan), 2)
    assert second.shots[0].time_utc > first.shots[-1].time_utc
    assert second.shots[0].pattern is first.shots[0].pattern

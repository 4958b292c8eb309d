import re
from dataclasses import replace
from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest

from calibration import Calibration, CalibrationError, store
from instrument.errors import CancelledError
from instrument.simulator.bench import Bench
from instrument.workflows.calibrate import PROGRESS_FILE_NAME, load_progress, plan_run
from instrument.workflows.operators import (
    SIMULATED_OPTIONS,
    SimulatedOperator,
    use_simulated_operator,
)
from tests.support.calibrating import create_run, run_pending_steps, use_virtual_time


def create_small_bench(seed=None):
    return Bench.from_preset("crooked", seed, sensor_shape=(104, 168), mirror_shape=(200, 224))


def join_names(steps):
    return " ".join(step.name for step in steps)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    bench, illuminations = create_small_bench(), []
    operator = SimulatedOperator(bench)
    recording_operator = SimpleNamespace(
        set_illumination=lambda illumination: (
            illuminations.append(illumination),
            operator.set_illumination(illumination),
        )
    )
    run = create_run(bench, tmp_path_factory.mktemp("finished"))
    run_pending_steps(run, bench, recording_operator)
    run.save_calibration()
    return SimpleNamespace(state=run.state, directory=run.directory, illuminations=illuminations)


def test_operator_is_prompted_only_when_illumination_changes(finished):
    requested = [
        illumination.name.removesuffix(" nm line") for illumination in finished.illuminations
    ]
    assert requested == ["cap", "532", "450", "635", "lamp", "590"]


def test_each_step_reports_thumbnail_value_and_verdict(finished):
    steps = Calibration.load(store.find_latest_path(finished.directory)).steps
    assert join_names(steps) == "dark settle map mask dispersion stray field check"
    for step in steps:
        assert step.verdict == "pass"
        assert np.isfinite(step.number)
        assert np.ptp(step.picture) > 0
        assert step.plot.series


def test_cancelled_run_resumes_from_progress_file(tmp_path):
    bench, cancel = create_small_bench(), Event()
    with use_virtual_time(), pytest.raises(CancelledError):
        for report in create_run(bench, tmp_path).run_pending(SimulatedOperator(bench), cancel):
            if report.name == "mask":
                cancel.set()
    assert store.find_latest_path(tmp_path) is None
    bench = create_small_bench()
    resumed = create_run(bench, tmp_path, previous_state=load_progress(tmp_path))
    assert join_names(run_pending_steps(resumed, bench)) == "dispersion stray field check"
    assert Calibration.load(resumed.save_calibration()).cube_shape == (96, 96, 28)


def test_redoing_a_step_adds_a_calibration_and_replaces_none(finished, tmp_path):
    bench = create_small_bench()
    run = create_run(bench, tmp_path, previous_state=finished.state)
    first = run.save_calibration()
    original_bytes = first.read_bytes()
    bench.sensor = replace(bench.sensor, black_counts=100)
    run.run_step("dark", SimulatedOperator(bench))
    assert join_names(run_pending_steps(run, bench)) == "check"
    assert run.save_calibration() == store.find_latest_path(tmp_path) != first
    assert first.read_bytes() == original_bytes
    redone = Calibration.load(store.find_latest_path(tmp_path))
    assert redone.dark.offset.mean() == pytest.approx(100, abs=0.2)
    assert join_names(redone.steps).startswith("dark settle")


@pytest.mark.parametrize(
    ("change", "pending"),
    [
        ({"bands": 10}, "field check"),
        ({"check_line_nm": 600}, "check"),
        ({"lines_nm": (450, 532, 650)}, "dispersion stray field check"),
        ({"lines_nm": (450, 520, 635)}, "map mask dispersion stray field check"),
    ],
)
def test_changed_option_invalidates_dependent_steps(finished, tmp_path, change, pending):
    run = create_run(
        create_small_bench(), tmp_path, replace(SIMULATED_OPTIONS, **change), finished.state
    )
    assert join_names(run.pending_steps) == pending


def test_changed_devices_invalidate_all_steps(finished, tmp_path):
    bench = create_small_bench(seed=1)
    run = create_run(bench, tmp_path, previous_state=finished.state)
    assert run.reports == {}
    with pytest.raises(CalibrationError, match="Run 'dark' first"):
        run.run_step("map", SimulatedOperator(bench))


def test_results_state_quantity_value_unit_and_limits(finished):
    reports = {report.name: report for report in finished.state.reports}
    assert re.fullmatch(
        r"Dark model residual [\d.]+ counts \(limit 2.05, fails above 20.5\)",
        reports["dark"].format_result(),
    )
    for name in ("dark", "map", "mask", "dispersion", "stray", "check"):
        assert reports[name].number <= reports[name].warn_limit < reports[name].fail_limit


@pytest.mark.parametrize("has_step_times", [True, False], ids=["current", "first-release"])
def test_redoing_dark_step_keeps_calibration_age(finished, tmp_path, has_step_times):
    old_utc = "2020-02-03T04:05:06Z"
    step_utc = old_utc if has_step_times else None
    reports = tuple(replace(report, measured_utc=step_utc) for report in finished.state.reports)
    old_state = replace(finished.state, reports=reports)
    (tmp_path / PROGRESS_FILE_NAME).write_bytes(old_state.to_bytes())
    store.get_next_path(tmp_path).write_bytes(old_state.to_calibration(old_utc).to_bytes())
    bench = create_small_bench()
    run = create_run(bench, tmp_path, previous_state=load_progress(tmp_path))
    run.invalidate_steps(["dark"])
    assert join_names(run_pending_steps(run, bench)) == "dark check"
    calibration = Calibration.load(run.save_calibration())
    assert calibration.measured_utc == old_utc < calibration.created_utc


def test_finished_run_is_resumed_only_with_redo(finished):
    config = SimpleNamespace(
        calibration_directory=finished.directory, simulated=False, light_source=None
    )
    options, previous_state = plan_run(config, {"lines_nm": None, "bands": 9}, redo=["field"])
    assert options == replace(SIMULATED_OPTIONS, bands=9)
    assert len(previous_state.reports) == 8
    assert plan_run(config, {"lines_nm": (450, 635)})[1] is None
    with pytest.raises(CalibrationError, match="`lines_nm`"):
        plan_run(config, {"lines_nm": None})


def test_restart_ignores_damaged_progress_file(tmp_path):
    (tmp_path / PROGRESS_FILE_NAME).write_text("{")
    config = SimpleNamespace(calibration_directory=tmp_path, simulated=True)
    with pytest.raises(CalibrationError, match="`restart=True`"):
        plan_run(config, {})
    assert plan_run(config, {}, restart=True) == (SIMULATED_OPTIONS, None)


def test_simulated_operator_restores_scene():
    bench = create_small_bench()
    scene = bench.scene
    with use_simulated_operator(bench) as operator:
        operator.set_illumination(SIMULATED_OPTIONS.reference_illumination)
        assert bench.scene is not scene
    assert bench.scene is scene

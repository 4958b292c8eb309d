"""Each operator error fails its step, names its cause, and leaves the active calibration."""

from dataclasses import replace

import numpy as np
import pytest

from calibration import CalibrationError, store
from calibration.options import CalibrationOptions
from calibration.steps import STEPS
from calibration.steps.base import CapturedFrame
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.simulator.light import compute_lamp_spectrum
from instrument.simulator.scenes import laser
from instrument.workflows.operators import SIMULATED_OPTIONS, SimulatedOperator
from tests.support.calibrating import create_run, run_pending_steps

CAP = LAMP = 0
MIRRORS = {"crooked": (200, 224), "fixed": (44, 44)}


def create_small_bench(preset="crooked"):
    return Bench.from_preset(preset, sensor_shape=(104, 168), mirror_shape=MIRRORS[preset])


class FaultInjectingOperator(SimulatedOperator):
    """Shows the scene in `scene_overrides` when its wavelength is requested."""

    def __init__(self, bench, scene_overrides=None, answer=True):
        super().__init__(bench)
        self.bench, self.scene_overrides, self.answer, self.questions = (
            bench,
            scene_overrides or {},
            answer,
            [],
        )

    def set_illumination(self, illumination):
        super().set_illumination(illumination)
        self.bench.scene = self.scene_overrides.get(illumination.wavelength_nm, self.bench.scene)

    def confirm_question(self, question):
        self.questions.append(question)
        return self.answer


@pytest.fixture(scope="module")
def finished_runs(tmp_path_factory):
    runs = {}
    for preset in MIRRORS:
        bench = create_small_bench(preset)
        runs[preset] = create_run(bench, tmp_path_factory.mktemp(preset))
        run_pending_steps(runs[preset], bench)
        runs[preset].save_calibration()
    return runs


def assert_fails(
    finished_runs, bench, step, expected_message, scene_overrides=None, options=SIMULATED_OPTIONS
):
    previous_run = finished_runs[bench.name.split("-")[0]]
    active_path = store.find_latest_path(previous_run.directory)
    original_bytes = active_path.read_bytes()
    run = create_run(bench, previous_run.directory, options, previous_run.state)
    run.invalidate_steps([step])
    report = run_pending_steps(run, bench, FaultInjectingOperator(bench, scene_overrides))[-1]
    assert (report.name, report.verdict) == (step, "fail")
    assert expected_message in report.message
    with pytest.raises(CalibrationError, match="not finished"):
        run.save_calibration()
    assert (store.find_latest_path(previous_run.directory), active_path.read_bytes()) == (
        active_path,
        original_bytes,
    )


@pytest.mark.parametrize("preset", MIRRORS)
@pytest.mark.parametrize(
    ("step", "expected_message", "scene_overrides"),
    [
        ("dark", "lens cap is off", {CAP: scenes.create_chart()}),
        ("settle", "lens cap is on", {532: scenes.cap()}),
        ("stray", "lens cap is on", {LAMP: scenes.cap()}),
        ("dispersion", "450 nm line saturates", {450: laser(450, 500)}),
        ("dispersion", "635 nm line is too dim", {635: laser(635, 3e-4)}),
        ("dispersion", "532 and 635 nm lines have the same shift", {635: laser(532)}),
        (
            "dispersion",
            "450 and 635 nm lines seem to be swapped",
            {450: laser(635), 635: laser(450)},
        ),
        ("dispersion", "from its mapped position", {532: laser(528)}),
        ("check", "The 590 nm line reads 60", {590: laser(605)}),
    ],
)
def test_wrong_illumination_fails_step(
    finished_runs, preset, step, expected_message, scene_overrides
):
    assert_fails(finished_runs, create_small_bench(preset), step, expected_message, scene_overrides)


def test_dark_step_fails_without_cap_in_dim_light(finished_runs):
    assert_fails(
        finished_runs,
        create_small_bench(),
        "dark",
        "lens cap is off",
        {CAP: scenes.create_tile(1e-4)},
    )


def test_mistyped_wavelength_is_diagnosed(finished_runs):
    expected_message, stated_options = (
        "the line given as 532 nm were 63",
        CalibrationOptions((450, 520, 532)),
    )
    assert_fails(
        finished_runs,
        create_small_bench(),
        "dispersion",
        expected_message,
        {532: laser(635)},
        stated_options,
    )


@pytest.mark.parametrize("other_nm", [450, 635])
def test_swapped_reference_line_is_diagnosed(tmp_path, other_nm):
    bench = Bench.from_preset()
    operator = FaultInjectingOperator(bench, {532: laser(other_nm), other_nm: laser(532)})
    report = run_pending_steps(create_run(bench, tmp_path), bench, operator)[-1]
    assert (report.name, report.verdict) == ("dispersion", "fail")
    assert (
        "{} and {} nm lines seem to be swapped".format(*sorted((532, other_nm))) in report.message
    )


@pytest.mark.parametrize("step", ["settle", "map", "mask", "dispersion", "stray", "check"])
def test_stuck_aperture_fails_step(finished_runs, step):
    bench = create_small_bench()
    bench.stuck = True
    assert_fails(finished_runs, bench, step, "does not switch")


@pytest.mark.parametrize(("preset", "drift_px"), [("crooked", 60), ("fixed", 30)])
def test_decentred_pattern_fails_map(finished_runs, preset, drift_px):
    bench = create_small_bench(preset)
    bench.drift(drift_px)
    assert_fails(finished_runs, bench, "map", "partly off the sensor")


@pytest.mark.parametrize("lamp", ["halogen", "led"])
def test_missing_filter_fails_stray_step(finished_runs, lamp):
    bench = create_small_bench()
    bench.lamp, bench.filter_fitted = compute_lamp_spectrum(lamp), False
    assert_fails(finished_runs, bench, "stray", "filter is missing")


def test_slow_aperture_fails_settle_step(finished_runs):
    bench = create_small_bench()
    bench.settle_s = 0.45
    assert_fails(finished_runs, bench, "settle", "has not settled")


def test_drift_fails_check_step(finished_runs):
    bench = create_small_bench()
    bench.drift(1)
    assert_fails(finished_runs, bench, "check", "1.00 px across")


@pytest.mark.parametrize(
    ("lines_nm", "expects_question", "verified"),
    [((450, 532, 635), False, True), ((450, 520, 635), True, True), ((532, 635), True, False)],
)
def test_ambiguous_direction_requires_confirmation(
    finished_runs, tmp_path, lines_nm, expects_question, verified
):
    bench, options = create_small_bench(), CalibrationOptions(lines_nm)
    run, operator = (
        create_run(bench, tmp_path, options, finished_runs["crooked"].state),
        FaultInjectingOperator(bench),
    )
    run.invalidate_steps(["dispersion"])
    run_pending_steps(run, bench, operator)
    assert [question.endswith("Is red right?") for question in operator.questions] == [
        True
    ] * expects_question
    assert ("unverified" not in " ".join(run.state.to_calibration("").caveats)) == verified
    assert run.reports["check"].verdict == "warn"  # no line was held out
    assert run.state.to_calibration("").caveats[-1].endswith("check.")


def test_denied_confirmation_fails_dispersion_step(finished_runs, tmp_path):
    bench = create_small_bench()
    run = create_run(
        bench, tmp_path, CalibrationOptions((450, 520, 635)), finished_runs["crooked"].state
    )
    operator = FaultInjectingOperator(bench, {450: laser(635), 635: laser(450)}, answer=False)
    report = run_pending_steps(run, bench, operator)[-1]
    assert operator.questions[0].endswith("Is red left?")
    assert (report.verdict, run.pending_steps[0].name) == ("fail", "dispersion")
    assert "swapped" in report.message


def test_a_black_level_of_zero_is_a_warning(tmp_path):
    bench = create_small_bench()
    bench.sensor = replace(bench.sensor, black_counts=0)
    report = create_run(bench, tmp_path).run_step("dark", FaultInjectingOperator(bench))
    assert report.verdict == "warn"
    assert "Raise the black level" in report.message


@pytest.mark.parametrize("step", [step for step in STEPS[1:] if step.name != "field"])
@pytest.mark.parametrize("noise_std", [0, 20, 600])
def test_frames_that_show_no_pattern_never_pass(finished_runs, step, noise_std):
    state, rng = finished_runs["crooked"].state, np.random.default_rng(0)
    frames = [
        CapturedFrame(
            request, rng.normal(50 if index == 1 else 2000, noise_std, (104, 168)), 5000, 0, 0
        )
        for index, request in enumerate(step.request_frames(state))
    ]
    assert step.run_fit(state, frames).verdict == "fail"

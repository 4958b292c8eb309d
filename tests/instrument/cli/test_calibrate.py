import builtins
import re
from pathlib import Path

import numpy as np
import pytest

from calibration import Calibration, store
from calibration.options import Illumination
from instrument.rig import Rig
from instrument.simulator.bench import Bench
from instrument.workflows.operators import SimulatedOperator
from tests.support.calibrating import use_virtual_time
from tests.support.cli import run_cli


@pytest.fixture
def rig(tmp_path):
    path = tmp_path / "bench.toml"
    path.write_text("[camera]\n[aperture]\nbaud = 100000000\n[simulation]\n", encoding="utf-8")
    return path


def test_command_reproduces_shipped_calibration(rig):
    with use_virtual_time():
        result = run_cli("calibrate", "--rig", rig, "--json")
    assert result.status == 0, result.err
    assert [step["verdict"] for step in result.json["steps"]] == ["pass"] * 8
    assert "Dispersion" in Path(result.json["report"]).read_text(encoding="utf-8")
    measured = Calibration.load(Path(result.json["calibration"]))
    shipped = Calibration.load(store.get_shipped_path("crooked"))
    assert measured.cube_shape == shipped.cube_shape == (256, 256, 28)
    assert measured.wavelengths_nm == pytest.approx(shipped.wavelengths_nm, abs=0.1)
    mirrors = [c.geometry.compute_cube_mirrors(c.grid) for c in (measured, shipped)]
    assert np.abs(mirrors[0] - mirrors[1]).max() < 0.5
    assert np.array_equal(measured.dark.defects, shipped.dark.defects)
    assert Bench.from_preset().settle_s < shipped.settle_s <= 1.5 * measured.settle_s


def test_real_bench_prompts_reports_failure_and_resumes(rig, monkeypatch):
    """The rig hides its bench, so the only way to change the light is to follow the prompts."""
    benches, prompts, omitted_lines = [], [], ["450"]
    rig.write_text(rig.read_text("utf-8") + "sensor_shape = [104, 168]\n", "utf-8")
    monkeypatch.setattr(Rig, "bench", property(lambda self: benches.append(self.simulator.bench)))
    monkeypatch.setattr("instrument.cli.calibrate.print_status", prompts.append)
    monkeypatch.setattr("instrument.workflows.calibrate.write_report", lambda path, _: path)

    def answer_prompt():
        if line := re.search(r"with the (\d+) nm line", prompts[-1]):
            illumination = (
                Illumination("cap")
                if line[1] in omitted_lines
                else Illumination("line", float(line[1]))
            )
        elif "Is red" in prompts[-1]:
            return "Yes"
        else:
            illumination = Illumination("cap" if "cap on" in prompts[-1] else "lamp")
        SimulatedOperator(benches[-1]).set_illumination(illumination)
        return ""

    monkeypatch.setattr(builtins, "input", answer_prompt)
    with use_virtual_time():
        failed = run_cli("calibrate", "--rig", rig, "--lines", "450, 520, 635", "--field", "64x96")
        assert (failed.status, failed.out) == (1, "")
        assert "'dispersion' failed. No light from the 450 nm line" in failed.err
        assert store.find_latest_path(rig.with_suffix(".calibrations")) is None
        omitted_lines.clear()
        resumed = run_cli("calibrate", "--rig", rig)
    assert resumed.status == 0, resumed.err
    assert sum("cap on" in prompt for prompt in prompts) == 1
    assert sum("Is red right?" in prompt for prompt in prompts) == 1
    calibration = Calibration.load(store.find_latest_path(rig.with_suffix(".calibrations")))
    assert calibration.cube_shape == (64, 96, 28)
    assert calibration.geometry.curve.lines_nm == [450, 520, 635]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--lines", "450,green"), "Write it like 450,532,635"),
        (("--lines", "450,532,532"), "532 nm is listed twice"),
        (("--lines", "450:650"), "Write it like 450:650:10"),
        (("--lines", "450:650:0"), "not a sweep"),
        (("--lines", "450:650:10", "--check-line", "650"), "650 nm is listed twice"),
        (("--range", "450"), "Write it like 450:650"),
        (("--field", "256"), "Write it like 256x256"),
        (("--redo", "smile"), "Name one of dark, settle"),
        (("--redo", "dark"), "no previous run"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(rig, arguments, expected_message):
    result = run_cli("calibrate", "--rig", rig, *arguments)
    assert result.status == 1
    assert expected_message in result.err
    assert not rig.with_suffix(".calibrations").exists()

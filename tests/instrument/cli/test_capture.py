import os
import signal
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest
from PIL import Image

from instrument.recording import Recording
from instrument.simulator.bench import Bench
from instrument.simulator.device_emulator import DeviceEmulator
from instrument.workflows.cubes import Method, recorded_cube
from tests.support.calibrated_rigs import write_calibrated_rig
from tests.support.cli import run_cli
from tests.support.rigs import write_rig_file


def test_default_capture_replays_to_the_same_cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli("capture", "--shots", 2, "--json")
    assert result.status == 0
    assert "simulated bench" in result.err
    assert (result.json["simulated"], result.json["warnings"]) == (True, [])
    with Image.open(result.json["picture"]) as picture:
        assert picture.format == "PNG"
    replayed = recorded_cube(Recording(tmp_path / result.json["recording"]), 1, Method())
    assert replayed.provenance.details["masks"] == "adaptive"
    with np.load(result.json["cube"]) as saved:
        assert saved["cube"].shape == (256, 256, 28)
        np.testing.assert_array_equal(saved["cube"], replayed.values)


@pytest.mark.parametrize(("backend", "shots"), [("snn", 2), ("sswr", 1), ("rnd", 2)])
def test_each_backend_uses_a_supported_shot_count(tmp_path, backend, shots):
    arguments = ["--rig", write_calibrated_rig(tmp_path), "--backend", backend, "--json"]
    result = run_cli("capture", *arguments, "--out", tmp_path / "r")
    assert (result.status, result.json["warnings"]) == (0, [])
    assert len(Recording(tmp_path / "r").read_measurement(1).shots) == shots
    again = tmp_path / "again.npz"
    assert run_cli("replay", tmp_path / "r", "--backend", backend, "--out", again).status == 0
    with np.load(result.json["cube"]) as first, np.load(again) as second:
        np.testing.assert_array_equal(first["cube"], second["cube"])


def test_timed_series_keeps_its_settings_text_and_schedule(tmp_path):
    out, notes = tmp_path / "night", "[red]=1+1\nµ {0}"
    arguments = ["--shots", 1, "--count", 3, "--interval", 0.3, "--average", 2, "--no-cube"]
    arguments += ["--exposure-ms", 4, "--sample", "leaf 7", "--notes", notes]
    result = run_cli("capture", "--rig", write_rig_file(tmp_path), "--out", out, *arguments)
    assert (result.status, result.err.count("Saved measurement")) == (0, 3)
    summary, recording = run_cli("info", out, "--json").json, Recording(out)
    assert (summary["measurements"], summary["sample"], summary["notes"]) == (3, "leaf 7", notes)
    shots = [recording.read_measurement(number).shots[0] for number in recording.numbers]
    assert {(shot.exposure_us, shot.averaged) for shot in shots} == {(4000, 2)}
    assert shots[2].time_utc - recording.manifest.created_utc >= timedelta(seconds=0.6)


def test_uncalibrated_rig_records_but_makes_no_cube(tmp_path):
    rig = write_rig_file(tmp_path)
    rig.write_text(rig.read_text() + "seed = 1\n")
    result = run_cli("capture", "--rig", rig, "--out", tmp_path / "r", "--json")
    assert (result.status, result.json["measurements"], result.json["cube"]) == (0, 1, None)
    assert "instrument calibrate" in result.err


@pytest.mark.parametrize(
    ("arguments", "cause", "remedy"),
    [
        (["--backend", "nope"], "Unknown backend 'nope'", "ann"),
        (["--backend", "sswr", "--shots", 2], "one shot, got 2", "ann"),
        (["--masks", "nope"], "no mask design 'nope'", "random"),
        (["--shots", 25], "shots", "1 to 24"),
        (["--weights", "nope"], "no weights file", "--weights"),
        (["--rig", "nope.toml"], "no rig file", "instrument init"),
        (["--count", 2, "--interval", 1], "timed series", "--rig simulated"),
    ],
)
def test_bad_request_gets_one_message_and_leaves_nothing(tmp_path, arguments, cause, remedy):
    result = run_cli("capture", "--out", tmp_path / "r", *arguments)
    [message] = [line for line in result.err.splitlines() if line.startswith("Error")]
    assert (result.status, result.out, (tmp_path / "r").exists()) == (1, "", False)
    assert cause in message and remedy in message


def test_dark_frame_fails_but_what_was_recorded_stays(tmp_path):
    rig, out = write_rig_file(tmp_path, scene="cap"), tmp_path / "r"
    automatic = run_cli("capture", "--rig", rig, "--out", out)
    assert (automatic.status, "lens cap" in automatic.err, out.exists()) == (1, True, False)
    given = run_cli("capture", "--rig", rig, "--out", out, "--exposure-ms", 5)
    assert (given.status, "lens cap" in given.err, str(out) in given.out) == (1, True, True)
    assert run_cli("info", out, "--json").json["measurements"] == 1
    assert not list(out.glob("cube*"))


def test_json_reports_an_error_before_and_after_recording(tmp_path):
    arguments = ["capture", "--rig", write_calibrated_rig(tmp_path, scene="cap"), "--json"]
    early = run_cli(*arguments, "--shots", 99)
    assert (early.status, early.json["recording"]) == (1, None)
    assert early.json["error"].startswith("--shots must be")
    late = run_cli(*arguments, "--out", tmp_path / "r", "--exposure-ms", 5, "--masks", "random")
    assert (late.status, late.json["measurements"], late.json["cube"]) == (1, 1, None)
    assert "dark" in late.json["error"]


@pytest.mark.parametrize("exposure_ms", [16, 500])
def test_saturation_is_reported_before_mask_mismatch(tmp_path, exposure_ms):
    rig = write_rig_file(tmp_path, scene="white", preset="crooked")
    result = run_cli("capture", "--rig", rig, "--out", tmp_path / "r", "--exposure-ms", exposure_ms)
    assert (result.status, result.err.count("Error")) == (1, 1)
    assert f"saturated at {exposure_ms} ms" in result.err and "shorter exposure" in result.err


def test_permanent_port_failure_gives_one_error(tmp_path, monkeypatch):
    feed, out = DeviceEmulator._handle_bytes, tmp_path / "r"

    def feed_until_the_first_shot(station, request):
        if any(out.rglob("0*.npz")):
            raise ConnectionResetError
        return feed(station, request)

    monkeypatch.setattr(DeviceEmulator, "_handle_bytes", feed_until_the_first_shot)
    arguments = ["--count", 50, "--patience", 0, "--masks", "random"]
    result = run_cli("capture", "--rig", write_rig_file(tmp_path), "--out", out, *arguments)
    assert (result.status, result.err.count("Error:")) == (1, 1)
    assert "Check its cable" in result.err.split("Error:")[1]
    summary = run_cli("info", out, "--json").json
    assert (len(summary["gaps"]), summary["damaged"]) == (1, [])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_the_series_with_everything_saved_and_safe(tmp_path, monkeypatch, number):
    expose, benches, handler = Bench.expose_frame, [], signal.getsignal(number)

    def expose_then_signal(bench, *settings):
        benches.append(bench)
        if len(benches) == 5:
            signal.raise_signal(number)
        return expose(bench, *settings)

    monkeypatch.setattr(Bench, "expose_frame", expose_then_signal)
    out, arguments = tmp_path / "r", ["--count", 50, "--exposure-ms", 5, "--masks", "random"]
    result = run_cli("capture", "--rig", write_rig_file(tmp_path), "--out", out, *arguments)
    summary = run_cli("info", out, "--json").json
    assert (result.status, summary["measurements"], summary["incomplete"]) == (130, 2, [3])
    assert (summary["ended"], summary["writer"]) == ("Stopped on request.", None)
    assert not benches[0].pattern.any()
    assert signal.getsignal(number) is handler


def test_help_recording_and_info_load_neither_torch_nor_qt(tmp_path):
    script = """if True:
        import sys
        from instrument.cli import main
        assert main(["--help"]) == 0 and "numpy" not in sys.modules
        assert main(["capture", "--no-cube", "--out", "r"]) == 0
        assert main(["info", "r"]) == 0
        assert not {"torch", "PyQt6"} & set(sys.modules)
    """
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=os.environ, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert "Warning" not in process.stderr

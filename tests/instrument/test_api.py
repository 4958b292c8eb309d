import runpy
from pathlib import Path
from threading import Event

import numpy as np
import pytest

from instrument import Instrument, InstrumentError, Observer, open_recording, read_cube
from instrument.acquisition.plan import ShotPlan
from instrument.errors import CancelledError
from instrument.simulator import scenes
from instrument.workflows.capture import record
from instrument.workflows.cubes import Method, recorded_cube
from instrument.workflows.info import summarize_recording
from tests.support.calibrated_rigs import write_calibrated_rig
from tests.support.cli import run_cli

RANDOM = {"masks": "random", "backend": "ann"}


@pytest.fixture
def rig_path(tmp_path):
    return write_calibrated_rig(tmp_path, scene="grey")


@pytest.fixture
def camera(rig_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Instrument.open(str(rig_path)) as camera:
        yield camera


def test_script_gets_reflectance_with_metadata_and_device_provenance(camera, tmp_path):
    files = set(tmp_path.rglob("*"))
    assert camera.acquire_cube(**RANDOM).unit == "counts/ms"
    assert set(tmp_path.rglob("*")) == files
    assert camera.acquire_white(**RANDOM).path.is_file()
    metadata = {"temperature_c": np.float32(21.5), "operator": "Zoë"}
    cube = camera.acquire_cube(output_directory="run", metadata=metadata, **RANDOM)
    assert np.nanmedian(cube.values) == pytest.approx(0.12, rel=0.03)

    cube.save("first.hdr")
    replayed = open_recording("run").reconstruct_cube(1, backend="ann")
    for copy in (read_cube("first.hdr"), read_cube("run/cube.npz"), replayed):
        np.testing.assert_array_equal(copy.values, cube.values)
        assert copy.metadata == {"temperature_c": 21.5, "operator": "Zoë"}
        assert copy.provenance.camera_serial == camera.rig.camera.info.serial
    assert open_recording("run").reconstruct_cube(backend="ann", no_white=True).unit == "counts/ms"


def test_released_record_function_uses_the_rigs_white(camera, tmp_path):
    camera.acquire_white(**RANDOM)
    plan = ShotPlan(design="random")
    record(camera.rig, camera.calibration, tmp_path / "default", plan)
    record(camera.rig, camera.calibration, tmp_path / "none", plan, white=None)
    assert recorded_cube(open_recording("default"), 1, Method("ann")).unit == "reflectance"
    assert open_recording("none").white is None

    with pytest.raises(InstrumentError, match="no_white=True"):
        camera.acquire_cube(masks="scan", output_directory="scan")
    assert not (tmp_path / "scan").exists()


def test_series_returns_on_cancel_and_raises_on_failure(camera):
    result = camera.record_series("whole", count=2, **RANDOM)
    assert (result.saved_count, result.error, result.cube.values.shape) == (2, None, (64, 64, 28))

    cancel = Event()
    observer = Observer(on_shot=lambda index, shot: index[:2] == (2, 2) and cancel.set())
    result = camera.record_series("cancelled", count=9, observer=observer, cancel=cancel, **RANDOM)
    assert (result.saved_count, type(result.error)) == (2, CancelledError)

    camera.rig.bench.scene = scenes.cap()
    with pytest.raises(InstrumentError, match="dark"):
        camera.record_series("dark", exposure_ms=5, **RANDOM)
    assert open_recording("dark").numbers == [1]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"backend": "absent"}, "Unknown backend"),
        ({"masks": "absent"}, "absent"),
        ({"shots": 2.5}, "`shots` must be an integer"),
        ({"metadata": {"level": float("nan")}}, "finite"),
        ({"metadata": {1: 2}}, "key of `metadata`"),
        ({"require_white": True}, "needs a white reference"),
        ({"target_error": 2}, "below 1"),
        ({"target_error": 0.02, "shots": 4}, "max_shots"),
        ({"target_error": 0.02, "masks": "scan"}, "adaptive or random"),
        ({"target_error": 0.02, "regions": ["far=100:120,0:9"]}, "far"),
        ({"max_shots": 4}, "only with `target_error`"),
    ],
)
def test_refusal_is_an_instrument_error_before_recording(
    camera, tmp_path, options, expected_message
):
    with pytest.raises(InstrumentError, match=expected_message):
        camera.acquire_cube(output_directory="run", **options)
    assert not (tmp_path / "run").exists()


def test_target_error_ends_a_complete_measurement_early(camera):
    statuses = []
    observer = Observer(on_estimate=lambda cube, status: statuses.append(status))
    options = {"regions": {"centre": np.s_[20:44, 20:44]}, "observer": observer, **RANDOM}
    unmet = camera.acquire_cube(target_error=1e-6, max_shots=4, **options)
    assert "NOT met" in unmet.provenance.warnings[-1] and statuses[-1].shot_count == 4

    target_error = 0.9 * statuses[0].error
    cube = camera.acquire_cube(target_error=target_error, output_directory="run", **options)
    status, summary = cube.provenance.details["target_error"], summarize_recording("run")
    assert status["met"] and 1 < status["shots"] < 24 and not cube.provenance.warnings
    assert (summary["measurements"], summary["shots"]) == (1, status["shots"])
    assert (summary["format"], summary["incomplete"], summary["damaged"]) == (2, [], [])


def test_command_reports_the_target_and_parses_metadata(rig_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ["--target-error", 0.0001, "--max-shots", 2, "--region", "a=9:30,9:30", "--json"]
    for assignment in ("t=21.5", "batch=007", "formula=a=b", 'id="12"', "level=NaN"):
        arguments += ["--metadata", assignment]
    arguments += ["--sample", "../leaf: 7", "--backend", "ann"]
    result = run_cli("capture", "--rig", rig_path, *arguments)
    assert (result.status, result.json["target_error"]["met"]) == (0, False)
    assert "After 1 shot" in result.err and "Warning: After 2 shots" in result.err
    assert result.json["recording"].startswith("leaf-7-")
    expected = {"t": 21.5, "batch": "007", "formula": "a=b", "id": "12", "level": "NaN"}
    assert read_cube(result.json["cube"]).metadata == expected
    assert run_cli("info", result.json["recording"], "--json").json["metadata"] == expected


def test_script_in_the_manual_of_the_first_release_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[1] / "fixtures" / "capture-script-0.1.0.txt"))
    assert capsys.readouterr().out.splitlines()[-2:] == ["saved 3", "(256, 256, 28) counts/ms ()"]

"""`instrument replay` and `instrument export` of our own recordings."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from instrument.acquisition.plan import SeriesPlan, ShotPlan
from instrument.formats.cubes.readers import read_cube
from instrument.recording import Recording
from instrument.recording.layout import ShotIndex
from instrument.workflows.capture import record, save_cube
from instrument.workflows.cubes import Method
from tests.support.cli import run_cli
from tests.support.rigs import DirectRig

SAMPLE = "=leaf, {1}"


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """Record a series of three and an uncalibrated measurement; return the last cube too."""
    directory, rig = tmp_path_factory.mktemp("captured"), DirectRig()
    plan = ShotPlan(2, "random", sample=SAMPLE)
    record(rig, rig.calibration, directory / "series", plan, SeriesPlan(3))
    record(rig, None, directory / "uncalibrated", plan, SeriesPlan())
    (directory / "calibration.json").write_bytes(rig.calibration.to_bytes())
    return directory, save_cube(directory / "series", 3, Method()).cube


@pytest.fixture
def cube(captured, tmp_path, monkeypatch):
    shutil.copytree(captured[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return captured[1]


@pytest.mark.parametrize("name", ["a.hdr", "a.mat", "a.npz", "a.tif"])
def test_replay_reproduces_captured_cube(cube, name):
    result = run_cli("replay", "series", "--measurement", 3, "--out", name)
    assert result.out.strip() == str(Path(name).absolute())
    assert "simulated" in result.err
    replayed = read_cube(Path(name))
    np.testing.assert_array_equal(replayed.values, cube.values)
    assert (replayed.unit, replayed.provenance.sample) == (cube.unit, SAMPLE)
    assert replayed.provenance.calibration == cube.provenance.calibration
    assert replayed.provenance.weights == cube.provenance.weights


def test_intact_measurements_of_damaged_series_replay(cube):
    damaged = ShotIndex(2, 1, 2).get_path(Path("series"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    result = run_cli("replay", "series", "--out", "out/a.npz")
    assert result.status == 1
    assert damaged.name in result.err
    assert sorted(path.name for path in Path("out").iterdir()) == ["a-000001.npz", "a-000003.npz"]
    assert run_cli("export", "series", "--out", "raw/a.mat").status == 1
    assert len(list(Path("raw").iterdir())) == 2


def test_directory_of_recordings_and_later_calibration_replay(cube):
    result = run_cli("replay", ".")
    assert "--calibration" in result.err
    assert "1 of 4 failed" in result.err
    assert run_cli("replay", "uncalibrated", "--calibration", "calibration.json").status == 0
    assert read_cube(Path("cubes/uncalibrated.npz")).values.shape == cube.values.shape


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("replay", "nowhere"), "does not exist"),
        (("replay", "calibration.json"), "add --mask"),
        (("replay", "series", "--measurement", 9), "from 1 to 3"),
        (("replay", "series", "--step", 2), "omit it"),
        (("export", "series", "--out", "a.hdr"), "instrument replay"),
        (("export", "series", "--out", "a.csv", "--region", "0:65,3"), "within 0:64,0:64"),
        (("export", "series", "--out", "a.mat", "--region", "1,1"), ".csv"),
        (("export", "nowhere.npz", "--out", "a.csv"), "does not exist"),
    ],
)
def test_invalid_input_prints_one_error(cube, arguments, expected_message):
    result = run_cli(*arguments)
    assert (result.status, result.err.count("\n")) == (1, 1)
    assert expected_message in result.err


def test_no_export_replaces_a_shot(cube):
    shot = ShotIndex(1, 1, 2).get_path(Path("series"))
    before = shot.read_bytes()
    assert run_cli("replay", "series", "--measurement", 1, "--out", shot, "--overwrite").status == 1
    assert run_cli("export", "series/cube-000003.npz", "--out", shot, "--overwrite").status == 1
    assert shot.read_bytes() == before


def test_raw_export_has_published_layout_and_replays(cube):
    assert run_cli("export", "series", "--measurement", 3, "--out", "raw.mat").status == 0
    variables = loadmat("raw.mat", simplify_cells=True)
    assert (variables["meas"].shape, variables["mask"].shape) == ((64, 118, 2), (64, 64, 2))
    shot = Recording(Path("series")).read_measurement(3).shots[1]
    np.testing.assert_array_equal(variables["sensor"]["frames"][..., 1], shot.frame)
    np.testing.assert_array_equal(variables["sensor"]["patterns"][..., 1], shot.pattern)

    assert run_cli("replay", "raw.mat", "--mask", "raw.mat", "--out", "again.npz").status == 0
    replayed = read_cube(Path("again.npz"))
    np.testing.assert_allclose(replayed.values, cube.values, atol=0.01 * cube.values.max())
    assert (replayed.unit, replayed.provenance.simulated) == (cube.unit, True)

    assert run_cli("export", "uncalibrated", "--out", "uncalibrated.mat").status == 0
    assert "meas" not in loadmat("uncalibrated.mat")


@pytest.mark.parametrize("source", [("series", "--measurement", 3), ("series/cube-000003.npz",)])
def test_export_writes_region_spectra(cube, source):
    regions = ("--region", "leaf=10:20,30:34", "--region", "5,6")
    assert run_cli("export", *source, "--out", "a.csv", *regions).status == 0
    rows = list(csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert ["# sample", f"'{SAMPLE}"] in rows
    assert ["# simulated", "true"] in rows
    assert rows[-29][1] == f"leaf mean ({cube.unit})"
    table = np.array(rows[-28:], float)
    np.testing.assert_allclose(table[:, 0], cube.wavelengths_nm)
    np.testing.assert_allclose(table[:, 1], cube.values[10:20, 30:34].mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(table[:, 4], cube.values[5, 6], rtol=1e-5)


def test_export_converts_cube_format(cube):
    assert run_cli("export", "series/cube-000003.npz", "--out", "a.hdr").status == 0
    np.testing.assert_array_equal(read_cube(Path("a.hdr")).values, cube.values)


@pytest.mark.parametrize("pattern", ["000001-*", "000002-2of2*", "000003-*"])
def test_deleted_shots_fail_replay_and_export(cube, pattern):
    for path in Path("series/shots/000").glob(pattern):
        path.unlink()
    for command, suffix in (("replay", "npz"), ("export", "mat")):
        result = run_cli(command, "series", "--out", f"{command}/a.{suffix}")
        assert (result.status, "missing" in result.err) == (1, True)
        assert len(list(Path(command).iterdir())) == 2


@pytest.mark.parametrize("name", ["a.csv", "a.hdr"])
def test_export_prints_the_cube_warnings(cube, name):
    provenance = replace(cube.provenance, warnings=("The white is 9 hours old.",))
    replace(cube, provenance=provenance).save("warned.npz")
    assert (
        "Warning: The white is 9 hours old." in run_cli("export", "warned.npz", "--out", name).err
    )


def test_weights_may_name_a_shipped_variant(cube):
    options = ("--weights", "sswr-t1", "--measurement", 1, "--json")
    run_cli("export", "series", "--measurement", 1, "--out", "raw.mat")
    variables = loadmat("raw.mat")
    savemat("shot.mat", {name: variables[name][..., 0] for name in ("meas", "mask")})
    result = run_cli(
        "replay", "shot.mat", "--mask", "shot.mat", "--wavelengths", "raw.mat", *options
    )
    assert result.status == 0, result.err
    assert result.json["results"][0]["provenance"]["backend"] == "sswr"

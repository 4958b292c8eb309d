from dataclasses import replace

import numpy as np
import pytest

from instrument import Instrument, InstrumentError, open_recording
from instrument.acquisition.plan import ShotPlan
from instrument.simulator import scenes
from instrument.simulator.bench import Bench
from instrument.workflows.cubes import Method
from instrument.workflows.simulated_bench import SelfCalibratedBench
from instrument.workflows.verify import compare_with_scan
from tests.support.cli import run_cli
from tests.support.rigs import write_rig_file

REGIONS = {"first": np.s_[20:30, 20:30], "second": np.s_[50:70, 40:60]}


@pytest.fixture(scope="module")
def chart_cubes():
    """Return the chart's reflectance from two shots and from a scan, and its ground truth."""
    bench = SelfCalibratedBench(Bench.from_preset("crooked", 52_100, sensor_shape=(168, 168)))
    method, chart = Method("ann"), scenes.create_chart()
    measurements = (
        bench.acquire_measurement(chart, plan, bench.acquire_white(method, plan))
        for plan in (ShotPlan(2, "random"), ShotPlan(design="scan"))
    )
    fast_cube, scan_cube = (method.cube(shots, bench.calibration) for shots in measurements)
    return fast_cube, scan_cube, bench.compute_truth(chart)


@pytest.mark.parametrize("cube_index", [0, 1], ids=["two shots", "scan"])
def test_region_intervals_hold_the_true_reflectance(chart_cubes, cube_index):
    cube, truth, scores = chart_cubes[cube_index], chart_cubes[2], []
    rng = np.random.default_rng(0)
    for size in rng.integers(5, 41, 40):
        top, left = rng.integers(np.array(truth.shape[:2]) - size)
        region = np.s_[top : top + size, left : left + size]
        spectrum = cube.compute_spectrum(region)
        scores.append((spectrum.mean - truth[region].mean((0, 1))) / spectrum.std_error)
    assert np.mean(np.abs(scores) <= 1.96) > 0.87
    assert np.nanstd(scores) > 0.55


def test_error_against_the_scan_matches_the_true_error(chart_cubes):
    fast_cube, scan_cube, truth = chart_cubes
    verification = compare_with_scan(fast_cube, scan_cube, REGIONS)
    assert verification.is_consistent and "agrees with the scan" in verification.format_table()
    for result, (name, region) in zip(verification.regions, REGIONS.items(), strict=True):
        true_errors = (fast_cube.values - truth)[region].mean((0, 1))
        assert result.name == name
        assert result.rms_error == pytest.approx(np.sqrt(np.nanmean(true_errors**2)), abs=0.003)


def test_wrong_spectrum_is_reported_in_its_region_only(chart_cubes):
    fast_cube, scan_cube, _ = chart_cubes
    values = fast_cube.values.copy()
    values[REGIONS["second"]][..., 5:12] += 0.15
    verification = compare_with_scan(replace(fast_cube, values=values), scan_cube, REGIONS)
    assert [region.is_consistent for region in verification.regions] == [True, False]
    assert "second  DIFFERS" in verification.format_table()
    with pytest.raises(InstrumentError, match="counts/ms"):
        compare_with_scan(replace(fast_cube, unit="counts/ms"), scan_cube)


def test_command_records_both_cubes_and_reports_each_region(tmp_path):
    options = "--rig", write_rig_file(tmp_path), "--backend", "ann", "--out", tmp_path / "run"
    result = run_cli("verify", *options, "--region", "patch=118:138,118:138", "--json")
    assert result.status == 0, result.err
    (region,) = result.json["regions"]
    assert (region["name"], region["pixels"], region["consistent"]) == ("patch", 400, True)
    assert region["rms_error"] < 0.1 * max(region["scan"])
    assert [open_recording(tmp_path / "run" / name).numbers for name in ("fast", "scan")] == [
        [1]
    ] * 2
    assert run_cli("verify", *options).status == 1


def test_invalid_region_is_rejected_before_the_scan(tmp_path):
    with Instrument.open(write_rig_file(tmp_path)) as camera:
        options = {"shots": 1, "backend": "ann", "output_directory": tmp_path / "run"}
        with pytest.raises(InstrumentError, match="must lie within"):
            camera.verify_with_scan(regions=["far=900:910,0:5"], **options)
        with pytest.raises(InstrumentError, match="`masks`"):
            camera.verify_with_scan(masks="scan")
    assert not (tmp_path / "run" / "scan").exists()

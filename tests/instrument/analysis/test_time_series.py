import numpy as np
import pandas as pd
import pytest

from instrument.analysis import compute_time_series
from instrument.analysis.bands import AnalysisError
from instrument.analysis.time_series import iterate_time_points
from instrument.errors import InstrumentError
from tests.support.analysis_cubes import MATERIALS, create_cube, create_stripes


def create_sample(minute, level, **fields):
    time = f"2026-05-01T12:{minute:02d}:00+00:00"
    return create_cube(level * create_stripes(), 0.001, captured_utc=time, **fields)


def fail_to_load():
    raise InstrumentError("The shot is damaged.")


def test_series_names_each_sample_and_keeps_gaps(tmp_path):
    cubes = [create_sample(0, 1, sample="wet"), fail_to_load, create_sample(20, 0.5, sample="#2")]
    series = compute_time_series(cubes, ["leaf #1=ellipse:4:20,2:14"])
    label, x = series.compute_time_axis()
    assert label == "Time (min)" and x == pytest.approx([0, np.nan, 20], nan_ok=True)
    assert series.list_sample_ticks() == [(0, "wet"), (20, "#2")]

    series.evaluate_quantity("R550").save_values(tmp_path / "values.csv")
    table = pd.read_csv(tmp_path / "values.csv", comment="#")
    expected = MATERIALS["leaf"][15] * np.array([1, 0.5])
    assert table["sample"].tolist() == ["wet", "#2"] and set(table["region"]) == {"leaf #1"}
    assert (table["95% interval low"] < expected).all()
    assert (table["95% interval high"] > expected).all() and (table["std_error"] < 5e-4).all()
    text = (tmp_path / "values.csv").read_text("utf-8-sig")
    assert "# sample" not in text and "# gap,measurement 2,The shot is damaged." in text

    series.save_spectra(tmp_path / "spectra.csv")
    table = pd.read_csv(tmp_path / "spectra.csv", comment="#")
    assert len(table) == 2 * 31 and set(table["geometry"]) == {"ellipse:4:20,2:14"}
    assert set(table["pixel_count"]) == {series.points[0].spectra[0].estimate.pixel_count}


def test_units_never_mix():
    cubes = [create_sample(0, 1), create_sample(1, 40, unit="counts/ms", sample="raw")]
    with pytest.raises(AnalysisError, match="one unit"):
        compute_time_series(cubes, ["0,0"])
    _, second = iterate_time_points(cubes, ["0,0"], unit="reflectance")
    assert not second.spectra and "raw is in counts/ms" in second.error_message


def test_tracking_follows_a_moving_object():
    def create_frame(row, column, level):
        is_disc = np.hypot(*(np.indices((60, 70)) - np.reshape((row, column), (2, 1, 1)))) < 8
        return create_cube(level * np.where(is_disc[..., None], MATERIALS["brick"], 0.1), 0.01)

    cubes = [create_frame(20, 15, 1), create_frame(28, 33, 0.8), create_frame(45, 52, 0.6)]
    series = compute_time_series(cubes, ["disc=16:24,11:19"], track=True)
    geometries = [point.spectra[0].region.format_geometry() for point in series.points]
    assert geometries == ["16:24,11:19", "24:32,29:37", "41:49,48:56"]

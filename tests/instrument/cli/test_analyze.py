from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import spectral
import tifffile
from PIL import Image

from instrument.analysis import MapTool, ToolParameter, compute_map, get_map_tools
from instrument.core.cube import Cube
from tests.support.analysis_cubes import MATERIALS, STRIPE_REGIONS, create_cube, create_stripes
from tests.support.cli import run_cli

REGIONS = [word for text in STRIPE_REGIONS for word in ("--region", text)]
NDVI = "(R640 - R520) / (R640 + R520)"


@pytest.fixture(autouse=True)
def cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cube = create_cube(create_stripes(), 0.005, sample="stripes", simulated=True)
    cube.save("cube.npz")
    return cube


def run_analyze(*arguments):
    result = run_cli("analyze", *arguments)
    assert result.status == 0, result.err
    return result


def test_index_writes_values_uncertainty_and_region_table(cube):
    outputs = "--out", "index.tif", "--out", "index.csv", "--json"
    result = run_analyze("index", "cube.npz", "--formula", NDVI, *REGIONS, *outputs)
    red, green = cube.values[..., 24], cube.values[..., 12]
    np.testing.assert_allclose(
        tifffile.imread("index.tif"), (red - green) / (red + green), atol=1e-6
    )
    assert tifffile.imread("index.tif.std.tif").shape == (24, 48)
    table = pd.read_csv("index.csv", comment="#")
    expected = [(m[24] - m[12]) / (m[24] + m[12]) for m in MATERIALS.values()]
    assert (abs(table["value"] - expected) < 4 * table["std_error"]).all()
    assert table["value"].tolist() == pytest.approx([row["value"] for row in result.json["rows"]])
    assert table["pixel_count"].tolist() == [192] * 3

    create_cube(create_stripes()).save("exact.npz")
    run_analyze("index", "exact.npz", "--formula", NDVI, "--out", "index.tif", "--overwrite")
    assert not Path("index.tif.std.tif").exists()


def test_classify_writes_labels_legend_and_areas():
    outputs = "--out", "classes.tif", "--out", "classes.hdr", "--out", "classes.svg"
    result = run_analyze("classify", "cube.npz", *REGIONS[:4], *outputs, "--json")
    expected = np.repeat([1, 2, 0], 16)[None].repeat(24, axis=0)
    assert np.array_equal(tifffile.imread("classes.tif"), expected)
    image = spectral.open_image("classes.hdr")
    assert np.array_equal(image.read_band(0), expected)
    assert image.metadata["class names"] == ["Unclassified", "leaf", "brick"]
    image.fid.close()
    assert [row["pixel_count"] for row in result.json["rows"]] == [384] * 3
    assert ">brick (33.3%)<" in Path("classes.svg").read_text("utf-8")


def test_unmix_writes_a_page_for_each_region():
    run_analyze("unmix", "cube.npz", *REGIONS, "--out", "abundances.tif")
    expected = np.eye(3).repeat(16, axis=1)[:, None].repeat(24, axis=1)
    np.testing.assert_allclose(tifffile.imread("abundances.tif"), expected, atol=0.05)
    assert tifffile.imread("abundances.tif.residual.tif").mean() == pytest.approx(0.005, rel=0.1)


def test_figure_size_panels_and_shading():
    arguments = "spectra", "cube.npz", *REGIONS, "--width", 3.3, "--height", 2, "--dpi", 100
    run_analyze(*arguments, "--panels", "spectra", "--out", "a.png", "--out", "a.svg")
    with Image.open("a.png") as image:
        assert image.size == (330, 200)
    drawing = Path("a.svg").read_text("utf-8")
    assert ">95 % interval of the mean<" in drawing and "<image" not in drawing
    run_analyze("spectra", "cube.npz", *REGIONS, "--pixel-scatter", "--out", "b.svg")
    drawing = Path("b.svg").read_text("utf-8")
    assert ">Pixel scatter (1 SD)<" in drawing and "95 %" not in drawing and "<image" in drawing


def test_saved_regions_library_match_and_compare():
    run_analyze("regions", *REGIONS, "--out", "regions.json")
    run_analyze("library", "lab.json", "--from", "cube.npz", "--regions", "regions.json")
    rows = run_analyze("library", "lab.json", "--remove", "sky", "--out", "lab.hdr", "--json")
    assert [row["name"] for row in rows.json["rows"]] == ["leaf", "brick"]
    unknown = "--region", "unknown=polygon:0,17/0,31/3,20"
    best, second = run_analyze(
        "match", "cube.npz", *unknown, "--library", "lab.hdr", "--json"
    ).json["rows"]
    assert best["match"] == "brick" and best["angle_deg"] < 1 < 30 < second["angle_deg"]
    assert best["rmse"] < 0.005
    rows = run_analyze("compare", "cube.npz", *REGIONS[:4], *unknown, "--json").json["rows"]
    assert [row["is_different"] for row in rows] == [True, True, False]


def test_white_patch_turns_counts_into_reflectance():
    values = create_stripes()
    values[:4] = 0.9
    create_cube(values * np.linspace(100, 300, 31), unit="counts/ms").save("counts.npz")
    patch = "--white-region", "0:4,0:48", "--white-region-reflectance", 0.9
    result = run_analyze("spectra", "counts.npz", *REGIONS[:2], *patch, "--json").json
    assert [row["mean"] for row in result["rows"]] == pytest.approx(MATERIALS["leaf"], rel=1e-5)
    assert result["unit"] == "reflectance" and result["rows"][0]["std_error"] is None


def test_registered_tool_becomes_a_command(monkeypatch):
    def compute_scaled_map(cube, factor):
        return compute_map("index", cube, formula=f"{factor} * R500")

    parameters = (ToolParameter("factor", "Factor", "The gain.", float, 1.0, (0, 10)),)
    tool = MapTool("scale", "Scale", "A scaled band.", compute_scaled_map, parameters)
    monkeypatch.setitem(get_map_tools(), "scale", tool)
    assert "A scaled band." in run_analyze("--help").out
    result = run_analyze("scale", "cube.npz", "--factor", 2, *REGIONS[:2], "--json")
    assert result.json["rows"][0]["value"] == pytest.approx(2 * MATERIALS["leaf"][10], abs=0.01)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("index cube.npz --formula R900 --out a.tif", "900 nm lies outside"),
        ("index cube.npz --formula exit() --out a.tif", "--formula cannot contain 'exit'"),
        ("index cube.tif --formula R500 --out cube.tif --overwrite", "never replaced"),
        ("index cube.npz --formula R500 --out cube.tif", "--overwrite"),
        ("index cube.npz --formula R500 --out a.jpg", "must end in"),
        ("index absent.npz --formula R500 --out a.tif", "does not exist"),
        ("classify cube.npz --out a.tif", "needs a reference"),
        ("classify cube.npz --region a=0:99,0:4 --out a.tif", "within 0:24,0:48"),
        ("kmeans cube.npz --clusters 1 --out a.tif", "--clusters must be an integer from 2"),
        ("pca cube.npz --out a.tif --width 100", "--width must be from 2 to 20"),
        ("pca cube.npz --out a.tif --backend tv", "finished cube"),
        ("pca cube.npz --out a.tif --out a.csv", "needs a region"),
        ("band cube.npz --out a.tif --out a.png", "--wavelength"),
    ],
)
def test_error_is_one_message_and_writes_nothing(cube, arguments, expected_message):
    cube.save("cube.tif")
    contents = {path: path.read_bytes() for path in Path().glob("*.*")}
    result = run_cli("analyze", *arguments.split())
    assert result.status == 1 and expected_message in result.err
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == contents


def test_series_sorts_by_time_and_fails_for_a_skipped_input():
    for name, minute in (("a", 30), ("b", 10)):
        time = f"2026-05-01T12:{minute}:00+00:00"
        create_cube(create_stripes(), 0.005, sample=name, captured_utc=time).save(f"{name}.tif")
    arguments = *sorted(Path().glob("*.tif")), *REGIONS[:2], "--formula", "R550", "--json"
    assert [row["sample"] for row in run_analyze("series", *arguments).json["rows"]] == ["b", "a"]
    Path("empty").mkdir()
    result = run_cli("analyze", "series", "empty", *arguments)
    assert result.status == 1 and len(result.json["rows"]) == 2 and "incomplete" in result.err


def test_approximate_colour_is_qualified_in_every_output(cube):
    Cube(cube.values[..., 5:26], cube.wavelengths_nm[5:26], cube.unit).save("narrow.npz")
    outputs = [word for suffix in ("svg", "csv", "tif") for word in ("--out", f"lab.{suffix}")]
    assert "Approximate colour" in run_analyze("lab", "narrow.npz", *REGIONS, *outputs).err
    assert all("Approximate colour" in Path(f"lab.{s}").read_text("utf-8") for s in ("svg", "csv"))
    with tifffile.TiffFile("lab.tif") as file:
        assert "Approximate colour" in file.imagej_metadata["Info"]

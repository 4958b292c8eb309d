import numpy as np
import pytest
from matplotlib.path import Path as PolygonPath

from instrument.core.region import (
    Ellipse,
    Polygon,
    Rectangle,
    Region,
    RegionError,
    parse_region,
    read_regions,
    resolve_regions,
    to_region_mask,
    write_regions,
)

SHAPE = (60, 80)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("leaf=40:60,10:30", Region("leaf", Rectangle(40, 10, 20, 20))),
        ("a=b #1= 12 , 20", Region("a=b #1", Rectangle(12, 20, 1, 1))),
        ("1:3,4:6", Region("rows 1:3 columns 4:6", Rectangle(1, 4, 2, 2))),
        ("disc=ellipse:0:10,5:25", Region("disc", Ellipse(0, 5, 10, 20))),
        ("tip=polygon:0,0/0,8/8,0", Region("tip", Polygon(((0, 0), (0, 8), (8, 0))))),
    ],
)
def test_parse_region_inverts_format_geometry(text, expected):
    assert parse_region(text) == expected
    assert parse_region(f"{expected.name}={expected.format_geometry()}") == expected


@pytest.mark.parametrize(
    "text", ["a=", "a=5", "a=9:3,1:2", "a=-1,2", "a=polygon:1,1/2,2", "a=0:99999,0:1", "a=1.5,2"]
)
def test_parse_region_rejects_malformed_text(text):
    with pytest.raises(RegionError):
        parse_region(text)


def test_polygon_mask_matches_matplotlib():
    centres = np.stack(np.indices(SHAPE), axis=-1).reshape(-1, 2) + np.array([0.5, 0.5 + 1e-9])
    for seed in range(20):
        vertices = np.random.default_rng(seed).integers(0, SHAPE, (7, 2))
        expected = PolygonPath(vertices).contains_points(centres).reshape(SHAPE)
        assert np.array_equal(Region("p", Polygon(vertices)).to_mask(SHAPE), expected)


def test_ellipse_area_and_symmetry():
    region = Region("e", Ellipse(5, 10, 40, 60))
    inside = region.to_mask(SHAPE)[region.bounds]
    assert region.pixel_count == pytest.approx(np.pi * 20 * 30, rel=0.01)
    assert np.array_equal(inside, inside[::-1, ::-1])


@pytest.mark.parametrize(
    "region",
    [
        "a=50:61,0:5",
        np.s_[50:61, 0:5],
        np.s_[5:5, :],
        np.s_[60, 0],
        np.ones(SHAPE),
        np.zeros(SHAPE, bool),
        Region("a", Rectangle(0, 0, 2, 2), image_shape=(64, 80)),
        Region("a", Polygon(((0, 0), (5, 5), (0, 0)))),
    ],
)
def test_to_region_mask_rejects_regions_that_do_not_fit(region):
    with pytest.raises(RegionError):
        to_region_mask(region, SHAPE)


def test_region_file_round_trip_and_duplicate_names(tmp_path):
    path = tmp_path / "regions.json"
    regions = [
        Region("Blätter #1", Ellipse(1, 2, 3, 4), "#123456", SHAPE),
        parse_region("tip=polygon:0,0/0,8/8,0"),
    ]
    write_regions(path, regions)
    assert resolve_regions(["b=1,1"], path) == [*regions, parse_region("b=1,1")]
    path.write_text(path.read_text("utf-8"), "utf-16")
    assert read_regions(path) == regions
    with pytest.raises(RegionError, match="2 regions are named 'tip'"):
        resolve_regions(["tip=1,1"], path)


@pytest.mark.parametrize(
    "content",
    ["", "[]", "{}", '{"format": "cassi-regions", "version": 1, "regions": [{"name": 3}]}'],
)
def test_read_regions_rejects_other_files(tmp_path, content):
    (tmp_path / "other.json").write_text(content)
    with pytest.raises(RegionError, match="not a region file"):
        read_regions(tmp_path / "other.json")

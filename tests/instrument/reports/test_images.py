import io

import numpy as np
import pytest
from PIL import Image

from instrument.core.cube import Cube, Provenance
from instrument.formats.cubes.readers import read_provenance
from instrument.reports.colour import is_true_colour, render_cube_rgb, render_rgb
from instrument.reports.export import export_cube
from instrument.reports.summary import render_summary_png

NM = np.linspace(450, 650, 21)


def test_a_flat_spectrum_is_grey_by_the_srgb_curve():
    values = np.array([0, 0.18, 1, np.nan], np.float32)[None, :, None] * np.ones(21, np.float32)
    expected = np.array([0, 118, 255, 0])[:, None].repeat(3, axis=1)
    np.testing.assert_allclose(render_rgb(values, NM, white_level=1)[0], expected, atol=1)


def test_counts_of_white_light_in_uneven_bands_are_grey():
    nm = np.linspace(450**-2, 650**-2, 28) ** -0.5
    counts = np.gradient(nm).astype(np.float32)[None, None]
    assert np.ptp(render_cube_rgb(Cube(counts, nm, "counts/ms"))) <= 1


@pytest.mark.parametrize("bands_nm", [NM, NM + 600])
def test_blue_green_and_red_lines(bands_nm):
    lasers = np.eye(21, dtype=np.float32)[None, [18, 9, 0]]
    assert render_rgb(lasers, bands_nm)[0].argmax(axis=1).tolist() == [0, 1, 2]
    assert is_true_colour(bands_nm) == (bands_nm is NM)


def test_summary_shows_scene_and_stores_provenance(tmp_path):
    values = np.zeros((32, 64, 21), np.float32)
    values[:, :32, 16:], values[:, 32:, :4] = 1, 1
    provenance = Provenance(sample="λ " * 500, simulated=True, warnings=("Too bright.",))
    export_cube(Cube(values, NM, "counts", provenance), tmp_path / "cube.png")
    assert read_provenance(tmp_path / "cube.png") == provenance
    with Image.open(tmp_path / "cube.png") as page:
        assert [np.argmax(page.getpixel((x, 300))) for x in (150, 400)] == [0, 2]


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 900, 2), (40, 30, 21)])
@pytest.mark.parametrize("value", [0, -1, np.nan, 1e-12, 1e12])
def test_summary_renders_degenerate_cubes(shape, value):
    cube = Cube(np.full(shape, value, np.float32), NM[: shape[2]], "")
    assert Image.open(io.BytesIO(render_summary_png(cube))).format == "PNG"

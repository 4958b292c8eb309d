import csv

import numpy as np
import pandas as pd
import pytest

from instrument.core.cube import Cube, Provenance
from instrument.formats.spectra.curves import (
    RegionSpectrum,
    compute_region_spectrum,
    format_spectra_csv,
)
from instrument.formats.spectra.readers import read_spectrum
from instrument.storage import write_file
from tests.support.analysis_cubes import create_cube, create_stripes

WAVELENGTHS_NM = np.array([450.0, 550, 650])


def test_region_spectrum_skips_nan_and_counts_invalid_pixels():
    values = np.array([[[1, 5, np.nan], [3, np.nan, np.nan], [9, 9, 9]]], np.float32)
    cube = Cube(values, WAVELENGTHS_NM, "", missing=values == 3)
    spectrum = compute_region_spectrum(cube, "a=0:1,0:2")
    np.testing.assert_array_equal(spectrum.mean, [2, 5, np.nan])
    np.testing.assert_array_equal(spectrum.pixel_std, [1, 0, np.nan])
    np.testing.assert_array_equal(spectrum.invalid_fraction, [0.5, 0.5, 1])
    assert spectrum.std_error is None


@pytest.mark.parametrize("name", ["white tile", "leaf #2"])
def test_csv_has_labelled_interval_and_reads_back(tmp_path, name):
    cube = create_cube(create_stripes(), 0.01, sample="#7", notes='1,2\n3,"4')
    spectrum, path = compute_region_spectrum(cube, f"{name}=2:12,0:5"), tmp_path / "a.csv"
    write_file(path, format_spectra_csv([spectrum], cube.provenance))
    table = pd.read_csv(path, comment="#")
    low, high = spectrum.estimate.interval
    for heading, expected in (
        ("mean", spectrum.mean),
        ("pixel std", spectrum.pixel_std),
        ("95% interval low", low),
        ("95% interval high", high),
    ):
        np.testing.assert_allclose(table[f"{name} {heading} (reflectance)"], expected, rtol=1e-6)
    assert f'# region,{name},"2:12,0:5",50 pixels' in path.read_text("utf-8-sig")
    loaded = read_spectrum(path)
    assert loaded.values == pytest.approx(spectrum.mean) and loaded.unit == "reflectance"


def test_csv_has_only_the_bands_of_the_first_spectrum():
    fine_nm = np.arange(500.0, 800, 0.1)
    spectra = [
        RegionSpectrum("a", WAVELENGTHS_NM, np.ones(3)),
        RegionSpectrum("b", fine_nm, fine_nm / 100),
    ]
    lines = format_spectra_csv(spectra, Provenance()).splitlines()
    assert lines[-4:] == ["wavelength_nm,a mean,b mean", "450,1,", "550,1,5.5", "650,1,6.5"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-A1", "@SUM(1)", " =1", "a;=1", "a,=1", "a\n=1"])
def test_no_text_becomes_a_formula(text):
    spectrum = RegionSpectrum(text, WAVELENGTHS_NM, WAVELENGTHS_NM)
    lines = format_spectra_csv([spectrum], Provenance(sample=text)).splitlines()
    for separator in ",;\t":
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]
    assert len(lines) == 7

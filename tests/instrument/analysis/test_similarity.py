import numpy as np
import pytest

from instrument.analysis import RegionSpectrum, match_spectrum, read_library, write_library
from instrument.analysis.bands import AnalysisError
from instrument.analysis.library import convert_reference
from instrument.analysis.similarity import compute_similarity
from instrument.analysis.traces import scale_to_unit

WAVELENGTHS_NM = np.array([450.0, 500, 550, 600])


def create_spectrum(values, unit="", name="curve", wavelengths_nm=WAVELENGTHS_NM):
    return RegionSpectrum(name, np.asarray(wavelengths_nm, float), np.asarray(values, float), unit)


BASE = create_spectrum([0.1, 0.2, 0.3, 0.4], "reflectance")


def test_fine_spectrum_is_averaged_over_each_band_and_never_extrapolated():
    fine_nm = np.arange(470.0, 700)
    resampled = create_spectrum(fine_nm > 550, wavelengths_nm=fine_nm).resample_to(WAVELENGTHS_NM)
    assert resampled.mean == pytest.approx([np.nan, 0, 0.5, 1], abs=0.03, nan_ok=True)


def test_similarity_uses_common_bands():
    result = compute_similarity(create_spectrum([1, 0, 1, np.nan]), create_spectrum([1, 1, 0, 7]))
    assert (result.angle_deg, result.correlation) == pytest.approx((60, -0.5))
    assert result.rmse == pytest.approx((2 / 3) ** 0.5)
    assert np.isnan(compute_similarity(create_spectrum([1, 1, 1, 1]), BASE).correlation)
    assert compute_similarity(BASE, create_spectrum([1, 2], wavelengths_nm=[580, 700])) is None


def test_per_cent_is_converted_and_other_units_are_fitted_and_labelled():
    converted = scale_to_unit(BASE, create_spectrum([20, 40, 60, 80], "%"))
    assert converted.mean == pytest.approx(2 * BASE.mean) and converted.name == "curve"
    fitted = scale_to_unit(BASE, create_spectrum([20, 40, 60, 80], "counts"))
    assert fitted.mean == pytest.approx(BASE.mean) and fitted.name == "curve (scaled)"


def test_matches_are_ranked_by_angle_and_never_mix_units():
    library = [
        create_spectrum([1, 2, 3, 4], "counts/ms", "counts"),
        create_spectrum([0.4, 0.3, 0.2, 0.1], "", "reversed"),
        create_spectrum([1000, 2000, 3000, 4000], "", "unknown scale"),
        create_spectrum([20, 40, 60, 80], "%", "brighter"),
        create_spectrum([10, 20, 30, 40], "%", "same"),
    ]
    matches = match_spectrum(BASE, library)
    assert [m.name for m in matches] == ["same", "brighter", "unknown scale", "reversed", "counts"]
    expected = [0, 0.075**0.5, np.nan, 0.05**0.5, np.nan]
    assert [match.rmse for match in matches] == pytest.approx(expected, nan_ok=True)
    assert "counts/ms" in matches[-1].error_message
    with pytest.raises(AnalysisError, match="cannot be compared"):
        convert_reference(library[1], library[0])


@pytest.mark.parametrize("suffix", [".json", ".hdr"])
def test_library_round_trip(tmp_path, suffix):
    spectra = [create_spectrum([0.5, 0.25, 1, 2], "reflectance", "Blatt, {ä}"), BASE]
    write_library(tmp_path / f"library{suffix}", spectra)
    loaded = read_library(tmp_path / f"library{suffix}")
    assert [(s.name, s.unit) for s in loaded] == [(s.name, s.unit) for s in spectra]
    assert loaded[1].mean == pytest.approx(BASE.mean)

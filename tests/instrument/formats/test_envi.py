"""ENVI files as other programs write them."""

import numpy as np
import pytest
import spectral

from instrument.formats.cubes.readers import read_cube
from instrument.formats.limits import FormatError
from instrument.formats.spectra.envi_library import write_envi_library
from instrument.formats.spectra.readers import (
    AmbiguousColumnError,
    ReferenceSpectrum,
    read_spectra,
    read_spectrum,
)
from instrument.formats.spectra.wavelengths import read_wavelengths

WAVELENGTHS_NM = [420.0, 510.5, 600.0, 790.0]
VALUES = np.random.default_rng(0).integers(100, 900, (3, 5, 4)).astype("<f4")


@pytest.fixture
def write_envi(tmp_path):
    def write_files(values=VALUES, data_name="a.img", encoding="utf-8", **overrides):
        fields = dict(zip(("lines", "samples", "bands"), values.shape, strict=True))
        fields |= {"data_type": {"f": 4, "u": 12}[values.dtype.kind], "interleave": "bip"}
        fields |= {"byte_order": 0, "wavelength": "{420, 510.5,\n 600, 790}"} | overrides
        lines = [f"{k.replace('_', ' ')} = {v}" for k, v in fields.items() if v is not None]
        text = "\n".join(["ENVI", "; bands = 9", *lines]).replace("\n", "\r\n")
        (tmp_path / "a.hdr").write_bytes(text.encode(encoding))
        (tmp_path / data_name).write_bytes(values.tobytes())
        return tmp_path / "a.hdr"

    return write_files


@pytest.mark.parametrize(
    "options",
    [
        {"encoding": "cp1252", "description": "{25 °C}"},
        {"encoding": "utf-8-sig"},
        {"encoding": "utf-16"},
        {"data_name": "a"},
        {"data_name": "a.cube"},
        {"values": VALUES.astype(">u2"), "byte_order": 1},
        {"values": VALUES[:1]},
        {"values": VALUES[:, :1]},
        {"values": VALUES[:1, :1], "interleave": None},
        {"wavelength": "{4200, 5105, 6000, 7900}", "wavelength_units": "Angstroms"},
        {"wavelength": "{.42, .5105, .6, .79}", "wavelength_units": "Unknown"},
        {"wavelength": "{4.2e-7, 5.105e-7, 6e-7, 7.9e-7}", "wavelength_units": "Meters"},
    ],
    ids=lambda options: "-".join(options),
)
def test_header_variants_read_identically(write_envi, options):
    path = write_envi(**options)
    for name in (path.name, options.get("data_name", "a.img")):
        cube = read_cube(path.with_name(name))
        np.testing.assert_array_equal(cube.values, options.get("values", VALUES))
        assert cube.wavelengths_nm.tolist() == read_wavelengths(path).tolist() == WAVELENGTHS_NM


def test_gain_offset_band_widths_and_bad_bands_are_applied(write_envi):
    path = write_envi(
        VALUES.astype("<u2"),
        data_gain_values="{0.5, 2, 1, 0.25}",
        data_offset_values="{-3, 0, 7, 1}",
        wavelength="{.42, .5105, .6, .79}",
        fwhm="{.01, .01, .02, .03}",
        bbl="{1, 1, 0, 1}",
    )
    cube = read_cube(path)
    np.testing.assert_array_equal(cube.values, VALUES * [0.5, 2, 1, 0.25] + [-3, 0, 7, 1])
    np.testing.assert_allclose(cube.fwhm_nm, [10, 10, 20, 30])
    assert cube.missing[0, 0].tolist() == [False, False, True, False]


@pytest.mark.parametrize("dtype", ["f4", "u2"])
def test_absent_byte_order_is_little_endian_unless_values_disagree(write_envi, dtype):
    cube = read_cube(write_envi(VALUES.astype(f"<{dtype}"), byte_order=None))
    np.testing.assert_array_equal(cube.values, VALUES)
    assert "little-endian" in cube.provenance.assumptions[0]
    with pytest.raises(FormatError, match="byte order = 1"):
        read_cube(write_envi(VALUES.astype(f">{dtype}"), byte_order=None))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"wavelength": "{1, 2, 3, 4}", "wavelength_units": "Index"}, "one wavelength for each"),
        ({"wavelength": "{1, 2, 3, 4}"}, "one wavelength for each"),
        ({"wavelength": "{4200, 5105, 6000, 7900}"}, "may be ångströms"),
        ({"data_gain_values": "{0,5, 2, 1, 1}"}, "5 values, expected 4"),
        ({"interleave": None}, "interleave = bsq"),
        ({"samples": None}, "samples = N"),
        ({"data_type": 12}, "longer than"),
        ({"wavelength": "{420, 510"}, "no closing brace"),
    ],
)
def test_incomplete_header_error_names_the_line(write_envi, options, expected_message):
    with pytest.raises(FormatError, match=expected_message) as error:
        read_cube(write_envi(**options))
    assert "damaged" not in str(error.value)


def test_one_pixel_is_a_spectrum_and_an_image_is_not(write_envi):
    path = write_envi(VALUES[:1, :1], "a.spec", band_names="{1, 2, 3, 4}")
    for name in ("a.hdr", "a.spec"):
        assert read_spectrum(path.with_name(name)).values.tolist() == VALUES[0, 0].tolist()
    with pytest.raises(FormatError, match="not a spectrum"):
        read_spectrum(write_envi())


def test_library_of_spectral_python_is_read_by_name(tmp_path):
    header = {"wavelength": WAVELENGTHS_NM, "spectra names": ["white tile", "leaf", "soil"]}
    spectral.envi.SpectralLibrary(VALUES[:, 0], header).save(str(tmp_path / "library"))
    assert [s.column for s in read_spectra(tmp_path / "library.sli")] == header["spectra names"]
    assert read_spectrum(tmp_path / "library.hdr", "Leaf").values.tolist() == VALUES[1, 0].tolist()
    with pytest.raises(AmbiguousColumnError) as error:
        read_spectrum(tmp_path / "library.hdr")
    assert error.value.columns == {1: "white tile", 2: "leaf", 3: "soil"}


def test_written_library_round_trips_and_opens_in_spectral_python(tmp_path):
    spectra = [
        ReferenceSpectrum(np.array(WAVELENGTHS_NM), VALUES[0, 0], "%", "Blätter, {dry}"),
        ReferenceSpectrum(np.array([420.0, 700]), np.array([1.0, 2]), "%", "soil"),
    ]
    write_envi_library(tmp_path / "library.hdr", spectra)
    for actual, expected in zip(read_spectra(tmp_path / "library.hdr"), spectra, strict=True):
        assert (actual.column, actual.unit) == (expected.column, "%")
        assert actual.wavelengths_nm.tolist() == expected.wavelengths_nm.tolist()
        assert actual.values.tolist() == expected.values.tolist()
    library = spectral.envi.open(str(tmp_path / "library.hdr"))
    assert (library.names[1], library.spectra[1, 3]) == ("soil", 2)

"""JCAMP-DX and CGATS files."""

import numpy as np
import pytest

from instrument.formats.limits import FormatError
from instrument.formats.spectra.readers import AmbiguousColumnError, read_spectra, read_spectrum

WAVELENGTHS_NM = [400, 410, 420, 430, 440, 450]
VALUES = [1.0, 1.2, 1.4, 1.6, 1.6, -0.3]
HEADER = "##TITLE= a\n##JCAMP-DX=4.24 $$ comment\n##XUNITS= NANOMETERS\n##YUNITS= REFLECTANCE\n"
EVEN_AXIS = "##YFACTOR=0.1\n##FIRSTX=400\n##LASTX=450\n##NPOINTS=6\n##XYDATA=(X++(Y..Y))\n"
PAIRS = "".join(f"{x:.1f}, {y}\n" for x, y in zip(WAVELENGTHS_NM, VALUES, strict=True))


@pytest.fixture
def write_text(tmp_path):
    def write_file(text):
        (tmp_path / "spectrum.jdx").write_text(text, encoding="utf-8")
        return tmp_path / "spectrum.jdx"

    return write_file


JCAMP_FORMS = {
    "AFFN": EVEN_AXIS + "400 10 12 14 $$ first line\n430 16 16 -3\n",
    "PAC": EVEN_AXIS + "400+10+12+14+16+16-3\n",
    "SQZ": EVEN_AXIS + "400A0A2A4\n430A6A6c\n",
    "SQZ with DUP": EVEN_AXIS + "400A0A2A4A6Tc\n",
    "DIFDUP": EVEN_AXIS + "400A0KU\n430A6%j9\n450c\n",
    "pairs": "##XYPOINTS= (XY..XY)\n" + PAIRS,
    "decimal commas": "##XYDATA=(XY..XY)\n" + PAIRS.replace(".", ","),
    "factors": "##X_FACTOR=10\n##YFACTOR=0,1\n##XY POINTS=( XY..XY )\n"
    "40,10; 41,12; 42,14\n43,16 44,16 45,-3\n",
    "micrometres": "##XUNITS=MICROMETERS\n##XFACTOR=.001\n##XYPOINTS=(XY..XY)\n" + PAIRS,
}


@pytest.mark.parametrize("name", JCAMP_FORMS)
def test_jcamp_forms_parse_identically(write_text, capsys, name):
    spectrum = read_spectrum(write_text(HEADER + JCAMP_FORMS[name] + "##END=\n"))
    np.testing.assert_allclose(spectrum.wavelengths_nm, WAVELENGTHS_NM)
    np.testing.assert_allclose(spectrum.values, VALUES)
    assert (spectrum.unit, capsys.readouterr().out) == ("REFLECTANCE", "")


def test_processed_block_is_the_default(write_text):
    blocks = [
        f"##TITLE={title}\n##XUNITS=NM\n##YFACTOR={factor}\n##XYPOINTS=(XY..XY)\n{PAIRS}##END=\n"
        for title, factor in (("DARK", 3), ("PROCESSED", 1), ("REFERENCE", 2))
    ]
    path = write_text("##TITLE=a\n##DATA TYPE=LINK\n##BLOCKS=3\n" + "".join(blocks) + "##END=\n")
    assert read_spectrum(path).values.tolist() == VALUES
    assert read_spectrum(path, "reference").values[0] == 2


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        (EVEN_AXIS + "400 10 12 14\n", "3 readable values, expected 6"),
        (EVEN_AXIS + "400A0KU\n430A7%j9\n", "check values"),
        (EVEN_AXIS + "400A0s99999999\n", "repeat counts"),
        (EVEN_AXIS.replace("=6", "=6000000000") + "400 1\n", "size limit"),
        ("##XYPOINTS=(XY..XY)\n" + PAIRS.replace("1.4", "1.A"), "5 readable values"),
        ("##XUNITS=SECONDS\n##XYPOINTS=(XY..XY)\n" + PAIRS, "XUNITS=SECONDS"),
        ("##PEAK TABLE=(XY..XY)\n" + PAIRS, "peak table"),
    ],
)
def test_invalid_jcamp_error_names_the_cause(write_text, body, expected_message):
    with pytest.raises(FormatError, match=expected_message):
        read_spectrum(write_text(HEADER + body + "##END=\n"))


@pytest.mark.parametrize("prefix", ["nm", "SPECTRAL_NM", "SPEC_"])
def test_cgats_samples_are_selected_by_name(write_text, prefix):
    fields = " ".join(f"{prefix}{wavelength_nm}" for wavelength_nm in WAVELENGTHS_NM)
    path = write_text(
        f"CGATS.17\nBEGIN_DATA_FORMAT\nSAMPLE_ID SAMPLE_NAME LAB_L {fields}\nEND_DATA_FORMAT\n"
        "BEGIN_DATA\n1 A1 50 1 1 1 1 1 1\n"
        f'2 "dark skin" 40 {" ".join(map(str, VALUES))}\nEND_DATA\n'
    )
    spectrum = read_spectrum(path, "dark skin")
    assert (spectrum.wavelengths_nm.tolist(), spectrum.values.tolist()) == (WAVELENGTHS_NM, VALUES)
    assert len(read_spectra(path)) == 2
    with pytest.raises(AmbiguousColumnError, match="1 A1, 2 dark skin"):
        read_spectrum(path)

import numpy as np
import pytest
from scipy.io import savemat

from instrument.formats.limits import FormatError
from instrument.formats.spectra.wavelengths import read_wavelengths, space_as_prism

WAVELENGTHS_NM = [453.3, 457.6, 462.0, 466.8]


@pytest.mark.parametrize(
    "text",
    [
        "453.3\n457.6\n462\n466.8",
        "\ufeffBench 2, March\r\n\r\nWAVELENGTH\r\n453,3\r\n457,6\r\n462\r\n466,8\r\n",
        "453,300\n457,600\n462,000\n466,800\n",
        "453.3 nm\n457.6 nm\n462 nm\n466.8 nm\n",
        "453.3, 457.6, 462.0, 466.8\n",
        "[453.3, 457.6, 462.0, 466.8]\n",
        "Band centres\n453,3;457,6;462;466,8\n",
        "453,3 457,6 462 466,8",
        "1,453.3\n2,457.6\n3,462.0\n4,466.8\n",
        "band;nm;fwhm\n0;453,3;4\n1;457,6;4\n2;462;5\n3;466,8;5\n",
        "2026-01\n453.3\n457.6\n462.0\n466.8\n04.01.2026\n",
        "S01\n453.3\n457.6\n462.0\n466.8\n4 bands\n",
        ",0\n0,453.3\n1,457.6\n2,462.0\n3,466.8\n",
        "#centres\n453.3\n457.6\n462.0\n466.8\n-----\n",
        "4 bands\n453.3\n457.6\n462.0\n466.8\n",
        "4 bands\n1 453.3\n2 457.6\n3 462.0\n4 466.8\n",
        "4.533e+02\n4.576e+02\n4.62e+02\n4.668e+02\n",
        "wavelength (\xb5m)\n0.4533\n0.4576\n0.462\n0.4668\n",
    ],
)
def test_list_variants_parse_identically(tmp_path, text):
    (tmp_path / "nm.txt").write_bytes(text.encode())
    assert read_wavelengths(tmp_path / "nm.txt").tolist() == WAVELENGTHS_NM


@pytest.mark.parametrize("text", ["450,550,650", "450\n550\n650", "1,450\n2,550\n3,650"])
def test_integer_wavelengths_parse(tmp_path, text):
    (tmp_path / "nm.txt").write_text(text)
    assert read_wavelengths(tmp_path / "nm.txt").tolist() == [450, 550, 650]


def test_named_vector_is_read_from_array_file(tmp_path):
    savemat(tmp_path / "bench.mat", {"lambda": WAVELENGTHS_NM, "gains": [1, 2], "mask": np.eye(3)})
    assert read_wavelengths(tmp_path / "bench.mat").tolist() == WAVELENGTHS_NM


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("none\n", "lists no wavelengths"),
        ("450\n470\n460\n480\n", "460 follows 470"),
        ("450\n460\n460\n480\n", "460 follows 460"),
        ("1\n2\n3\n", "contains wavelengths"),
        ("45O\n460\n470\n480\n", "Line 1 .* '45O'"),
        ("nm\n450\n460\n47o\n480\n490\n500\n", "Line 4 .* '47o'"),
        ("450.5\n460.5\n470.5\n480..5\n", r"Line 4 .* '480\.\.5'"),
        ("1;45O,5\n2;460,5\n3;470,5\n4;480,5\n", "Line 1 .* '45O,5'"),
        ("450, 460, 470, 48O", "'48O'"),
        ("band,nm\n1,\n2,460.5\n3,470.5\n4,480.5\n", "Line 2 .* ''"),
        ("band,nm\n1,about 450\n2,460.5\n3,470.5\n4,480.5\n", "Line 2 .* 'about 450'"),
        ("450\n460\n470\nNaN\n490\n", "Line 4 .* 'NaN'"),
        ("#REF!\n460\n470\n480\n", "Line 1 .* '#REF!'"),
    ],
)
def test_invalid_list_error_names_the_line(tmp_path, text, expected_message):
    (tmp_path / "nm.txt").write_text(text)
    with pytest.raises(FormatError, match=expected_message):
        read_wavelengths(tmp_path / "nm.txt")


def test_prism_spacing_is_even_in_inverse_square():
    nm = space_as_prism(450, 650, 3)
    assert nm[[0, 2]].tolist() == [450, 650]
    assert nm[1] == pytest.approx(523.24, abs=0.01)

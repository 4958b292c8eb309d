import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from instrument.formats.limits import MAX_TEXT_BYTES, FormatError
from instrument.formats.spectra.readers import read_spectrum
from tests.support.cli import run_cli

WAVELENGTHS_NM = [400.5, 410.25, 420.0, 1430.75]
VALUES = [1.5, -0.125, 2000.25, 12.0]


def format_rows(pattern, mark=".", order=slice(None)):
    lines = [
        pattern.format(nm=str(nm).replace(".", mark), v=str(v).replace(".", mark), i=i)
        for i, (nm, v) in enumerate(zip(WAVELENGTHS_NM, VALUES, strict=True))
    ]
    return "\n".join(lines[order]) + "\n"


@pytest.fixture
def write_text(tmp_path):
    def write_file(text, encoding="utf-8"):
        path = tmp_path / "spectrum.txt"
        path.write_bytes(text.encode(encoding))
        return path

    return write_file


TABLE_VARIANTS = {
    "commas": (format_rows("{nm},{v}"), ""),
    "commas and spaces": (format_rows("{nm}, {v},"), ""),
    "decimal commas": (format_rows("{nm};{v}", ","), ""),
    "quoted decimal commas": (format_rows('"{nm}","{v}"', ","), ""),
    "spaces": ("Wavelength (nm)  Reflectance (%)\n" + format_rows("  {nm}   {v}", ","), "%"),
    "descending": (format_rows("{nm}\t{v}", order=slice(None, None, -1)), ""),
    "old Mac line ends": (format_rows("{nm}\t{v}").replace("\n", "\r"), ""),
    "byte order mark": ("\ufeff" + format_rows("{nm},{v}").replace("\n", "\r\n\r\n"), ""),
    "title with numbers": ("Run 7\n12;2024\nTime;100\n\nnm;R [%]\n" + format_rows("{nm};{v}"), "%"),
    "footer": (format_rows("{nm};{v}") + "Mean;503.4\nend\n1;2\n", ""),
    "heading as a comment": ("# wavelength value[V]\n" + format_rows("{nm} {v}"), "V"),
    "row index": (",wavelength,value\n" + format_rows("{i},{nm},{v}"), ""),
    "row index, no heading": (format_rows("{i},{nm},{v}"), ""),
    "columns swapped": ("SIGNAL,WAVELENGTH\n" + format_rows("{v},{nm}"), ""),
    "empty first column": (";nm;value\n" + format_rows(";{nm};{v}"), ""),
    "units in the cells": (format_rows("{nm} nm;{v} %"), "%"),
    "raw columns too": (
        "Wave ;Dark ;Ref ;Sample ;Absorbance\n[nm] ;[counts];[counts];[counts];[A.U.]\n\n"
        + format_rows("{nm};5;900;40;{v}"),
        "A.U.",
    ),
    "no processed column": ("Wave;Sample;Dark;Reference\n" + format_rows("{nm};{v};5;900"), ""),
    "unit given twice": ("Wavelength,R (%)\nnm,%\n" + format_rows("{nm},{v}"), "%"),
    "single letters": ("W\tD\tR\tS\tP\n" + format_rows("{nm}\t5\t900\t40\t{v}"), ""),
    "with uncertainty": ("nm,Reflectance,Reflectance error\n" + format_rows("{nm},{v},0.1"), ""),
    "thousands": ('400.5,1.5\n410.25,-0.125\n420,"2,000.25"\n"1,430.75",12\n', ""),
    "spaced thousands": ("400,5;1,5\n410,25;\u22120,125\n420;2\xa0000,25\n1 430,75;12\n", ""),
    "three decimals": ("400,500;1,500\n410,250;-0,125\n420,000;2000,250\n1430,750;12,000\n", ""),
    "micrometres": ("um,v\n.4005,1.5\n0.41025,-.125\n0.42,2.00025E3\n1.43075,12\n", ""),
    "angstroms": ("Wavelength (A);v\n4005;1.5\n4102.5;-.125\n4200;2000.25\n14307.5;12\n", ""),
    "across": ("nm,400.5,410.25,420,1430.75\nR (%),1.5,-0.125,2000.25,12\n", "%"),
    "blank readings": ("390,NaN\n395,\n" + format_rows("{nm},{v}") + "1500,#DIV/0!\n", ""),
}


@pytest.mark.parametrize("name", TABLE_VARIANTS)
def test_table_variants_parse_identically(write_text, name):
    text, unit = TABLE_VARIANTS[name]
    spectrum = read_spectrum(write_text(text))
    assert spectrum.wavelengths_nm.tolist() == WAVELENGTHS_NM
    assert spectrum.values.tolist() == VALUES
    assert spectrum.unit == unit


def test_non_utf8_title_is_skipped(write_text):
    spectrum = read_spectrum(
        write_text("Espectr\xf3metro\0\0\n" + format_rows("{nm}\t{v}", ","), "latin-1")
    )
    assert spectrum.values.tolist() == VALUES


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "no table"),
        ("400\n410\n420\n", "no table"),
        ("nm,leaf,soil\n" + format_rows("{nm},{v},7"), "2 leaf, 3 soil"),
        ("400\t1,234\n410\t2,345\n", "decimals or thousands"),
        ("400;987\n410;1.234\n", "decimals or thousands"),
        ("nm,value\n" + format_rows("{nm},{v}", ","), "comma there may be"),
        ("400,5,1,5\n410,5,2,5\n420,5,7,5\n", "several columns"),
        ("400;1.5\n410;2,5\n420;3.5\n", "Line 2"),
        ("400,1\n410,1O\n420,3\n430,4\n", "Line 2"),
        (format_rows("{nm},{v}") + "dark\n" + format_rows("{nm},0.5"), "several spectra"),
        (
            "A\n" + format_rows("{nm},{v}") + "B,\nID,1,2\n" + format_rows("{nm},1"),
            "table starts on line 8",
        ),
        (
            "".join(f"{nm},1\n" for nm in [*range(400, 500, 10), *range(405, 500, 10)]),
            "several spectra",
        ),
        ("4000,1\n5000,2\n6000,3\n", "may be ångströms"),
        ("0.4,1\n0.5,2\n0.6,3\n", "micrometres"),
        ("Wavenumber (cm-1),A\n" + format_rows("{nm},{v}"), "against wavelength"),
        ("0,500\n1,700\n2,600\n3,800\n4,650\n", "against wavelength"),
    ],
)
def test_ambiguous_table_error_names_the_cause(write_text, text, expected_message):
    with pytest.raises(FormatError, match=expected_message):
        read_spectrum(write_text(text))


def test_column_and_decimal_resolve_ambiguity(write_text):
    path = write_text("nm\tleaf\tsoil\n400\t1,234\t5\n410\t2,345\t6\n420\t\t7\n")
    result = run_cli("spectrum", path, "--json", "--column", "Leaf", "--decimal", "comma")
    assert result.json == {"wavelengths_nm": [400, 410], "values": [1.234, 2.345], "unit": ""}
    assert "no reading: 1" in result.err
    assert read_spectrum(path, "2", ".").values.tolist() == [1234, 2345]
    assert "3 readings from 400 to 420 nm" in run_cli("spectrum", path, "--column", "3").out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_unit_survives_every_encoding(write_text, encoding):
    path = write_text("nm\tIrradiance [µW/cm²/nm]\r\n" + format_rows("{nm}\t{v}"), encoding)
    spectrum = read_spectrum(path)
    assert (spectrum.values.tolist(), spectrum.unit) == (VALUES, "µW/cm²/nm")


def test_saved_copy_needs_no_options(write_text, tmp_path):
    path = write_text("nm\tleaf [%]\tsoil\n400\t1,234\t5\n410\t2,345\t6\n")
    options = ("--column", "leaf", "--decimal", "comma", "--out", tmp_path / "leaf.csv")
    assert run_cli("spectrum", path, *options).status == 0
    spectrum = read_spectrum(tmp_path / "leaf.csv")
    assert (spectrum.values.tolist(), spectrum.unit) == ([1.234, 2.345], "%")


def test_oversized_text_file_is_rejected(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    assert "size limit" in run_cli("spectrum", tmp_path / "big.csv").err


@pytest.mark.parametrize(
    ("name", "count", "ends_nm", "at_nm", "value"),
    [
        ("avantes.ttt", 401, [300, 700], 550, 9.9329),
        ("avasoft8.txt", 401, [300, 700], 550, 8.13884),
        ("oceanview.txt", 2389, [187.92, 2116.5], 550.03, 5.3617),
        ("plain.csv", 1994, [299.99, 700.03], 550.02, 13.059),
        ("spectrasuite.txt", 3648, [178.65, 888.37], 549.99, 8.775),
        ("spectrasuite-spanish.txt", 2048, [190.74, 889.44], 549.95, 35.56),
    ],
)
def test_real_spectrometer_exports_parse(shared_data, name, count, ends_nm, at_nm, value):
    spectrum = read_spectrum(shared_data / "spectrometer-exports" / name)
    assert len(spectrum.values) == count
    assert spectrum.wavelengths_nm[[0, -1]].tolist() == ends_nm
    assert spectrum.values[spectrum.wavelengths_nm == at_nm].tolist() == [value]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.lists(st.sampled_from([*',;\t "\n\n\n.-e#[%', "400", "512.5", "3", "nm"]), max_size=40))
def test_arbitrary_text_parses_or_raises_format_error(tmp_path_factory, tokens):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_text("".join(tokens), encoding="utf-8")
    try:
        spectrum = read_spectrum(path)
    except FormatError as error:
        assert str(path) in str(error)
    else:
        assert np.isfinite(spectrum.values).all()
        assert (np.diff(spectrum.wavelengths_nm) >= 0).all()

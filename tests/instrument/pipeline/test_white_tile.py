import pytest

from instrument.errors import InstrumentError
from instrument.pipeline.white_tile import read_tile_certificate
from tests.support.rigs import DirectRig

CALIBRATION = DirectRig().calibration


def read_curve(tmp_path, text):
    (tmp_path / "tile.txt").write_text(text)
    return read_tile_certificate(tmp_path / "tile.txt").average_bands(CALIBRATION)


@pytest.mark.parametrize(
    "text", ["400 0.9\n700 0.99\n", "400,90\n700,99\n", "nm\tReflectance (%)\n700\t99\n400\t90\n"]
)
def test_fractions_and_per_cent_give_equal_reflectance(tmp_path, text):
    expected = 0.9 + 0.09 * (CALIBRATION.wavelengths_nm - 400) / 300
    assert read_curve(tmp_path, text) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("500 99\n700 99\n", "covers 500 to 700 nm"),
        ("400 31000\n700 42000\n", "no tile's reflectance"),
        ("nm,R (%)\n400,0.99\n700,0.98\n", "no tile's reflectance"),
        ("400 0.004\n700 0.005\n", "no tile's reflectance"),
    ],
    ids=["short", "counts", "fractions-called-per-cent", "absorbance"],
)
def test_implausible_curve_is_refused(tmp_path, text, message):
    with pytest.raises(InstrumentError, match=message):
        read_curve(tmp_path, text)

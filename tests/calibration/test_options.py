import pytest

from calibration import CalibrationError
from calibration.options import CalibrationOptions


def test_sweep_holds_out_one_inner_line():
    options = CalibrationOptions((650, 600, 550, 500, 450))
    assert (options.reference_nm, options.held_out_nm) == (550, 600)
    assert options.fitted_nm == [450, 500, 550, 650]


def test_three_lines_are_all_fitted():
    options = CalibrationOptions((635, 450, 532))
    assert (options.reference_nm, options.held_out_nm) == (532, None)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"lines_nm": (450, 532, 532)}, "532 nm is listed twice"),
        ({"check_line_nm": 450}, "450 nm is listed twice"),
        ({"lines_nm": (532,)}, "needs two lines"),
        ({"lines_nm": (0.45, 0.635)}, "nanometres"),
        ({"lines_nm": (450, float("nan"))}, "nanometres"),
        ({"range_nm": (650, 450)}, "range is empty"),
        ({"bands": 1}, "2 or more"),
        ({"field": (8, 256)}, "too small"),
    ],
)
def test_invalid_options_raise(fields, expected_message):
    with pytest.raises(CalibrationError, match=expected_message):
        CalibrationOptions(**{"lines_nm": (450, 635), **fields})

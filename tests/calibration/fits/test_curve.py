import numpy as np
import pytest

from calibration.fits.curve import diagnose_lines, fit_curve, is_prism_dispersion

# Band centres of the TSA-Net bench (Meng, Ma and Yuan, 2020), two pixels apart.
REAL_NM = np.array([453.3, 466.8, 481.6, 498.0, 516.2, 536.5, 558.6, 584.3, 614.4, 648.1])
REAL_PX = 6.0 * np.arange(10)


def compute_crown_glass_shift_px(nm):
    """Evaluate Sellmeier's formula for N-BK7, scaled to about 54 pixels over 450 to 650 nm."""
    square = (np.asarray(nm) / 1000) ** 2
    terms = ((1.03961212, 0.00600069867), (0.231792344, 0.0200179144), (1.01046945, 103.560653))
    return -5000 * np.sqrt(1 + sum(b * square / (square - c) for b, c in terms))


def test_three_lines_reproduce_published_curve():
    lines = [0, 5, 9]
    curve = fit_curve(REAL_NM[lines], REAL_PX[lines], reference_nm=453.3)
    assert curve.verified
    assert curve.compute_shift_px(REAL_NM) == pytest.approx(REAL_PX, abs=0.25)
    assert curve.compute_wavelength_nm(curve.compute_shift_px(REAL_NM)) == pytest.approx(REAL_NM)


@pytest.mark.parametrize("nm", [(450, 532, 635), (405, 532, 850), range(450, 651, 10)])
def test_crown_glass_dispersion_is_accepted(nm):
    assert is_prism_dispersion(np.array(nm), compute_crown_glass_shift_px(nm))


def test_three_lines_follow_crown_glass():
    nm, between = np.array([450, 532, 635]), np.linspace(450, 635)
    curve = fit_curve(nm, compute_crown_glass_shift_px(nm), reference_nm=532)
    expected = compute_crown_glass_shift_px(between) - compute_crown_glass_shift_px(532)
    assert curve.compute_shift_px(between) == pytest.approx(expected, abs=0.25)


@pytest.mark.parametrize("nm", [(450, 635), (450, 630, 635)])
def test_lines_that_cannot_test_the_curve_leave_it_unverified(nm):
    assert not fit_curve(np.array(nm), compute_crown_glass_shift_px(nm), nm[0]).verified


def test_one_mistyped_line_of_a_sweep_is_named():
    stated_nm = REAL_NM.copy()
    stated_nm[6] = 568.6
    assert not is_prism_dispersion(stated_nm, REAL_PX)
    assert "if the line given as 568.6 nm were 559 nm." in diagnose_lines(stated_nm, REAL_PX)

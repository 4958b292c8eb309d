import numpy as np

from calibration.fits.area import find_largest_rectangle


def test_the_largest_rectangle_in_a_diamond_is_its_square():
    y, x = np.indices((41, 61))
    assert find_largest_rectangle(abs(y - 20) + abs(x - 30) <= 20) == (10, 20, 21, 21)


def test_an_empty_region_has_no_rectangle():
    assert find_largest_rectangle(np.zeros((5, 5), bool)) == (0, 0, 0, 0)

import json

import numpy as np
import pytest

from instrument.core.cube import Cube
from instrument.core.target_error import ErrorTarget
from instrument.errors import InstrumentError

LEFT, RIGHT = np.s_[:, :16], np.s_[:, 48:]


def create_cube(scale=1.0, unit="reflectance"):
    """Values of 0.5, with fully correlated errors of 0.005 on the left and 0.02 on the right."""
    values = np.full((32, 64, 3), 0.5 * scale, np.float32)
    std = np.where(np.arange(64)[:, None] < 32, 0.01, 0.04).astype(np.float32) * values
    return Cube(values, np.array([450.0, 550, 650]), unit, std=std)


def test_worst_region_decides():
    assert ErrorTarget(0.02, [LEFT]).evaluate(create_cube(), 2).is_met
    status = ErrorTarget(0.02, {"paper": LEFT, "ink": RIGHT}).evaluate(create_cube(), 2)
    assert status.region_errors == pytest.approx({"paper": 0.0098, "ink": 0.0392})
    assert not status.is_met and not status.is_final
    assert "0.0392 in 'ink'" in status.format_message()


def test_without_regions_the_whole_image_counts():
    assert ErrorTarget(0.02).evaluate(create_cube(), 1).error == pytest.approx(0.0392)


def test_error_of_a_cube_in_counts_is_relative_to_the_peak():
    status = ErrorTarget(0.02, LEFT).evaluate(create_cube(4000, "counts/ms"), 1)
    assert status.error == pytest.approx(0.0196) and "of the peak" in status.format_message()


@pytest.mark.parametrize(
    ("target_error", "max_shots", "expected_counts"),
    [
        (0.035, 24, [1, 2, 3, 4, 6, 8, 12, 16, 24]),
        (0.001, 24, [1, 2, 4, 8, 16, 24]),
        (0.001, 5, [1, 2, 4, 5]),
    ],
)
def test_unmet_target_ends_at_max_shots_and_says_so(target_error, max_shots, expected_counts):
    target = ErrorTarget(target_error, "ink=0:32,48:64", max_shots)
    statuses = [target.evaluate(create_cube(), target.first_shot_count)]
    while not statuses[-1].is_final:
        statuses.append(target.evaluate(create_cube(), statuses[-1].next_shot_count))
    assert [status.shot_count for status in statuses] == expected_counts
    assert "NOT met" in statuses[-1].format_message() and statuses[-1].to_dict()["met"] is False


def test_region_without_valid_voxels_never_meets_the_target():
    cube = create_cube()
    cube.values[LEFT] = np.nan
    status = ErrorTarget(0.5, [LEFT]).evaluate(cube, 1)
    assert not status.is_met
    assert json.loads(json.dumps(status.to_dict(), allow_nan=False))["error"] is None


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((0,), "target_error"),
        ((2,), "use 0.02"),
        ((float("nan"),), "target_error"),
        ((0.02, None, 0), "max_shots"),
        ((0.02, ["a=1,1", "a=2,2"]), "named 'a'"),
    ],
)
def test_invalid_target_is_rejected(arguments, expected_message):
    with pytest.raises(InstrumentError, match=expected_message):
        ErrorTarget(*arguments)

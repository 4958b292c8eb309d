"""Test patterns, as mirrors to command. They are None on a bench with a fixed mask."""

import numpy as np
from numpy.typing import NDArray

from calibration.mask import MaskRenderer
from calibration.resampling import CubicInterpolator
from calibration.state import CalibrationState, require_result

Pattern = NDArray[np.bool_]

_TEST_CELL_PX = 3.0


def create_uniform_pattern(state: CalibrationState, is_open: bool) -> Pattern | None:
    """Return the pattern that opens, or closes, every mirror."""
    if not state.aperture.programmable:
        return None
    return np.full(state.aperture.shape, is_open != state.inverted)


def create_checkerboards(state: CalibrationState) -> tuple[Pattern | None, Pattern | None]:
    """Return a coarse checkerboard and its complement, which do not depend on the polarity."""
    if not state.aperture.programmable:
        return None, None
    side = max(1, min(state.aperture.shape) // 12)
    rows, columns = (np.arange(length) // side % 2 for length in state.aperture.shape)
    board = rows[:, None] != columns
    return board, ~board


def create_random_pattern(state: CalibrationState) -> Pattern | None:
    """Return random cells of about three sensor pixels, the same on every call."""
    if not state.aperture.programmable:
        return None
    side = max(1, round(_TEST_CELL_PX / compute_pixels_per_mirror(state)))
    rows, columns = (np.arange(length) // side for length in state.aperture.shape)
    cells = np.random.default_rng(1).random((rows[-1] + 1, columns[-1] + 1)) < 0.5
    return cells[np.ix_(rows, columns)]


def predict_pattern_image(
    state: CalibrationState, pattern: Pattern | None, mirrors: NDArray
) -> NDArray[np.float32]:
    """Return the predicted image of `pattern` at `mirrors` (2, H, W), without fall-off."""
    model = require_result(state.mask)
    if model.image is not None:
        return CubicInterpolator(mirrors, model.image.shape)(model.image.astype(np.float32))
    mirrors = np.clip(mirrors, -8, max(state.aperture.shape) + 8)
    centre = mirrors[:, mirrors.shape[1] // 2, mirrors.shape[2] // 2]
    blur = np.full(mirrors.shape[1:], model.blur_variance(centre)[0], np.float32)
    render = MaskRenderer(model, state.aperture.shape, mirrors, blur, np.ones_like(blur))
    return render(require_result(pattern))


def compute_pixels_per_mirror(state: CalibrationState) -> float:
    """Return the magnification at the centre of the map, in sensor pixels per mirror."""
    mapping = require_result(state.sensor_to_mirror)
    return float(abs(np.linalg.det(mapping.compute_jacobian(mapping.centre))) ** -0.5)


def choose_tile_side(state: CalibrationState) -> int:
    """Return a side, in sensor pixels, that holds enough of the pattern for a local fit."""
    return 8 * int(np.clip(round(1.25 * state.feature_px), 4, 16))

import numpy as np
import pytest

from calibration import Calibration, store
from calibration.roi import RoiRectifier


@pytest.mark.parametrize(("top", "left"), [(0, 0), (70, 101), (192, 192)])
def test_roi_matches_slice_of_full_frame(top, left):
    calibration = Calibration.load(store.get_shipped_path("crooked"))
    raw = np.random.default_rng(0).integers(0, 4000, calibration.camera.shape, dtype=np.uint16)
    full_frame = calibration.rectify(raw, 5000, 3.0)
    roi_frame = RoiRectifier(calibration, top, left, 64).rectify(raw, 5000, 3.0)
    np.testing.assert_allclose(
        roi_frame, full_frame[top : top + 64, left : left + 64 + 54], atol=0.2
    )

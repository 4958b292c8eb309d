"""The calibration of an ideal bench, built from design values."""

import numpy as np

from calibration.dark import DarkModel
from calibration.devices import ApertureRecord, CameraRecord
from calibration.geometry import CubeGrid, DispersionCurve, Geometry
from calibration.mask import MaskModel
from calibration.model import Calibration
from calibration.polynomial import Polynomial2D

_RANGE_NM = (450.0, 650.0)
_REFERENCE_NM = 550.0
_STEP = 2


def build_nominal_calibration(
    camera: object,
    aperture: object,
    shape: tuple[int, int] = (256, 256),
    band_count: int = 28,
    dispersion_px: float = 54.6,
    blur_px: float = 0.5,
    leakage: float = 0.01,
    black_counts: float = 32.0,
) -> Calibration:
    """Build the calibration of a bench that images mirror (r, c) onto pixel (r, c) at 550 nm.

    `camera` and `aperture` are the drivers' info, and dispersion runs to the right. The defaults
    are the design values of the simulator's `aligned` preset.
    """
    blue, red, reference = ((1000 / nm) ** 2 for nm in (*_RANGE_NM, _REFERENCE_NM))
    slope = dispersion_px / (red - blue)
    curve = DispersionCurve([-slope * reference, slope], list(_RANGE_NM), verified=True)
    camera_record = CameraRecord.from_info(camera)
    pixel_px = dispersion_px / (_STEP * (band_count - 1))
    first_shift_px = float(curve.compute_shift_px(_RANGE_NM[0]))
    top = (camera_record.shape[0] - 1 - pixel_px * (shape[0] - 1)) / 2
    left = (
        camera_record.shape[1] - 1 - pixel_px * (shape[1] - 1) - dispersion_px
    ) / 2 - first_shift_px
    zero = np.zeros((1, 1), np.float32)
    return Calibration(
        created_utc="1970-01-01T00:00:00Z",
        camera=camera_record,
        aperture=ApertureRecord.from_info(aperture),
        dark=DarkModel(
            zero + black_counts, zero, zero, np.zeros(0, np.int32), read_noise_counts=0.0
        ),
        settle_s=0.0,
        geometry=Geometry(Polynomial2D.create_identity(), Polynomial2D.create_identity(), curve),
        grid=CubeGrid((top, left), pixel_px, shape, band_count, _STEP, _STEP, first_shift_px),
        mask=MaskModel(
            False,
            leakage,
            Polynomial2D.from_constant(1),
            Polynomial2D.from_constant(blur_px**2 + 1 / 12),
        ),
    )

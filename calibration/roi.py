"""Rectification of a square region of the field, at a cost proportional to its area."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from calibration.dark import DarkModel
from calibration.model import Calibration

_MARGIN_PX = 4
"""The margin on the sensor for the interpolation's outer taps."""


class RoiRectifier:
    """Rectifies `side` x `side` cube pixels from (`top`, `left`). `field` slices a mask."""

    def __init__(self, calibration: Calibration, top: int, left: int, side: int) -> None:
        self.field = slice(top, top + side), slice(left, left + side)
        row, column = calibration.grid.to_flat_axes(np.array(top), np.array(left))
        grid = replace(calibration.grid, origin=(float(row), float(column)), shape=(side, side))
        rows, columns = self._sensor_region = tuple(
            slice(max(0, span.start - _MARGIN_PX), min(length, span.stop + _MARGIN_PX))
            for span, length in zip(
                replace(calibration, grid=grid).sensor_region, calibration.camera.shape, strict=True
            )
        )
        to_sensor = calibration.geometry.flat_to_sensor
        table = np.array(to_sensor.coefficients)
        table[:, 0, 0] -= rows.start, columns.start
        to_region = replace(to_sensor, coefficients=table.tolist())
        shape = rows.stop - rows.start, columns.stop - columns.start
        self._cropped = replace(
            calibration,
            camera=replace(calibration.camera, shape=shape),
            dark=self._crop_dark(calibration.dark, calibration.camera.shape),
            geometry=replace(calibration.geometry, flat_to_sensor=to_region),
            grid=grid,
        )

    def rectify(self, raw: NDArray, exposure_us: float, gain_db: float) -> NDArray[np.float32]:
        """Return the part of the rectified frame that the region's bands cover, in counts/ms.

        `raw` is a whole frame. The result has shape (side, side + step * (bands - 1)).
        """
        return self._cropped.rectify(raw[self._sensor_region], exposure_us, gain_db)

    def _crop_dark(self, dark: DarkModel, shape: tuple[int, int]) -> DarkModel:
        is_defective = np.zeros(shape, bool)
        is_defective.flat[dark.defects] = True
        offset, per_gain, current = (
            np.broadcast_to(level, shape)[self._sensor_region].copy()
            for level in (dark.offset, dark.offset_per_gain, dark.current_per_s)
        )
        defects = np.flatnonzero(is_defective[self._sensor_region])
        return DarkModel(offset, per_gain, current, defects, dark.read_noise_counts)

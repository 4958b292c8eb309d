"""The sensor's dark signal, and the conversion of raw counts to a count rate."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calibration.encoding import Array


@dataclass(frozen=True, eq=False)
class DarkModel:
    """Dark counts = offset + (g - 1) offset_per_gain + g t current_per_s, at linear gain g.

    Each map is sensor-sized, or (1, 1) where its pixels differ by less than the measurement noise.
    `defects` holds the flat indices of pixels that give no usable reading.
    """

    offset: Array
    offset_per_gain: Array
    current_per_s: Array
    defects: Array
    read_noise_counts: float

    def compute_level(self, exposure_us: float, gain_db: float) -> NDArray[np.float32]:
        """Return the dark level in counts, broadcastable to the sensor's shape."""
        gain = to_linear_gain(gain_db)
        level = self.offset + np.float32(gain * exposure_us / 1e6) * self.current_per_s
        return level + np.float32(gain - 1) * self.offset_per_gain if gain_db else level

    def compute_count_rate(
        self, counts: NDArray, exposure_us: float, gain_db: float
    ) -> NDArray[np.float32]:
        """Convert raw `counts` to dark-subtracted counts/ms at 0 dB, NaN at defective pixels."""
        rate = np.subtract(
            counts, self.compute_level(exposure_us, gain_db), dtype=np.float32, order="C"
        )
        rate *= np.float32(1000 / (exposure_us * to_linear_gain(gain_db)))
        rate.reshape(-1)[self.defects] = np.nan
        return rate


def to_linear_gain(gain_db: float) -> float:
    """Convert a gain in dB to an amplitude ratio."""
    return 10 ** (gain_db / 20)

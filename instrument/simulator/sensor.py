"""A monochrome 12-bit sensor, with the noise figures of a CMV4000."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from instrument.simulator.light import FloatArray, compute_gaussian

BIT_DEPTH = 12
ELECTRONS_PER_COUNT = 3.0

_READ_NOISE_ELECTRONS = 14.0
_DARK_ELECTRONS_PER_S = 125.0
_HOT_ELECTRONS_PER_S = (2e4, 4e5)


@dataclass(frozen=True)
class Sensor:
    """The true parameters of one sensor. `seed` draws its fixed-pattern noise and bad pixels."""

    shape: tuple[int, int]
    seed: int = 0
    black_counts: float = 32.0
    peak_nm: float = 550.0
    hot_fraction: float = 0.0
    dead_fraction: float = 0.0
    response_std: float = 0.0
    offset_std_counts: float = 0.0

    def compute_efficiency(self) -> FloatArray:
        """Return the spectral response at `WAVELENGTHS_NM`, with peak 1."""
        return compute_gaussian(self.peak_nm, 170)

    @cached_property
    def hot_pixels(self) -> NDArray[np.bool_]:
        """The pixels with a high dark current."""
        return self._create_rng(0).random(self.shape) < self.hot_fraction

    @cached_property
    def dead_pixels(self) -> NDArray[np.bool_]:
        """The pixels with no response to light."""
        return self._create_rng(1).random(self.shape) < self.dead_fraction

    def read_frame(
        self,
        electrons_per_s: NDArray[np.float32],
        exposure_us: float,
        gain_db: float,
        rng: np.random.Generator,
    ) -> NDArray[np.uint16]:
        """Expose and digitise to 12-bit counts. Shot and read noise are drawn as one Gaussian."""
        electrons = (electrons_per_s * self._response + self.dark_electrons_per_s) * float(
            exposure_us / 1e6
        )
        noise_std = np.sqrt(electrons + _READ_NOISE_ELECTRONS**2)
        electrons += noise_std * rng.standard_normal(self.shape, np.float32)
        counts = electrons * float(10 ** (gain_db / 20) / ELECTRONS_PER_COUNT) + self.offset_counts
        return np.rint(counts).clip(0, 2**BIT_DEPTH - 1).astype(np.uint16)

    @cached_property
    def _response(self) -> NDArray[np.float32]:
        response = self._create_rng(2).normal(1, self.response_std, self.shape)
        return (response * ~self.dead_pixels).astype(np.float32)

    @cached_property
    def dark_electrons_per_s(self) -> NDArray[np.float32]:
        """The dark current of each pixel."""
        rate = np.full(self.shape, _DARK_ELECTRONS_PER_S, np.float32)
        low, high = np.log(_HOT_ELECTRONS_PER_S)
        exponents = self._create_rng(3).uniform(low, high, int(self.hot_pixels.sum()))
        rate[self.hot_pixels] = np.exp(exponents)
        return rate

    @cached_property
    def offset_counts(self) -> NDArray[np.float32]:
        """The black level of each pixel."""
        offset = self._create_rng(4).normal(self.black_counts, self.offset_std_counts, self.shape)
        return offset.astype(np.float32)

    def _create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])

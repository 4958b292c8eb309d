"""The spectra of the bench's lamps, filter and sensor, sampled at `WAVELENGTHS_NM`."""

import numpy as np
from numpy.typing import NDArray

from instrument.errors import InstrumentError

FloatArray = NDArray[np.float64]

WAVELENGTHS_NM = np.arange(400.0, 901.0)
BAND_NM = (450.0, 650.0)
LAMPS = ("halogen", "led")

_SECOND_RADIATION_CONSTANT_NM_K = 1.4388e7
_HALOGEN_TEMPERATURE_K = 3200.0


def compute_gaussian(centre_nm: float, sigma_nm: float) -> FloatArray:
    """Return a Gaussian spectrum with peak 1."""
    return np.exp(-0.5 * ((WAVELENGTHS_NM - centre_nm) / sigma_nm) ** 2)


def compute_sigmoid(centre_nm: float, width_nm: float) -> FloatArray:
    """Return a spectrum that rises smoothly from 0 to 1, or falls if `width_nm` is negative."""
    return 0.5 + 0.5 * np.tanh((WAVELENGTHS_NM - centre_nm) / width_nm)


def compute_lamp_spectrum(name: str) -> FloatArray:
    """Return the relative photon flux per nm. Raises `InstrumentError` unless `name` is a lamp."""
    if name == "halogen":
        exponent = _SECOND_RADIATION_CONSTANT_NM_K / (WAVELENGTHS_NM * _HALOGEN_TEMPERATURE_K)
        return (550 / WAVELENGTHS_NM) ** 4 / np.expm1(exponent)
    if name == "led":
        return (
            compute_gaussian(452, 10)
            + 0.55 * compute_gaussian(545, 42)
            + 0.4 * compute_gaussian(615, 42)
        )
    raise InstrumentError(f"The simulated bench has no lamp {name!r}. Use {' or '.join(LAMPS)}.")


def compute_band_pass() -> FloatArray:
    """Return the transmission of the filter that blocks light outside `BAND_NM`."""
    return compute_sigmoid(BAND_NM[0] - 1, 0.8) * compute_sigmoid(BAND_NM[1] + 1, -0.8)

"""The certified reflectance of the white tile."""

from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from calibration import Calibration
from instrument.errors import InstrumentError
from instrument.formats.spectra.readers import read_spectrum

_MIN_REFLECTANCE, _MAX_REFLECTANCE = 0.02, 1.1
_SAMPLES_PER_BAND = 33


class TileCertificate(BaseModel):
    """A tile's reflectance curve as read from the file `name`, in fractions or per cent."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    name: str
    points: tuple[tuple[float, float], ...] = Field(min_length=2)
    """Pairs of a wavelength in nm, ascending, and a value in `unit`."""
    unit: str = ""
    blank_row_count: int = 0

    def average_bands(self, calibration: Calibration) -> tuple[float, ...]:
        """Return the mean reflectance in each band of `calibration`, as fractions.

        Raises `InstrumentError` if the curve does not cover the bands or is not a reflectance.
        """
        curve_nm, curve_values = np.transpose(self.points)
        centres_nm, edges_nm = calibration.wavelengths_nm, calibration.band_edges_nm
        if curve_nm[0] > centres_nm[0] + 0.5 or curve_nm[-1] < centres_nm[-1] - 0.5:
            blank_count = self.blank_row_count
            blank_text = f" (rows with no number: {blank_count})" if blank_count else ""
            raise InstrumentError(
                f"{self.name} covers {curve_nm[0]:g} to {curve_nm[-1]:g} nm{blank_text}, but the "
                f"bands run from {centres_nm[0]:.0f} to {centres_nm[-1]:.0f} nm. Give the tile's "
                "whole curve as `tile`."
            )
        samples_nm = np.linspace(edges_nm[:-1], edges_nm[1:], _SAMPLES_PER_BAND)
        values = np.interp(samples_nm, curve_nm, curve_values).mean(axis=0)
        is_per_cent = "%" in self.unit or values.min() > _MAX_REFLECTANCE
        reflectance = values / 100 if is_per_cent else values
        if reflectance.min() < _MIN_REFLECTANCE or reflectance.max() > _MAX_REFLECTANCE:
            unit = " %" if is_per_cent else ""
            raise InstrumentError(
                f"{self.name} reads {values.min():g} to {values.max():g}{unit} over the bands, "
                "which is no tile's reflectance. Give its curve in per cent or fractions."
            )
        return tuple(reflectance.tolist())


def read_tile_certificate(path: Path, column: str | None = None) -> TileCertificate:
    """Read a spectrum file, or its `column`. Raises `InstrumentError` if unreadable."""
    curve = read_spectrum(path, column)
    if len(curve.values) < 2:
        raise InstrumentError(f"{path} has fewer than 2 rows. Give the tile's whole curve.")
    return TileCertificate(
        name=path.name,
        points=tuple(zip(curve.wavelengths_nm.tolist(), curve.values.tolist(), strict=True)),
        unit=curve.unit,
        blank_row_count=curve.blank_row_count,
    )

"""The spectral cube, and the provenance that every export of it carries."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from instrument.errors import InstrumentError

if TYPE_CHECKING:
    import xarray

    from instrument.core.spectrum import Spectrum

WRITER_ENTRY_POINT_GROUP = "instrument.cube_writers"
"""Maps a file suffix, without its dot, to `write(cube, path, *, overwrite)`."""


@cache
def _get_software_version() -> str:
    from importlib.metadata import version

    return f"cassi-instrument {version('cassi-instrument')}"


@dataclass(frozen=True)
class Provenance:
    """The origin and processing of a cube. An empty field is unknown."""

    source: str = ""
    captured_utc: str = ""
    calibration: str | None = ""
    backend: str = ""
    weights: str | None = ""
    simulated: bool = False
    sample: str = ""
    notes: str = ""
    assumptions: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    details: dict[str, Any] = field(default_factory=dict)  # JSON values
    software: str = field(default_factory=_get_software_version)
    camera_model: str = ""
    camera_serial: str = ""
    aperture_model: str = ""
    aperture_serial: str = ""

    def to_json(self) -> str:
        """Serialise every field as one JSON object."""
        return json.dumps(asdict(self))

    def to_text(self) -> dict[str, str]:
        """Return the non-empty fields as strings, JSON-encoding values of other types."""
        return {
            name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for name, value in asdict(self).items()
            if value or value is False
        }

    @classmethod
    def from_fields(cls, stored: Mapping[str, Any]) -> Self:
        """Invert `to_text`, or a parsed `to_json`. Unknown or mistyped fields are ignored."""
        fields = asdict(cls(software=""))
        for name, default in fields.items():
            value = stored.get(name)
            if isinstance(value, str) and not isinstance(default, str):
                with suppress(ValueError):
                    value = json.loads(value)
            if isinstance(value, list):
                value = tuple(map(str, value))
            if isinstance(value, type(default)):
                fields[name] = value
        return cls(**fields)


@dataclass(frozen=True, eq=False)
class Cube:
    """A spectral image. The constructor raises `ValueError` if the shapes disagree."""

    values: np.ndarray
    """(H, W, bands) float32, in `unit`."""
    wavelengths_nm: np.ndarray
    """(bands,) band centres, ascending."""
    unit: str
    provenance: Provenance = field(default_factory=Provenance)
    missing: np.ndarray | None = None
    """(H, W, bands), True where a value depends on a saturated or absent reading."""
    std: np.ndarray | None = None
    """(H, W, bands) expected RMS error of each value, in `unit`."""
    fwhm_nm: np.ndarray | None = None
    """(bands,) band widths."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """The user's own JSON values, such as a swept temperature."""
    error_model: dict[str, Any] = field(default_factory=dict)
    """How the errors are correlated, as `ErrorModel.to_dict()`, for the error of a mean."""

    def __post_init__(self) -> None:
        shape = self.values.shape
        if shape[2:] != (len(self.wavelengths_nm),):
            raise ValueError(
                f"values must have shape (H, W, {len(self.wavelengths_nm)}) to match "
                f"wavelengths_nm, got {shape}."
            )
        for name, expected in (("missing", shape), ("std", shape), ("fwhm_nm", shape[2:])):
            if (array := getattr(self, name)) is not None and np.shape(array) != expected:
                raise ValueError(f"{name} must have shape {expected}, got {np.shape(array)}.")

    def __repr__(self) -> str:
        span = f"{self.wavelengths_nm[0]:g}-{self.wavelengths_nm[-1]:g} nm"
        return f"<Cube {self.values.shape}, {span}, unit={self.unit!r}>"

    @property
    def invalid_fraction(self) -> float:
        """The fraction of the voxels that `missing` marks."""
        return 0.0 if self.missing is None else np.count_nonzero(self.missing) / self.missing.size

    def compute_spectrum(self, region: Any = None) -> "Spectrum":
        """Return the mean spectrum of `region`, with `std_error` and `pixel_std`, in `unit`.

        `region` is a pair of slices, a boolean (H, W) image, a `Region`, or None for the whole
        image. Raises `InstrumentError` if it contains no pixel.
        """
        from instrument.core.spectrum import compute_spectrum

        return compute_spectrum(self, region)

    def save(self, path: str | Path, *, overwrite: bool = False) -> Path:
        """Write the cube in the format of the suffix (.hdr, .mat, .npz, .tif, .png); return `path`.

        Raises `InstrumentError` for another suffix, or if `path` exists and not `overwrite`.
        """
        from importlib.metadata import entry_points

        path, writers = Path(path), entry_points(group=WRITER_ENTRY_POINT_GROUP)
        if (name := path.suffix.lower().removeprefix(".")) not in writers.names:
            suffixes = ", ".join(f".{known}" for known in sorted(writers.names))
            raise InstrumentError(f"{path} has no cube format's suffix. Use one of {suffixes}.")
        writers[name].load()(self, path, overwrite=overwrite)
        return path

    def to_xarray(self) -> "xarray.DataArray":
        """Return the values as a `DataArray` with dims (y, x, wavelength), without copying.

        `fwhm`, `uncertainty` (the cube's `std`) and `missing` are coordinates, so they follow
        selections. The attributes hold `units`, the provenance and the metadata.
        """
        import xarray

        dims = ("y", "x", "wavelength")
        optional = {
            "fwhm": ("wavelength", self.fwhm_nm, {"units": "nm"}),
            "uncertainty": (dims, self.std, {"units": self.unit}),
            "missing": (dims, self.missing, {}),
        }
        coordinates = {
            "y": np.arange(self.values.shape[0]),
            "x": np.arange(self.values.shape[1]),
            "wavelength": ("wavelength", self.wavelengths_nm, {"units": "nm"}),
            **{name: entry for name, entry in optional.items() if entry[1] is not None},
        }
        attributes: dict[str, Any] = {"units": self.unit, **self.provenance.to_text()}
        for key, value in self.metadata.items():
            attributes[f"metadata_{key}" if key in attributes else key] = value
        return xarray.DataArray(self.values, coordinates, dims, "cube", attributes)


def find_missing_voxels(frames: np.ndarray, band_count: int, step: int) -> np.ndarray | None:
    """Return `Cube.missing` for the NaN readings of `frames`, or None if there is none.

    `frames` has shape (shots, H, W + step * (band_count - 1)).
    """
    is_invalid = np.isnan(frames).any(axis=0)
    if not is_invalid.any():
        return None
    return sliding_window_view(is_invalid, step * (band_count - 1) + 1, axis=1)[:, :, ::step]

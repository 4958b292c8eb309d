"""The options that describe another bench's frame files."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from instrument.formats.cubes.companions import get_input_files
from instrument.formats.external.mask_layout import Direction
from instrument.formats.limits import FormatError
from instrument.formats.raw import PIXEL_FORMAT_BITS
from instrument.formats.spectra.wavelengths import is_wavelength_range

_MIN_STEP = 0.25


@dataclass(frozen=True)
class ExternalFrameOptions:
    """The options of `instrument replay` for frame files. Invalid values raise `FormatError`."""

    masks: tuple[Path, ...]
    """One file, or one per shot."""
    step: float | None = None
    """The dispersion in pixels per band."""
    wavelengths: str | None = None
    """A file or a range such as "450:650". By default, the first mask file contains them."""
    direction: Direction | None = None
    dark: Path | None = None
    white: Path | None = None
    frame_key: str | None = None
    mask_key: str | None = None
    saturation: float | None = None
    trust_mask: bool = False
    band_count: int | None = None
    mask_wavelength_nm: float | None = None
    """The wavelength of a mask image that covers the whole sensor, as the frames do."""
    crop: str | None = None
    """The part of the sensor to use, as "TOP:BOTTOM,LEFT:RIGHT"."""
    raw_shape: str | None = None
    """The size of .raw files, as "ROWS,COLUMNS"."""
    pixel_format: str | None = None
    gamma: str | None = None
    """The encoding of 8- and 16-bit image files: "1" for linear, an exponent, or "srgb"."""
    side_image: Path | None = None
    side_key: str | None = None
    """The side image's array: in `side_image`, or else in each frame file."""

    def __post_init__(self) -> None:
        if self.step is not None and not _MIN_STEP <= self.step < math.inf:
            raise FormatError(
                f"`step` must be at least {_MIN_STEP}, got {self.step:g}. For dispersion that runs "
                'backwards, set `direction="left"` or "up".'
            )
        if self.band_count is not None and self.band_count < 2:
            raise FormatError(f"`band_count` must be at least 2, got {self.band_count}.")
        if self.pixel_format not in (None, *PIXEL_FORMAT_BITS):
            raise FormatError(
                f"`pixel_format` must be one of {', '.join(PIXEL_FORMAT_BITS)}, "
                f"got {self.pixel_format!r}."
            )
        if self.gamma is not None and not re.fullmatch(r"(?i)srgb|[1-4](\.\d*)?", self.gamma):
            raise FormatError(f"`gamma` must be srgb or a number from 1 to 5, got {self.gamma!r}.")
        self.parse_raw_shape()
        self.parse_crop((2**31, 2**31))

    @property
    def wavelength_path(self) -> Path | None:
        """The file that `wavelengths` names, if it names one."""
        text = self.wavelengths
        return Path(text) if text and not is_wavelength_range(text) else None

    def parse_raw_shape(self) -> tuple[int, int] | None:
        """Return `raw_shape` as (rows, columns)."""
        if self.raw_shape is None:
            return None
        if not (match := re.fullmatch(r"\s*([1-9]\d*)\s*,\s*([1-9]\d*)\s*", self.raw_shape)):
            raise FormatError(
                "`raw_shape` must be ROWS,COLUMNS (the camera's Height, then its Width), such as "
                f"1200,1920; got {self.raw_shape!r}."
            )
        return int(match[1]), int(match[2])

    def parse_crop(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """Return `crop` as explicit slices of an image of `shape`; the whole image if unset."""
        match = re.fullmatch(r"(\d*):(\d*),(\d*):(\d*)", (self.crop or ":,:").replace(" ", ""))
        if not match:
            raise FormatError(
                f"`crop` must be TOP:BOTTOM,LEFT:RIGHT, such as 10:266,40:350; got {self.crop!r}."
            )
        rows = slice(int(match[1] or 0), int(match[2] or shape[0]))
        columns = slice(int(match[3] or 0), int(match[4] or shape[1]))
        if not (rows.start < rows.stop <= shape[0] and columns.start < columns.stop <= shape[1]):
            limit = f" within the frame, 0:{shape[0]},0:{shape[1]}" if shape[0] < 2**31 else ""
            raise FormatError(f"`crop` must be a non-empty rectangle{limit}; got {self.crop}.")
        return rows, columns

    def get_input_files(self) -> list[Path]:
        """Return every file that these options make a run read."""
        paths = (*self.masks, self.dark, self.white, self.side_image, self.wavelength_path)
        return [file for path in paths if path for file in get_input_files(path)]

    def resolve_paths(self) -> Self:
        """Return a copy with absolute paths, for workers with another working directory."""
        path = self.wavelength_path
        return replace(
            self,
            masks=tuple(mask.absolute() for mask in self.masks),
            wavelengths=str(path.absolute()) if path else self.wavelengths,
            dark=self.dark and self.dark.absolute(),
            white=self.white and self.white.absolute(),
            side_image=self.side_image and self.side_image.absolute(),
        )

"""A handle on one numeric array in a file, whose shape is known before it is loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from instrument.formats.limits import (
    FormatError,
    format_shape,
    require_size_within_limit,
    translate_read_errors,
)

REAL_DTYPE_KINDS = "buif"


@dataclass(frozen=True, eq=False)
class StoredArray:
    """An array on disk. `name` is empty in formats that contain only one."""

    path: Path
    name: str
    stored_shape: tuple[int, ...]
    """Including axes of length 1, excluding an image's channels."""
    read_values: Callable[[], np.ndarray]
    """Returns `stored_shape`, plus a last axis of three channels if `is_rgb`."""
    is_rgb: bool = False
    is_sparse: bool = False
    declared_encoding: str = ""
    """The non-linear transfer function that an image file declares, such as "sRGB"."""

    def __str__(self) -> str:
        return f"'{self.name}' in {self.path}" if self.name else str(self.path)

    @property
    def shape(self) -> tuple[int, ...]:
        """`stored_shape` without its axes of length 1."""
        return tuple(int(length) for length in self.stored_shape if length != 1)

    def load(self, *, allow_colour: bool = False) -> np.ndarray:
        """Return the values in their stored dtype, with shape `shape`.

        A colour image has an extra last axis of length 3; equal channels count as grey.
        Raises `FormatError` for a colour image unless `allow_colour`, and for a damaged file.
        """
        require_size_within_limit(self.shape, str(self))
        with translate_read_errors(self.path):
            values = self.read_values().reshape(self.shape + (3,) * self.is_rgb)
        if values.dtype.kind not in REAL_DTYPE_KINDS:
            raise FormatError(f"{self} has dtype {values.dtype}. Save it as real numbers.")
        if self.is_rgb and (values[..., 1:] == values[..., :1]).all():
            return values[..., 0]
        if self.is_rgb and not allow_colour:
            raise FormatError(
                f"{self} is a colour image. Use the camera's monochrome file; save a stack of "
                "frames as greyscale pages."
            )
        return values


def format_contents(arrays: Sequence[StoredArray]) -> str:
    """List the names and shapes of `arrays`, for an error message."""
    entries = (f"{array.name} ({format_shape(array.shape or (1,))})".strip() for array in arrays)
    return ", ".join(list(entries)[:20]) or "no numeric array (structs and cells are not searched)"

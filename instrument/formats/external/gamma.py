"""Converts gamma-encoded image files to linear values."""

import numpy as np

from instrument.formats.limits import FormatError
from instrument.formats.stored_array import StoredArray

_IMAGE_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".raw")


def load_linear_image(array: StoredArray, gamma: str | None) -> np.ndarray:
    """Load a monochrome `array`, decoding `gamma` if it is an integer image file.

    Raises `FormatError` if the file declares an encoding and `gamma` is None: many programs
    declare one for linear data, so the declaration alone is no evidence.
    """
    values = array.load()
    if values.dtype.kind != "u" or array.path.suffix.lower() not in _IMAGE_SUFFIXES:
        return values
    if gamma is not None:
        return decode_gamma(values, gamma, np.iinfo(values.dtype).max)
    # No transfer function changes an image of two values, one of them zero.
    if array.declared_encoding and ((values != 0) & (values != values.max())).any():
        raise FormatError(
            f"{array} declares {array.declared_encoding}, and reconstruction needs linear values. "
            "Set `gamma` to the encoding (srgb, or an exponent such as 2.2), or `gamma=1` if the "
            "values are the camera's linear counts."
        )
    return values


def decode_gamma(values: np.ndarray, gamma: str, full_scale: float) -> np.ndarray:
    """Return `values` in 0..`full_scale` as linear values in the same range."""
    if gamma.lower() != "srgb" and float(gamma) == 1:
        return values
    encoded = np.asarray(values, np.float32) / np.float32(full_scale)
    if gamma.lower() == "srgb":
        linear = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    else:
        linear = encoded ** float(gamma)
    return linear * np.float32(full_scale)

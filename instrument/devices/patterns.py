"""Pattern utilities shared by the aperture drivers."""

import numpy as np

from instrument.devices.interfaces import Aperture, ApertureInfo, Parkable, Pattern
from instrument.errors import DeviceError


def pack_pattern(pattern: Pattern, info: ApertureInfo) -> bytes:
    """Pack `pattern` into one bit per mirror. The result also serves as its cache key.

    Raises `DeviceError` unless `pattern` is boolean and has the shape `info.shape`.
    """
    if pattern.dtype != np.bool_ or pattern.shape != info.shape:
        raise DeviceError(
            f"The aperture takes boolean patterns of shape {info.shape}, not {pattern.dtype} of "
            f"shape {pattern.shape}. Use a calibration that was made with this aperture."
        )
    return np.packbits(pattern).tobytes()


def unpack_pattern(bits: bytes, shape: tuple[int, int]) -> Pattern:
    """Invert `pack_pattern`, returning a boolean array of `shape`."""
    flat = np.unpackbits(np.frombuffer(bits, np.uint8), count=shape[0] * shape[1])
    return flat.view(np.bool_).reshape(shape)


def park_aperture(aperture: Aperture) -> None:
    """Park `aperture` if it is `Parkable`, and otherwise turn all of its mirrors off."""
    if isinstance(aperture, Parkable):
        aperture.park()
    else:
        aperture.show(np.zeros(aperture.info.shape, np.bool_))


def generate_random_pattern(
    shape: tuple[int, int], cell_count: int, rng: np.random.Generator
) -> Pattern:
    """Generate a half-open pattern of `shape` with `cell_count` x `cell_count` random cells."""
    rows, columns = (np.arange(size) * cell_count // size for size in shape)
    return (rng.random((cell_count, cell_count)) < 0.5)[rows][:, columns]

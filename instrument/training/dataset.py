"""Discovery and loading of ground-truth cubes, for training and evaluation."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from instrument.core.cube import Cube
from instrument.errors import InstrumentError
from instrument.formats.arrays import list_arrays
from instrument.formats.cubes.readers import read_cube
from instrument.formats.external.mask_layout import normalize_masks

_CUBE_SUFFIXES = {".hdr", ".mat", ".npy", ".npz", ".tif", ".tiff"}


def find_cubes(paths: Iterable[Path]) -> list[Path]:
    """Return every cube file and every directory of band images at or below `paths`.

    Raises `InstrumentError` if a path does not exist or holds no cubes.
    """
    cube_paths = []
    for path in paths:
        if not path.exists():
            raise InstrumentError(f"{path} does not exist. Name a cube file or a directory.")
        if not (matches := list(_iterate_cubes(path)) if path.is_dir() else [path]):
            raise InstrumentError(
                f"{path} holds no cubes. It needs cube files ({', '.join(sorted(_CUBE_SUFFIXES))}) "
                "or, as in the CAVE database, a directory of numbered PNG images for each scene."
            )
        cube_paths += matches
    return cube_paths


def read_ground_truth(path: Path) -> Cube:
    """Read a cube, clip it at 0, and scale it to peak 1 if it exceeds 1.

    Raises `InstrumentError` if it has no positive value, or any non-finite one.
    """
    cube = read_cube(path)
    peak = cube.values.max()
    if not np.isfinite(cube.values).all() or peak <= 0:
        raise InstrumentError(
            f"{path} has non-finite values or no positive value. Remove it from the dataset."
        )
    np.divide(cube.values.clip(min=0), max(peak, 1), out=cube.values)
    return cube


def read_mask(path: Path) -> np.ndarray:
    """Read the one 2-D mask in `path`, scaled to 0..1; raise `InstrumentError` if there is none."""
    arrays = [
        array for array in list_arrays(path) if len(array.shape) == 2 and min(array.shape) > 1
    ]
    if len(arrays) != 1:
        raise InstrumentError(f"{path} must hold exactly one 2-D mask, got {len(arrays)}.")
    return normalize_masks(arrays[0].load().astype(np.float32)[None], str(path))[0][0]


def _iterate_cubes(directory: Path) -> Iterator[Path]:
    entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    files = [entry for entry in entries if entry.suffix.lower() in _CUBE_SUFFIXES]
    if not files and any(directory.glob("*[0-9].png")):
        yield directory
        return
    yield from files
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink():
            yield from _iterate_cubes(entry)

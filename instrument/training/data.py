"""The inputs of a training run: the user's cubes and spectra, and a bench's parameters."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from calibration import Calibration
from instrument.errors import InstrumentError
from instrument.formats.arrays import list_arrays
from instrument.training.dataset import read_ground_truth
from recon.training.apertures import CalibratedBenchParameters
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM, create_resampling_matrix

_PHOTOGRAPH_SUFFIXES = {".jpeg", ".jpg", ".png", ".webp"}


def read_dataset(
    cube_paths: list[Path],
    spectra_path: Path | None,
    seed: int,
    device: torch.device,
    photograph_paths: Sequence[Path] = (),
) -> SceneDataset:
    """Load cubes, the reflectance library at `spectra_path` and sRGB photographs onto `device`."""
    cubes = map(read_ground_truth, cube_paths)
    values = [_resample_to_grid(cube.values, cube.wavelengths_nm) for cube in cubes]
    spectra = _read_spectra(spectra_path) if spectra_path else None
    return SceneDataset(values, spectra, seed, device, [*map(_read_photograph, photograph_paths)])


def find_photographs(directory: Path) -> list[Path]:
    """Return the photographs at or below `directory`; raise `InstrumentError` if there are none."""
    paths = [
        path for path in directory.rglob("[!.]*") if path.suffix.lower() in _PHOTOGRAPH_SUFFIXES
    ]
    if not paths:
        suffixes = ", ".join(sorted(_PHOTOGRAPH_SUFFIXES))
        raise InstrumentError(f"`photos` must be a directory of {suffixes} files, got {directory}.")
    return sorted(paths)


def get_bench_parameters(calibration: Calibration) -> CalibratedBenchParameters:
    """Return the parameters of the calibrated bench, in cube pixels."""
    return CalibratedBenchParameters(
        wavelengths_nm=_map_to_visible_range(calibration.wavelengths_nm),
        step=calibration.step,
        cell_size=calibration.grid.cell,
        blur=calibration.blur_pixels,
        leakage=calibration.mask.leakage,
        read_noise=calibration.dark.read_noise_counts / calibration.camera.saturation,
        fixed_mask=None if calibration.aperture.programmable else calibration.predict_mask(None),
    )


def _map_to_visible_range(wavelengths_nm: np.ndarray) -> np.ndarray:
    """Map a range that does not cover 500 to 600 nm to 450 to 650: networks use only band order."""
    if wavelengths_nm[0] > 500 or wavelengths_nm[-1] < 600:
        return np.interp(wavelengths_nm, wavelengths_nm[[0, -1]], (450, 650))
    return wavelengths_nm


def _resample_to_grid(spectra: np.ndarray, wavelengths_nm: np.ndarray) -> np.ndarray:
    matrix = create_resampling_matrix(_map_to_visible_range(wavelengths_nm), GRID_NM)
    return (spectra @ matrix).astype(np.float32, copy=False)


def _read_photograph(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        image.thumbnail((1024, 1024))
        return (np.asarray(image.convert("RGB"), np.float32) / 255) ** 2.2


def _read_spectra(path: Path) -> np.ndarray:
    arrays = {len(array.shape): array for array in list_arrays(path)}
    if not {1, 2} <= arrays.keys() or arrays[1].shape != arrays[2].shape[1:]:
        raise InstrumentError(
            f"{path} is not a spectral library. It needs two arrays: wavelengths in nm of shape "
            "(bands,), and reflectances of shape (count, bands)."
        )
    return _resample_to_grid(arrays[2].load(), arrays[1].load())

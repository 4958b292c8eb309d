"""A dataset that draws augmented crops from a few cubes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from recon.hardware import to_tensors
from recon.training.collage import compose_collage
from recon.training.photographs import lift_photograph
from recon.training.spectral_augmentation import (
    GRID_NM,
    create_resampling_matrix,
    draw_band_centres,
    draw_illuminants,
    draw_recolouring_matrices,
)

MIN_SIDE = 224
SIDE_WEIGHTS = {1024: 1, 720: 1.2, 512: 1.7, 360: 1.8, 256: 2.5, MIN_SIDE: 0.8}
"""The shorter sides at which each cube is stored, with their sampling weights. Enlarged copies
resemble the crops of a high-resolution camera; sides above 512 are at most twice the original."""
_CUBE_FRACTION, _COLLAGE_FRACTION, _PHOTOGRAPH_FRACTION = 0.64, 0.17, 0.19
_STATISTICS_PIXEL_COUNT = 1024
"""The number of pixels from which a whole scene's mean spectrum and peak are estimated."""


class CropBatch(NamedTuple):
    """Crops (batch, H, W, bands), with the statistics of the scenes that they come from."""

    cubes: Tensor
    mean_spectra: Tensor
    peaks: Tensor
    """The 97th percentile of each scene's band mean, which sets the exposure."""


class SceneDataset:
    """`cubes` are (H, W, bands) on GRID_NM; `spectra` (count, bands) are further reflectances.

    `photographs` are linear RGB images (H, W, 3).
    """

    def __init__(
        self,
        cubes: Sequence[np.ndarray],
        spectra: np.ndarray | None,
        seed: int,
        device: torch.device,
        photographs: Sequence[np.ndarray] = (),
    ) -> None:
        self.device, rng = device, np.random.default_rng(seed)
        collage_sources = [_resize_cube(cube, 256) for cube in cubes]
        if spectra is None:
            spectra = np.concatenate([cube[::32, ::32] for cube in collage_sources], None)
        spectra = spectra.reshape(-1, len(GRID_NM))
        self._spectra = (spectra / (spectra.max(1, keepdims=True) + 1e-3)).astype(np.float32)

        copies = [
            (cube, side)
            for cube in cubes
            for side in SIDE_WEIGHTS
            if side <= max(512, 2 * min(cube.shape[:2]))
        ]
        scenes = [_to_half_tensor(_resize_cube(cube, side)) for cube, side in copies]
        collage_count = max(2 * len(cubes), min(len(cubes) ** 2, 256))
        for _ in range(collage_count):
            scenes.append(_to_half_tensor(compose_collage(rng, collage_sources, self._spectra)))
        for photograph in photographs:
            image = _resize_cube(photograph, MIN_SIDE)
            scenes.append(lift_photograph(rng, image, self._spectra, device).half().cpu())
        side_weights = np.array([SIDE_WEIGHTS[side] for _, side in copies])
        weights = np.r_[
            _CUBE_FRACTION * side_weights / side_weights.sum(),
            np.full(collage_count, _COLLAGE_FRACTION) / collage_count,
            np.full(len(photographs), _PHOTOGRAPH_FRACTION) / max(len(photographs), 1),
        ]
        self._probabilities = weights / weights.sum()
        self._shapes = np.array([scene.shape[:2] for scene in scenes])
        areas = self._shapes.prod(1)
        self._starts = areas.cumsum() - areas
        self._pixels = torch.cat([scene.flatten(0, 1) for scene in scenes]).to(device)
        offsets = rng.integers(areas[:, None], size=(len(scenes), _STATISTICS_PIXEL_COUNT))
        self._samples = self._pixels[self._starts[:, None] + offsets].float()

    def draw_crops(
        self,
        rng: np.random.Generator,
        count: int,
        shape: tuple[int, int],
        band_count: int,
        wavelengths_nm: np.ndarray | None = None,
    ) -> CropBatch:
        """Draw `count` flipped, recoloured and relit crops, at `wavelengths_nm` or random bands."""
        scene_indices = rng.choice(len(self._probabilities), count, p=self._probabilities)
        if wavelengths_nm is None:
            wavelengths_nm = draw_band_centres(rng, count, band_count)
        matrices = draw_recolouring_matrices(rng, count, self._spectra)
        matrices = matrices @ create_resampling_matrix(GRID_NM, wavelengths_nm)
        matrices = matrices * draw_illuminants(rng, count, band_count)[:, None]
        transforms, crop_weights = to_tensors(
            self.device, matrices, rng.uniform(0.1, 1, (count, 1))
        )
        crops = (self._extract_crops(rng, scene_indices, shape).flatten(1, 2) @ transforms).relu_()
        samples = (self._samples[scene_indices] @ transforms).relu_()
        means = samples.mean(1).lerp(crops[:, ::7].mean(1), crop_weights) + 1e-7
        peaks = samples.mean(2).kthvalue(round(0.97 * _STATISTICS_PIXEL_COUNT)).values
        return CropBatch(crops.unflatten(1, shape), means, peaks.maximum(means.mean(1)))

    def _extract_crops(
        self, rng: np.random.Generator, scene_indices: np.ndarray, shape: tuple[int, int]
    ) -> Tensor:
        """Take the highest-variance of up to three crops a scene, in one of eight orientations."""
        count, lengths = len(scene_indices), self._shapes[scene_indices]
        strides = np.c_[lengths[:, 1], np.ones(count, int)]
        is_transposed = rng.random((count, 1)) < 0.5
        lengths, strides = (
            np.where(is_transposed, pair[:, ::-1], pair) for pair in (lengths, strides)
        )
        corners = rng.integers(lengths - shape + 1, size=(3, count, 2))
        starts = self._starts[scene_indices] + (corners * strides).sum(2)
        starts = np.where(np.arange(3)[:, None] <= rng.integers(3, size=count), starts, starts[0])
        rows, columns = (
            torch.as_tensor(
                np.where(rng.random((count, 1)) < 0.5, indices, indices[::-1]) * stride[:, None],
                device=self.device,
            )
            for indices, stride in zip(map(np.arange, shape), strides.T, strict=True)
        )
        candidates = torch.as_tensor(starts, device=self.device)[..., None, None]
        offsets = rows[:, :, None] + columns[:, None]
        previews = self._gather_pixels(candidates + offsets[:, ::4, ::4])
        best = previews.var((2, 3, 4), keepdim=True)[..., 0].argmax(0, keepdim=True)
        return self._gather_pixels(candidates.gather(0, best)[0] + offsets)

    def _gather_pixels(self, indices: Tensor) -> Tensor:
        return F.embedding(indices, self._pixels).float()


def _to_half_tensor(cube: np.ndarray) -> Tensor:
    return torch.from_numpy(cube).half()


def _resize_cube(cube: np.ndarray, short_side: int) -> np.ndarray:
    size = [round(length * short_side / min(cube.shape[:2])) for length in cube.shape[:2]]
    images = torch.from_numpy(cube).permute(2, 0, 1)[None]
    # Without antialiasing, halving is 2 x 2 binning, which keeps pixel-scale detail.
    is_halved = min(cube.shape[:2]) == 2 * short_side
    mode = "bicubic" if short_side > min(cube.shape[:2]) else "bilinear"
    images = F.interpolate(images, size, mode=mode, antialias=not is_halved).relu_()
    return images[0].permute(1, 2, 0).contiguous().numpy()

"""A fast forward model whose frames are summed over blocks of columns.

A cube can fit inconsistent frames exactly, by taking up the pattern of the masks. Smoothed masks
do not respond to that pattern, so the frames that they predict expose the inconsistency.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from recon.physics.forward import measure

BLOCK_WIDTH = 8
SMOOTHING_NOISE_GAIN = 70 / 256
"""The factor by which `smooth_images` reduces the variance of white noise, for each axis."""
_BAND_GROUP_COUNT = 3

Images = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class BlockModel:
    """The forward model of one cube, for any masks.

    `contributions[c, k, r, j]` is the light that pixel (r, j * BLOCK_WIDTH + c) sends to frame
    block j + k. `group_images` (groups, H, W) are the cube's means over groups of bands.
    """

    cube: Images
    step: int
    contributions: Images
    group_images: Images
    frame_block_count: int

    @classmethod
    def from_cube(cls, cube: Images, step: int) -> Self:
        """Build the model of a finite `cube` (H, W, bands) that is dispersed by `step`."""
        height, width, band_count = cube.shape
        bands = np.arange(band_count)
        landing_blocks = (np.arange(BLOCK_WIDTH)[:, None] + step * bands) // BLOCK_WIDTH
        span = landing_blocks.max() + 1
        group_count = min(_BAND_GROUP_COUNT, band_count)
        groups = bands * group_count // band_count == np.arange(group_count)[:, None]
        groups = groups / groups.sum(axis=1, keepdims=True)
        sums = np.zeros((BLOCK_WIDTH, span + group_count, height, -(-width // BLOCK_WIDTH)), "f4")
        for column, blocks in enumerate(landing_blocks):
            weights = np.vstack([blocks == np.arange(span)[:, None], groups]).astype(np.float32)
            pixels = cube[:, column::BLOCK_WIDTH]
            products = weights @ pixels.reshape(-1, band_count).T
            sums[column, :, :, : pixels.shape[1]] = products.reshape(len(weights), height, -1)
        group_images = sums[:, span:].transpose(1, 2, 3, 0).reshape(group_count, height, -1)
        frame_block_count = -(-(width + step * (band_count - 1)) // BLOCK_WIDTH)
        return cls(cube, step, sums[:, :span], group_images[..., :width], frame_block_count)

    @property
    def span(self) -> int:
        """The number of frame blocks that receive light from one block of the cube."""
        return self.contributions.shape[1]

    def predict_frames(self, masks: Images) -> Images:
        """Return the block sums (count, H, blocks) of the frames through `masks`.

        `masks` is (count, H, W), or (count, H, W, bands) for a mask per band.
        """
        if masks.ndim == 4:
            return sum_columns(measure(self.cube, masks, self.step))
        columns = np.ascontiguousarray(split_columns(masks).transpose(0, 3, 1, 2))
        return self.disperse_blocks(np.einsum("icrj,ckrj->kirj", columns, self.contributions))

    def disperse_blocks(self, layers: Images) -> Images:
        """Sum `layers` (span, count, H, cube blocks), with layer k shifted by k blocks."""
        _, count, height, block_count = layers.shape
        frames = np.zeros((count, height, block_count + self.span), np.float32)
        for shift, layer in enumerate(layers):
            frames[..., shift : shift + block_count] += layer
        return frames[..., : self.frame_block_count]


def split_columns(images: Images) -> Images:
    """Reshape (count, H, W) to (count, H, blocks, BLOCK_WIDTH), padding with zeros."""
    if padding := -images.shape[2] % BLOCK_WIDTH:
        images = np.pad(images, ((0, 0), (0, 0), (0, padding)))
    return images.reshape(*images.shape[:2], -1, BLOCK_WIDTH)


def sum_columns(images: Images) -> Images:
    """Sum (count, H, W) over blocks of `BLOCK_WIDTH` columns, the last of which may be partial."""
    blocks = split_columns(images)
    return (blocks.reshape(-1, BLOCK_WIDTH) @ np.ones(BLOCK_WIDTH, "f4")).reshape(blocks.shape[:3])


def sum_rows(images: Images, row_count: int) -> Images:
    """Sum (count, H, W) over runs of `row_count` rows, dropping any remainder."""
    count, height, width = images.shape
    runs = images[:, : height - height % row_count].reshape(count, -1, row_count, width)
    return np.einsum("isrc->isc", runs)


def smooth_images(images: Images, axes: tuple[int, ...] = (1, 2)) -> Images:
    """Convolve (count, H, W) with the binomial kernel of five taps along `axes`."""
    for axis in axes:
        images = np.moveaxis(images, axis, 0)
        images = np.concatenate([images[1::-1], images, images[:-3:-1]])
        for _ in range(4):
            images = images[1:] + images[:-1]
        images = np.moveaxis(images, 0, axis)
    return images * np.float32(16.0 ** -len(axes))

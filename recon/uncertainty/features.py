"""The inputs of the error network: features of the cube, the masks and the residual.

None comes from inside a backend, so one network serves them all. Values are divided by the
measurement's unit, which makes the features independent of exposure.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from recon.estimation.measurement import NormalizedMeasurement
from recon.physics.forward import measure

NODE_COUNT = 6
"""Spectra are averaged onto this many overlapping intervals, whatever the band count."""
CELL_CHANNELS, BLOCK_CHANNELS, BAND_CHANNELS, GLOBAL_CHANNELS = 28, 12, 8, 35
BLOCK_PX = 8
SIZE_MULTIPLE = 16
_INVALID_ZONE_COUNT = 3
_CELL_PIXELS = (0, 0), (0, 1), (1, 0), (1, 1)


class ErrorFeatures(NamedTuple):
    """Features of one measurement, or of a batch. Images are padded to `SIZE_MULTIPLE` pixels."""

    cells: Tensor
    """(H / 2, W / 2, CELL_CHANNELS): brightness, gradient, texture, coverage and colour."""
    blocks: Tensor
    """(H / 8, W / 8, BLOCK_CHANNELS): residuals, frame level, borders and invalid readings."""
    bands: Tensor
    """(bands, BAND_CHANNELS): position, and level and shape of the mean spectrum."""
    node_weights: Tensor
    """(bands, NODE_COUNT): interpolates from nodes to bands."""
    summary: Tensor
    """(GLOBAL_CHANNELS,): geometry, masks, optics and statistics of the other features."""


def compute_features(
    cube: np.ndarray, measurement: NormalizedMeasurement, device: torch.device
) -> ErrorFeatures:
    """Return the features of `cube` (H, W, bands), which is in the original frames' unit."""
    height, width, band_count = cube.shape
    sampled_rows = np.minimum(np.arange(0, _round_up(height), BLOCK_PX) + BLOCK_PX // 2, height - 1)
    sampled_cube = cube[sampled_rows]
    sampled_cube /= np.float32(measurement.unit)
    spectrum = sampled_cube.mean(0).mean(0).clip(min=0)
    node_weights = _create_node_weights(band_count)
    block_levels = _compute_block_levels(sampled_cube, measurement, sampled_rows)
    blocks = np.concatenate([block_levels, _compute_invalid_fractions(measurement)])
    bands = _compute_band_features(spectrum, measurement.optics.spectrum)
    node_projection = node_weights / (spectrum.clip(min=0.1) @ node_weights)
    projection = np.vstack([node_projection.T, np.full(band_count, 1 / band_count)])

    def to_tensor(array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=device)

    planes = to_tensor(projection / measurement.unit) @ to_tensor(cube).flatten(0, 1).T
    cells = _compute_cell_features(planes.view(-1, height, width), to_tensor(measurement.masks))
    summary = [
        *_describe_measurement(measurement, sampled_rows[:: len(sampled_rows) // 6 + 1]),
        *_describe_scene(cells[::4, ::4].flatten(0, 1).cpu().numpy()),
        *blocks[:4].mean((1, 2)),
        *blocks[:2].max((1, 2)),
        blocks[6:].mean(),
        *bands[:, 3:].mean(0),
        np.log1p(spectrum.std()),
        2 * (measurement.side_image is not None),
        2 * (measurement.lamp_structure is not None),
    ]
    arrays = np.moveaxis(blocks, 0, 2).copy(), bands, node_weights, np.array(summary)
    return ErrorFeatures(cells, *map(to_tensor, arrays))


def _round_up(length: int) -> int:
    return length + -length % SIZE_MULTIPLE


def _create_node_weights(band_count: int) -> np.ndarray:
    positions = np.linspace(0, NODE_COUNT - 1, band_count)
    width = max(0.55, 0.4 * NODE_COUNT / band_count)
    weights = np.exp(-0.5 * ((positions[:, None] - np.arange(NODE_COUNT)) / width) ** 2) + 1e-9
    return weights / weights.sum(1, keepdims=True)


def _compute_cell_features(planes: Tensor, masks: Tensor) -> Tensor:
    """Return the cell features, from `planes` (NODE_COUNT + 1, H, W): nodes, then brightness."""
    height, width = planes.shape[1:]
    padding = 0, _round_up(width) - width, 0, _round_up(height) - height
    coverage = masks.sum(0, keepdim=True)
    if any(padding):
        planes, coverage = (F.pad(images, padding, "replicate") for images in (planes, coverage))
    row_pairs, brightness = planes[:, ::2] + planes[:, 1::2], planes[-1:]
    means = (row_pairs[..., ::2] + row_pairs[..., 1::2]).mul_(0.25)
    log_means = _compress_range(means.clamp(min=0), 0.03)
    pixel_features = (
        _compress_range(brightness.clamp(min=0), 0.03),
        _compress_range(_compute_gradient(brightness), 0.02),
        _compress_range(_compute_texture(brightness), 0.01),
        coverage.div_(coverage.mean().clamp(min=1e-6)).sub_(1),
    )
    features = [
        *(image[:, row::2, column::2] for image in pixel_features for row, column in _CELL_PIXELS),
        (log_means[:-1] - log_means[-1]).mul_(2),
        _compress_range(_compute_gradient(means[:-1]), 0.02),
    ]
    return torch.cat(features).flatten(1).T.contiguous().unflatten(0, means.shape[1:])


def _compress_range(values: Tensor, floor: float) -> Tensor:
    """Map non-negative `values` to a logarithmic scale of about -1.5 to 1.5, in place."""
    return values.add_(floor).log_().mul_(0.5).add_(0.3)


def _compute_gradient(images: Tensor) -> Tensor:
    """Return the sum of the absolute differences to the four neighbours."""
    down, across = images.diff(dim=1).abs_(), images.diff(dim=2).abs_()
    total = F.pad(down, (0, 0, 0, 1))
    total[:, 1:] += down
    total[:, :, 1:] += across
    total[:, :, :-1] += across
    return total


def _compute_texture(images: Tensor) -> Tensor:
    """Return the magnitude of the mixed second difference, which edges along the axes lack."""
    padded = F.pad(images, (1, 1, 1, 1), "replicate")
    down = torch.add(padded[:, :-2], padded[:, 1:-1], alpha=-2).add_(padded[:, 2:])
    return torch.add(down[..., :-2], down[..., 1:-1], alpha=-2).add_(down[..., 2:]).abs_()


def _create_window_matrix(frame_width: int, width: int, start: int, stop: int) -> np.ndarray:
    """Return (frame_width, blocks): means of the columns `start:stop` right of each block."""
    centres = np.minimum(np.arange(0, _round_up(width), BLOCK_PX) + BLOCK_PX // 2, width - 1)
    offsets = np.arange(frame_width)[:, None] - centres
    return ((offsets >= start) & (offsets < stop)) / np.float32(stop - start)


def _compute_invalid_fractions(measurement: NormalizedMeasurement) -> np.ndarray:
    """Return (2 * zones, H / 8, W / 8): by spectral zone, the readings that are NaN.

    The first planes are the fraction over all shots, and the others that with no valid shot.
    """
    is_invalid, (height, width) = np.isnan(measurement.frames), measurement.masks.shape[1:]
    if not is_invalid.any():
        shape = (_round_up(length) // BLOCK_PX for length in (height, width))
        return np.zeros((2 * _INVALID_ZONE_COUNT, *shape), np.float32)
    fraction = is_invalid.mean(0, dtype=np.float32)
    planes = np.pad(
        [fraction, fraction == 1], ((0, 0), (0, _round_up(height) - height), (0, 0)), "edge"
    )
    frame_width = planes.shape[2]
    strips = 3 * planes.reshape(2, -1, BLOCK_PX, frame_width).mean(2)
    edges = np.arange(_INVALID_ZONE_COUNT + 1) * (frame_width - width + 1) // _INVALID_ZONE_COUNT
    windows = [
        _create_window_matrix(frame_width, width, start, max(stop, start + 1))
        for start, stop in pairwise(edges.tolist())
    ]
    return np.stack([strip @ window for strip in strips for window in windows])


def _compute_block_levels(
    sampled_cube: np.ndarray, measurement: NormalizedMeasurement, rows: np.ndarray
) -> np.ndarray:
    """Return (6, H / 8, W / 8): three residual levels, the frame level and two border terms.

    Levels are averaged over the readings that a block's pixels contribute to.
    """
    width, band_count = sampled_cube.shape[1:]
    frames = measurement.frames[:, rows]
    masks = (measurement.masks if measurement.band_masks is None else measurement.band_masks)[
        :, rows
    ]
    predicted = measure(sampled_cube, masks, measurement.step)
    if measurement.optics.line_spread.max() < 1:
        predicted = ndimage.convolve1d(
            predicted, measurement.optics.line_spread, 2, mode="constant"
        )
    is_valid = ~np.isnan(frames)
    residual = np.where(is_valid, frames - predicted, 0)
    powers = [
        np.square(residual).mean(0),
        np.square(residual - np.roll(residual, 1, 2)).mean(0) / 2,
        np.square(residual.mean(0)),
        np.square(predicted.mean(0)) / band_count,
        is_valid.mean(0, dtype=np.float32),
    ]
    span = frames.shape[2] - width + 1
    means = np.array(powers, np.float32) @ _create_window_matrix(frames.shape[2], width, 0, span)
    mask_gain = max(2 * float(masks.mean()), 1e-6)
    mean_powers = means[:4] / (means[4] + 1 / span) / (band_count * mask_gain**2)
    levels = 0.25 * np.log(mean_powers + 1e-6) + np.array([1.8, 1.8, 1.8, 0.5])[:, None, None]
    columns = np.minimum(np.arange(0, _round_up(width), BLOCK_PX) + BLOCK_PX // 2, width - 1)
    borders = np.exp(-2 * np.stack([columns, width - 1 - columns])[:, None] / (span + BLOCK_PX))
    return np.concatenate([levels, np.broadcast_to(borders, levels[:2].shape)])


def _compute_band_features(spectrum: np.ndarray, fitted_spectrum: np.ndarray) -> np.ndarray:
    """Return the band features, from the cube's mean `spectrum` and that fitted to the frames."""
    indices, level = np.arange(len(spectrum)), spectrum + 0.03
    padded = np.concatenate([spectrum[:1], spectrum, spectrum[-1:]])
    kernel = np.exp(-0.125 * np.subtract.outer(indices, indices) ** 2)
    features = [
        np.linspace(-1, 1, len(spectrum)),
        np.exp(-1.0 * indices),
        np.exp(-1.0 * indices[::-1]),
        np.log(level),
        2 * np.log(kernel @ level / kernel.sum(1) / level),
        0.5 * np.log(0.01 + abs(np.diff(padded, 2)) / level) + 1.5,
        0.5 * np.log(0.01 + abs(padded[2:] - padded[:-2]) / level) + 1,
        0.5 * np.log(0.01 + abs(spectrum - fitted_spectrum) / level) + 1.5,
    ]
    return np.stack(features, 1)


def _describe_scene(cells: np.ndarray) -> list[float]:
    """Return 7 statistics of `cells` (count, CELL_CHANNELS); the last 4 favour bright cells."""
    brightness, gradient, texture = cells[:, 0], cells[:, 4], cells[:, 8]
    weights = np.exp(brightness) / np.exp(brightness).sum()
    chroma, colour_gradient = np.split(cells[:, 16:], 2, axis=1)
    weighted = (
        np.mean(weights @ part) for part in (gradient, texture, abs(chroma), colour_gradient)
    )
    return [brightness.mean(), brightness.std(), gradient.mean(), *weighted]


def _describe_measurement(measurement: NormalizedMeasurement, rows: np.ndarray) -> list[float]:
    """Return 13 numbers that describe the geometry, the masks and the optics."""
    (shot_count, height, width), optics = measurement.masks.shape, measurement.optics
    masks, masks_above = measurement.masks[:8, rows], measurement.masks[:8, rows - 1]
    mean, std = float(masks.mean()) + 1e-6, float(masks.std()) + 1e-6

    def compute_roughness(neighbours: np.ndarray) -> float:
        return min(float(np.square(masks - neighbours).mean()) / std**2, 3) - 1

    return [
        math.log(min(shot_count, 32)) - 0.7,
        2 / shot_count - 1,
        2 * math.log(min(max(len(optics.spectrum), 4), 64) / 28),
        math.log(min(measurement.step, 4) / 2),
        math.log(min(max(height * width, 96 * 128), 256**2) / 160**2),
        2 * math.log(min(max(std / mean, 0.2), 3)),
        2 * min(float(masks.std(0).mean()) / std, 1) - 1,
        compute_roughness(np.roll(masks, 1, 2)),
        compute_roughness(np.roll(masks, 2, 2)),
        compute_roughness(masks_above),
        3 * optics.blur,
        3 * (1 - float(optics.row_spread[1])),
        3 * (1 - float(optics.line_spread.max())),
    ]

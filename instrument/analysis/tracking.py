"""Moves regions with the objects under them, from one cube of a series to the next."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from instrument.core.cube import Cube
from instrument.core.region import Region

_CHANNEL_COUNT = 4
_MIN_MARGIN_PX = 6
_DISTANCE_PENALTY = 0.05
"""The cost of crossing the whole image, relative to the template's power. It resolves ties."""


class RegionTracker:
    """Finds each region and its surroundings, as `cube` shows them, in later cubes.

    Only translation is tracked, by the least squared difference in four broad bands.
    """

    def __init__(self, cube: Cube, regions: Sequence[Region]) -> None:
        image = _compute_channels(cube)
        self._regions, self._image_shape = list(regions), image.shape[:2]
        self._templates: list[tuple[np.ndarray, int]] = []
        for region in regions:
            region.require_inside(image.shape)
            top, left, height, width = region.geometry.box
            margin = max(_MIN_MARGIN_PX, min(height, width))
            window = np.s_[top : top + height + 2 * margin, left : left + width + 2 * margin]
            self._templates.append((_pad_image(image, margin)[window].copy(), margin))

    def locate_regions(self, cube: Cube) -> list[Region]:
        """Return the regions at their positions in `cube`. Another image size moves none."""
        from scipy.signal import fftconvolve

        if cube.values.shape[:2] != self._image_shape:
            return list(self._regions)
        image = _compute_channels(cube)
        for index, (template, margin) in enumerate(self._templates):
            padded, region = _pad_image(image, margin), self._regions[index]
            products = fftconvolve(padded, template[::-1, ::-1], "valid", axes=(0, 1)).sum(axis=2)
            powers = fftconvolve((padded**2).sum(axis=2), np.ones(template.shape[:2]), "valid")
            top, left, _, _ = region.geometry.box
            rows, columns = np.ogrid[: products.shape[0], : products.shape[1]]
            distances = np.hypot(rows - top, columns - left) / max(self._image_shape)
            costs = powers - 2 * products + _DISTANCE_PENALTY * (template**2).sum() * distances
            top, left = divmod(int(costs.argmin()), costs.shape[1])
            self._regions[index] = replace(region, geometry=region.geometry.move_to(top, left))
        return list(self._regions)


def _compute_channels(cube: Cube) -> np.ndarray:
    """Return up to four broad bands, scaled so that a change of illumination level cancels."""
    groups = np.array_split(cube.values, min(_CHANNEL_COUNT, cube.values.shape[2]), axis=2)
    image = np.stack([np.nan_to_num(group, posinf=0, neginf=0).mean(axis=2) for group in groups], 2)
    return image / (np.abs(image).mean() or 1)


def _pad_image(image: np.ndarray, margin: int) -> np.ndarray:
    return np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "edge")

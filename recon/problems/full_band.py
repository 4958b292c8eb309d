"""A batch of measurements, represented band by band as in the published networks."""

import math
from functools import cached_property, partial

import torch
from torch import Tensor
from torch.nn import functional as F
from typing_extensions import override

from recon.gradients import apply_with_gradient
from recon.physics.shift_sum import shift_and_sum
from recon.problems.problem import MeasurementBatch, Problem
from recon.solvers.range_null import RangeNullProjection

SIDE_MULTIPLE = 4
"""Images are padded to a multiple of this, so that a U-Net can halve them twice."""
REGULARIZATION = 0.01


class FullBandProblem(Problem):
    """Images have shape (batch, H, W, bands) and are relative to the scene's mean spectrum.

    This normalisation lets one set of weights serve any unit, lamp and mask.
    """

    def __init__(
        self, batch: MeasurementBatch, step: int, dtype: torch.dtype, **options: Tensor | None
    ) -> None:
        super().__init__(batch, step, dtype, **options)
        self._band_gains = batch.spectrum.clamp(min=0.03)
        self._scales = (batch.level[:, None] * self._band_gains)[:, None, None]
        height, width = self.image_shape
        self._padding = 0, -width % SIDE_MULTIPLE, 0, -height % SIDE_MULTIPLE
        gain = 0.5 / batch.masks.mean((1, 2, 3), keepdim=True).clamp(min=1e-6)
        masks = batch.masks[:, :, None] if self.band_masks is None else self.band_masks
        self._masks = F.pad(masks * gain[..., None], self._padding)
        self._sample_count = self._masks[:, :, 0].numel()
        frames = batch.frames * (gain / batch.level[:, None, None, None])
        self._frames = F.pad(frames, self._padding, value=math.nan)

    @cached_property
    def band_windows(self) -> Tensor:
        """Each band's window of the frame, divided by that of a uniform scene."""
        gains = self._band_gains[:, None, :, None, None]
        white_frames = shift_and_sum(self._masks, gains, self.step)
        sums = torch.stack([self._frames.nan_to_num(), white_frames * ~self._frames.isnan()], 1)
        sums = sums.sum(2)
        observed, expected = (sums + 0.03 * F.avg_pool2d(sums, 5, 1, 2)).unbind(1)
        ratios = (observed + 1e-3) / (expected + 1e-3)
        self.multiply_adds += self._sample_count * (self.band_count + 2)
        return ratios.unfold(2, self._masks.shape[4], self.step).transpose(2, 3).contiguous()

    @cached_property
    def initial_estimate(self) -> Tensor:
        """The mean spectrum, scaled by the mean of each pixel's `band_windows`."""
        return self.band_windows.mean(3, keepdim=True).expand_as(self.band_windows)

    def project_onto_measurements(self, images: Tensor) -> Tensor:
        """Return x + pinv(A) (y - A x) for x = `images`, which keeps their null-space part."""
        self.multiply_adds += self._sample_count * (4 * self.band_count + self.shot_count)
        # The Jacobian is symmetric, and equals the projection for y = 0.
        backward = partial(self._project_images, zero_frames=True)
        return apply_with_gradient(images, self._project_images, backward)

    def to_images(self, cubes: Tensor) -> Tensor:
        """Convert `cubes` (batch, H, W, bands) to padded images: the inverse of `to_cube`."""
        return F.pad(cubes / self._scales, (0, 0, *self._padding), "replicate")

    @override
    def to_cube(self, solution: Tensor, unit: float = 1.0) -> Tensor:
        height, width = self.image_shape
        return solution[:, :height, :width] * (unit * self._scales)

    @cached_property
    def _projection(self) -> RangeNullProjection:
        return RangeNullProjection(
            self._frames, self._masks, self._band_gains, self.step, REGULARIZATION
        )

    def _project_images(self, images: Tensor, zero_frames: bool = False) -> Tensor:
        cubes = images.permute(0, 3, 1, 2).float().contiguous()
        return self._projection(cubes, zero_frames).permute(0, 2, 3, 1).contiguous()

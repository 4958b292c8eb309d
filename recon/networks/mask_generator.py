"""The mask generator of PCA-CASSI, for a binary aperture.

    mask = shaped noise - overlap_penalty * previous masks + priority_gain * priority > threshold

Filtering seeded noise, instead of storing a pattern, supports any size and shot count. Pixels
within one dispersion length are multiplexed onto the same sensor pixels, so the priority closes
those with a low expected error in favour of those with a high one.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from recon.networks.ann import build_ann
from recon.networks.layers import Conv
from recon.problems.subspace import SubspaceProblem

_SHAPING_TAP_COUNT = 7
"""The number of mask parameters that are noise filter taps. Four more parameters follow them."""
_PARAMETER_SCALE = 20
"""Lets the mask parameters share a learning rate with the convolutions."""


class UncertaintyNetwork(nn.Module):
    """Predicts the log error of each 2 x 2 cell, up to an offset, from one stage of an `ann`."""

    def __init__(self, fine: int, coarse: int) -> None:
        super().__init__()
        self.stage = build_ann(1, fine, coarse)
        self.hidden_conv, self.output_conv = Conv(fine, fine, 1), Conv(fine, 1, 1, gain=0.1)

    def forward(self, problem: SubspaceProblem) -> Tensor:
        """Return the log error, shape (batch, ceil(H / 2), ceil(W / 2))."""
        features = self.hidden_conv.forward_relu(self.stage.run_stages(problem).features[0])
        rows, columns = (-(-length // 2) for length in problem.image_shape)
        return self.output_conv(features.log1p())[:, :rows, :columns, 0].float()


def compute_priority(log_error: Tensor, problem: SubspaceProblem) -> Tensor:
    """Return the sampling priority of each pixel, shape (batch, H, W).

    priority = log(error / local_mean(error)), clamped to [-4, 1]. `log_error` has shape
    (batch, H / 2, W / 2). The mean spans one dispersion length along the row.
    """
    radius, (height, width) = problem.step * problem.band_count // 4, problem.image_shape
    error = (log_error - log_error.amax((1, 2), True)).clamp(min=-30).exp()
    local_mean = F.avg_pool1d(F.pad(error, (radius, radius), "replicate"), 2 * radius + 1, 1)
    cells = (error / local_mean).log().clamp(-4, 1)
    return F.interpolate(cells[:, None], scale_factor=2)[:, 0, :height, :width]


class MaskGenerator(nn.Module):
    """The trained parameters of a mask design. Zero parameters give random masks.

    With `fine=0` there is no `uncertainty` network, and the masks do not depend on the scene.
    """

    def __init__(self, fine: int = 0, coarse: int = 0) -> None:
        super().__init__()
        self.raw_parameters = nn.Parameter(torch.zeros(2, _SHAPING_TAP_COUNT + 4))
        self.uncertainty = UncertaintyNetwork(fine, coarse) if fine else None

    def get_mask_parameters(self, step: int) -> Tensor:
        """Return the parameters (11,) for `step`. Step 1, one cell per band, has its own set."""
        return _PARAMETER_SCALE * self.raw_parameters[int(step == 1)]


def shape_noise(parameters: Tensor, noise: Tensor, step: int) -> Tensor:
    """Filter Gaussian `noise` (batch, H, W) along both axes with `parameters` (batch, 11)."""
    weights, band_lag = parameters.T[:_SHAPING_TAP_COUNT, :, None, None] / 2, max(step, 2)
    column_lags, row_lags = (1, band_lag, band_lag + 1, 2 * band_lag, 3 * band_lag), (1, 2)
    axis_taps = weights.split(len(column_lags))
    for axis, lags, taps in zip((2, 1), (column_lags, row_lags), axis_taps, strict=True):
        shaped = noise.clone()
        for lag, tap in zip(lags, taps, strict=True):
            shaped.addcmul_(noise.roll(lag, axis), tap)
        noise = shaped * (1 + taps.square().sum(0)).rsqrt()
    return noise


def generate_mask(
    parameters: Tensor, noise: Tensor, previous_masks: Tensor, priority: Tensor | float
) -> Tensor:
    """Return boolean masks (batch, H, W) from the output `noise` of `shape_noise`.

    `previous_masks` has shape (batch, shots so far, H, W). The first mask is half open. It sets
    the exposure, so no later mask is more open on average.
    """
    if not previous_masks.shape[1]:
        return noise > 0
    coefficients = parameters.T[_SHAPING_TAP_COUNT:, :, None, None]
    overlap_penalty, gain_slope, priority_gain, threshold = coefficients
    coverage = previous_masks.mean(1)
    coverage = coverage - coverage.mean((1, 2), True)
    gain = priority_gain - 2 * gain_slope * coverage
    return noise - 4 * overlap_penalty * coverage + gain * priority > threshold.abs()

"""The error network: a small U-Net from `ErrorFeatures` to the standard deviation."""

import torch
from torch import Tensor, nn

from recon.networks.layers import Conv, upsample_add_relu
from recon.problems.cells import to_pixels
from recon.uncertainty.error_model import (
    BAND_FREQUENCIES,
    CORRELATION_LENGTHS_PX,
    TEXTURE_CLASS_COUNT,
)
from recon.uncertainty.features import (
    BAND_CHANNELS,
    BLOCK_CHANNELS,
    CELL_CHANNELS,
    GLOBAL_CHANNELS,
    NODE_COUNT,
    ErrorFeatures,
)

_FINE, _MIDDLE, _COARSE, _EMBEDDING = 16, 24, 32, 32
_BAND_TERM_COUNT = 2
"""Spectral shapes of the error that the band branch adds to the interpolated nodes."""
_CELL_OUTPUTS = 4 * (NODE_COUNT + _BAND_TERM_COUNT)
_MAX_LOG_AMPLITUDE = 8.0
_SPATIAL_OUTPUTS = TEXTURE_CLASS_COUNT * len(CORRELATION_LENGTHS_PX)


class ErrorNetwork(nn.Module):
    """Predicts errors for `backend_count` fitted backends; backend index 0 is any other backend."""

    def __init__(self, backend_count: int) -> None:
        super().__init__()
        self.backend_embedding = nn.Embedding(backend_count + 1, _EMBEDDING)
        nn.init.zeros_(self.backend_embedding.weight)
        self.summary_layer = nn.Linear(GLOBAL_CHANNELS, _EMBEDDING)
        self.bias_layer = nn.Linear(_EMBEDDING, _MIDDLE + _COARSE + 1)
        self.input_conv = Conv(CELL_CHANNELS, _FINE, 1)
        self.down_middle = Conv(_FINE, _MIDDLE, 2, 2)
        self.down_coarse = Conv(_MIDDLE, _COARSE, 2, 2)
        self.block_layer = nn.Linear(BLOCK_CHANNELS, _COARSE)
        self.coarse_in = Conv(_COARSE, _COARSE, 3)
        self.down_context = Conv(_COARSE, _COARSE, 2, 2)
        self.context_convs = nn.ModuleList(Conv(_COARSE, _COARSE, 3) for _ in range(2))
        self.coarse_out = Conv(_COARSE, _MIDDLE, 3)
        self.middle_out = Conv(_MIDDLE, _FINE, 3)
        self.output_conv = Conv(_FINE, _CELL_OUTPUTS, 1, gain=0.1)
        self.skip_conv = Conv(CELL_CHANNELS, _CELL_OUTPUTS, 1, gain=0.05)
        self.band_layer = nn.Linear(BAND_CHANNELS, _EMBEDDING)
        self.band_head = _build_mlp(_EMBEDDING, 1 + _BAND_TERM_COUNT)
        self.correlation_head = _build_mlp(
            _EMBEDDING + GLOBAL_CHANNELS, _SPATIAL_OUTPUTS + len(BAND_FREQUENCIES) + 1
        )

    def forward(self, features: ErrorFeatures, backend_indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return amplitudes (batch, H, W, terms) and spectral shapes (batch, terms, bands).

        Their product is the std in the measurement's unit. `backend_indices` has shape (batch,).
        """
        embedding = self._embed_summary(features.summary, backend_indices)
        biases = self.bias_layer(embedding)[:, None, None]
        middle_bias, coarse_bias, log_level = biases.split([_MIDDLE, _COARSE, 1], 3)
        blocks = self.block_layer(features.blocks) + coarse_bias

        fine = self.input_conv.forward_relu(features.cells)
        middle = self.down_middle.forward_relu(fine)
        coarse = self.coarse_in.forward_relu(self.down_coarse.forward_add(blocks, middle).relu())
        context = self.down_context.forward_relu(coarse)
        context = self.context_convs[1](self.context_convs[0](context).relu()) + context
        coarse = self.coarse_out(upsample_add_relu(coarse, context)) + middle_bias
        middle = self.middle_out(upsample_add_relu(middle, coarse))
        fine = upsample_add_relu(fine, middle)
        log_amplitudes = self.output_conv.forward_add(self.skip_conv(features.cells), fine)
        amplitudes = to_pixels(log_amplitudes).clamp_(max=_MAX_LOG_AMPLITUDE).exp_()

        band_outputs = self.band_head(self.band_layer(features.bands) + embedding[:, None])
        gains = (band_outputs + 0.5 * features.bands[..., 3:4] + log_level[:, 0] - 3).exp()
        shapes = torch.cat([features.node_weights * gains[..., :1], 0.3 * gains[..., 1:]], 2)
        return amplitudes, shapes.mT

    def predict_correlation(
        self, summary: Tensor, backend_indices: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the spatial (batch, classes, lengths) and band (batch, terms) weights."""
        embedding = self._embed_summary(summary, backend_indices).detach()
        logits = self.correlation_head(torch.cat([embedding, summary], 1))
        spatial_logits = logits[:, :_SPATIAL_OUTPUTS].unflatten(1, (TEXTURE_CLASS_COUNT, -1))
        return spatial_logits.softmax(2), logits[:, _SPATIAL_OUTPUTS:].softmax(1)

    def _embed_summary(self, summary: Tensor, backend_indices: Tensor) -> Tensor:
        return (self.summary_layer(summary) + self.backend_embedding(backend_indices)).tanh()


def _build_mlp(in_features: int, out_features: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(in_features, _EMBEDDING), nn.SiLU(), nn.Linear(_EMBEDDING, out_features)
    )

"""`ann`: the unfolded network with a small ReLU U-Net as the prior of each stage."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.networks.data_step import MEMORY_SIZE, StageState
from recon.networks.layers import Conv, upsample_add_relu
from recon.networks.unfolded import (
    CELL_CHANNELS,
    COVERAGE_CHANNELS,
    Unfolded,
    create_initial_deviations,
)


class Prior(nn.Module):
    """A U-Net at 1/2, 1/4 and 1/8 resolution that adds to the previous stage's features at each.

    `signed_conv` and `positive_conv` build the inner convolutions, by the range of their input.
    Only stage 0 takes the mask coverage. The last stage predicts no deviations, because no data
    step follows it.
    """

    def __init__(
        self,
        fine: int,
        coarse: int,
        stage_index: int,
        is_last: bool,
        signed_conv: Callable[..., Conv] = Conv,
        positive_conv: Callable[..., Conv] = Conv,
    ) -> None:
        super().__init__()
        self.input_conv = Conv(2 * CELL_CHANNELS + COVERAGE_CHANNELS * (stage_index == 0), fine, 1)
        self.noise = nn.Linear(MEMORY_SIZE, coarse)
        self.fine_in = signed_conv(fine, fine, 3)
        self.down_middle = positive_conv(fine, coarse, 2, 2)
        self.middle_in = signed_conv(coarse, coarse, 3)
        self.down_coarse = positive_conv(coarse, coarse, 2, 2)
        self.coarse_in = signed_conv(coarse, coarse, 3)
        self.coarse_out = positive_conv(coarse, coarse, 3, gain=0.5)
        # Stages 0 and 1 omit the second 1/8-resolution residual block: it trains to zero there.
        self.has_second_coarse_block = stage_index >= 2
        if self.has_second_coarse_block:
            self.deep_in = signed_conv(coarse, coarse, 3)
            self.deep_out = positive_conv(coarse, coarse, 3, gain=0.5)
        self.up_middle = signed_conv(coarse, coarse, 1, gain=0.5)
        self.middle_out = positive_conv(coarse, coarse, 3, gain=0.5)
        self.up_fine = signed_conv(coarse, fine, 1, gain=0.5)
        self.fine_out = positive_conv(fine, fine, 3, gain=0.5)
        self.correction = Conv(fine, CELL_CHANNELS, 1, gain=0.05)
        self.deviations = None if is_last else signed_conv(fine, CELL_CHANNELS, 1, gain=0.05)
        if self.deviations:
            self.deviations.bias = nn.Parameter(create_initial_deviations())
        for layer in self.children():
            if isinstance(layer, Conv):
                layer.allow_int8 = layer.kernel_size[0] == 3

    @override
    def forward(self, coverage: Tensor, state: StageState) -> StageState:
        inputs = [state.coefficients, state.evidence] + ([] if state.features else [coverage])
        fine = state.add_to_features(0, self.input_conv, torch.cat(inputs, 3))
        fine_skip = self.fine_in.forward_relu(fine)
        middle = state.add_to_features(1, self.down_middle, fine_skip)
        middle_skip = self.middle_in.forward_relu(middle)
        coarse = state.add_to_features(2, self.down_coarse, middle_skip)
        noise = self.noise(state.memory).to(coarse.dtype)[:, None, None]
        coarse = self.coarse_out.forward_add(coarse, (self.coarse_in(coarse) + noise).relu_())
        if self.has_second_coarse_block:
            coarse = self.deep_out.forward_add(coarse, self.deep_in.forward_relu(coarse))
        merged = upsample_add_relu(middle_skip, self.up_middle(coarse))
        middle = self.middle_out.forward_add(middle, merged)
        fine = self.fine_out.forward_add(fine, upsample_add_relu(fine_skip, self.up_fine(middle)))
        return replace(
            state,
            coefficients=self.correction.forward_add(state.coefficients, fine),
            deviations=self.deviations(fine) if self.deviations else state.deviations,
            features=(fine, middle, coarse),
        )


def build_ann(stages: int, fine: int, coarse: int, **conv_types: Callable[..., Conv]) -> Unfolded:
    """Build an untrained `ann` with `fine` and `coarse` channels; `conv_types` go to `Prior`."""
    return Unfolded(
        Prior(fine, coarse, index, index == stages - 1, **conv_types) for index in range(stages)
    )

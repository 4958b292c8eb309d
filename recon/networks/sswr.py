"""`sswr`: SSWR-Net, a spiking U-Net from one frame directly to 28 bands.

Equation numbers are the paper's. It leaves some widths unspecified; the widths here reproduce its
published parameter counts.
"""

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.backends import BUILT_IN_BACKENDS, PUBLISHED_BAND_COUNT
from recon.networks.layers import Conv, shuffle_pixels, unshuffle_pixels
from recon.networks.network import Network
from recon.networks.neurons import Lif
from recon.networks.sswc import Sswc
from recon.problems.full_band import FullBandProblem

BAND_COUNT = PUBLISHED_BAND_COUNT


class Rfr(nn.Module):
    """Residual feature reuse (13 to 16). With `is_bottleneck`, the last layer is shuffled too."""

    def __init__(self, neurons: nn.Module, width: int, is_bottleneck: bool = False) -> None:
        super().__init__()
        half, quarter = width // 2, width // 4
        self.first, self.second = Sswc(neurons, width, width, 5), Sswc(neurons, width, width, 5)
        self.grouped = Sswc(neurons, half, half, 5, groups=quarter, is_shuffled=True)
        self.narrow = Sswc(neurons, half, quarter, 5, is_shuffled=True)
        last_width = quarter if is_bottleneck else width
        self.last = Sswc(neurons, last_width, last_width, 5, is_shuffled=is_bottleneck)

    @override
    def forward(self, features: Tensor) -> Tensor:
        residual = self.second(self.first(features).add_(features)).add_(features)
        concatenated = torch.cat([residual, features], 3)
        enhanced = self.narrow(self.grouped(concatenated).add_(concatenated)).add_(residual)
        return self.last(enhanced).add_(residual)


class Downsample(nn.Module):
    """Maps `width` channels to twice as many at half the resolution (17, 18)."""

    def __init__(self, neurons: nn.Module, width: int) -> None:
        super().__init__()
        self.halves = Sswc(neurons, width, width, 3, groups=2)

    @override
    def forward(self, features: Tensor) -> Tensor:
        first, second = self.halves(features).add_(features).chunk(2, 3)
        return unshuffle_pixels(first + second)


class Upsample(nn.Module):
    """Maps to `width` channels at twice the resolution (19, 20), and merges the skip connection."""

    def __init__(self, neurons: nn.Module, skip_neurons: nn.Module, width: int) -> None:
        super().__init__()
        self.halves = Sswc(neurons, width, width, 3, groups=2)
        self.join = Sswc(skip_neurons, 2 * width, width, 3, gain=1.5)

    @override
    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        upsampled = shuffle_pixels(features)
        repeated = torch.cat([upsampled, upsampled], 3)
        return self.join(torch.cat([self.halves(repeated).add_(repeated), skip], 3))


class Sswr(Network):
    """SSWR-Net with `time_steps` time steps.

    The `starred` variant has two RFR modules per level and MP neurons in its skip connections.
    The `twin` variant has a ReLU in place of every neuron, and therefore no time steps.
    """

    problem_type, limits = FullBandProblem, BUILT_IN_BACKENDS["sswr"].limits

    def __init__(self, time_steps: int, starred: int, twin: int) -> None:
        super().__init__()
        self.time_steps = 1 if twin else time_steps
        neurons = nn.ReLU() if twin else Lif(time_steps)
        skip_neurons = Lif(time_steps, is_graded=True) if starred and not twin else neurons

        def build_level(width: int, is_bottleneck: bool = False) -> nn.Module:
            return nn.Sequential(*(Rfr(neurons, width, is_bottleneck) for _ in range(1 + starred)))

        widths, in_channels = (BAND_COUNT, 2 * BAND_COUNT), 2 * BAND_COUNT
        self.embed = nn.Sequential(
            Conv(in_channels, in_channels, 1),
            Conv(in_channels, in_channels, 3, groups=in_channels),
            Conv(in_channels, BAND_COUNT, 1, gain=0.6),
        )
        self.encode = nn.ModuleList(build_level(width) for width in widths)
        self.down = nn.ModuleList(Downsample(neurons, width) for width in widths)
        self.bottleneck = build_level(4 * BAND_COUNT, is_bottleneck=True)
        self.up = nn.ModuleList(Upsample(neurons, skip_neurons, width) for width in widths[::-1])
        self.decode = nn.ModuleList(build_level(width) for width in widths[::-1])
        self.map = Conv(BAND_COUNT, BAND_COUNT, 3, gain=0.05)

    @override
    def list_blocks(self) -> list[nn.Module]:
        return [*self.encode, *self.down, self.bottleneck, *self.up, *self.decode]

    @override
    def forward(self, problem: FullBandProblem) -> Tensor:
        # The paper's second input is its one mask, repeated 28 times. To support any mask, this is
        # the minimum-norm correction that makes the initial estimate consistent with the frame.
        estimate = problem.initial_estimate
        correction = problem.project_onto_measurements(estimate) - estimate
        inputs = torch.cat([problem.band_windows - 1, 4 * correction], 3).to(problem.dtype)
        features, skips = self.embed(inputs).repeat(self.time_steps, 1, 1, 1), []
        for encode, downsample in zip(self.encode, self.down, strict=True):
            skips.append(encode(features))
            features = downsample(skips[-1])
        features = self.bottleneck(features)
        for upsample, decode in zip(self.up, self.decode, strict=True):
            features = decode(upsample(features, skips.pop()))
        time_mean = features.unflatten(0, (self.time_steps, -1)).mean(0)
        return self.map(time_mean) + estimate

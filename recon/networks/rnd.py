"""`rnd`: RND-HRNet. Each phase is an exact range-null step and a spatial-spectral U-Net."""

from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor, nn
from typing_extensions import override

from recon.backends import BUILT_IN_BACKENDS, PUBLISHED_BAND_COUNT
from recon.networks.attention import SpatialSpectralBlock, count_attention_multiply_adds
from recon.networks.layers import Conv, shuffle_pixels
from recon.networks.network import Network
from recon.problems.full_band import FullBandProblem
from recon.problems.subspace import SubspaceProblem
from recon.solvers.smooth import solve_smooth_cube
from recon.solvers.unfolding import unfold

WIDTHS = 32, 64, 128


@dataclass(frozen=True)
class PhaseState:
    """The state passed between phases."""

    images: Tensor
    hidden: Tensor
    decoded: tuple[Tensor, ...] = ()
    """The previous decoder's features, finest first."""


class Ssfm(nn.Module):
    """The spatial-spectral fusion module. With `has_predecessor` it adds the previous features."""

    def __init__(self, has_predecessor: bool) -> None:
        super().__init__()
        fine, width_pairs = WIDTHS[0], list(pairwise(WIDTHS))
        self.input_conv = nn.Sequential(Conv(PUBLISHED_BAND_COUNT, fine, 3), Conv(fine, fine, 3))
        self.gates = Conv(2 * fine, 2 * fine, 3)
        self.hidden_projection = Conv(fine, fine, 1, gain=0.3)
        self.cross_phase_convs = nn.ModuleList(
            Conv(width, width, 3, gain=0.3) for width in WIDTHS if has_predecessor
        )
        self.encode = nn.ModuleList(SpatialSpectralBlock(width) for width in WIDTHS)
        self.down = nn.ModuleList(Conv(finer, coarser, 4, 2) for finer, coarser in width_pairs)
        self.up = nn.ModuleList(Conv(coarser, 4 * finer, 1) for finer, coarser in width_pairs)
        self.join = nn.ModuleList(Conv(2 * finer, finer, 1) for finer, _ in width_pairs)
        self.decode = nn.ModuleList(SpatialSpectralBlock(finer) for finer, _ in width_pairs)
        self.output_conv = Conv(fine, PUBLISHED_BAND_COUNT, 3, gain=0.05)

    @override
    def forward(self, state: PhaseState) -> PhaseState:
        features = self.input_conv((state.images - 1).to(state.hidden.dtype))
        update_gate, candidate = self.gates(torch.cat([features, state.hidden], 3)).chunk(2, 3)
        hidden = state.hidden.lerp(candidate.tanh(), update_gate.sigmoid())
        features = self.hidden_projection(hidden).add_(features)
        encoded: list[Tensor] = []
        for level, encode in enumerate(self.encode):
            if level:
                features = self.down[level - 1](encoded[-1])
            if state.decoded:
                features = self.cross_phase_convs[level](state.decoded[level]).add_(features)
            encoded.append(encode(features))
        decoded = [encoded.pop()]
        for level in (1, 0):
            merged = torch.cat([shuffle_pixels(self.up[level](decoded[0])), encoded[level]], 3)
            decoded.insert(0, self.decode[level](self.join[level](merged)))
        return PhaseState(state.images + self.output_conv(decoded[0]), hidden, tuple(decoded))


class Rnd(Network):
    """RND-HRNet with `phases` phases. The range-null step takes all shots, so none are fused.

    The paper does not specify the input of the first phase. Here it is a smooth least-squares cube
    after `start_rounds` iterations.
    """

    problem_type, limits = FullBandProblem, BUILT_IN_BACKENDS["rnd"].limits

    def __init__(self, phases: int, start_rounds: int) -> None:
        super().__init__()
        self._initial_iteration_count = start_rounds
        self.priors = nn.ModuleList(Ssfm(has_predecessor=phase > 0) for phase in range(phases))

    @override
    def list_blocks(self) -> list[nn.Module]:
        return [block for block in self.modules() if isinstance(block, SpatialSpectralBlock)]

    @override
    def forward(self, problem: FullBandProblem) -> Tensor:
        def run_data_step(state: PhaseState) -> PhaseState:
            return replace(state, images=problem.project_onto_measurements(state.images))

        subspace_problem = SubspaceProblem(
            problem.batch, problem.step, problem.dtype, band_masks=problem.band_masks
        )
        cubes = solve_smooth_cube(subspace_problem, self._initial_iteration_count)
        images = problem.to_images(cubes)
        pixel_shape = images.shape[:3]
        hidden = images.new_zeros(*pixel_shape, WIDTHS[0], dtype=problem.dtype)
        # Blocks per full-resolution pixel at each level.
        blocks = zip(WIDTHS, (2, 2 / 4, 1 / 16), strict=True)
        attention = sum(count * count_attention_multiply_adds(width) for width, count in blocks)
        problem.multiply_adds += len(self.priors) * pixel_shape.numel() * attention
        problem.multiply_adds += subspace_problem.multiply_adds
        phases = ((run_data_step, prior) for prior in self.priors)
        return unfold(PhaseState(images, hidden), phases).images

"""Fits a backend's cube to its frames, and to a side image if there is one.

A few unfolded stages leave a region's spectrum close to the prior's expectation, and use only eight
spectral terms. Starting from their cube x0, this takes preconditioned conjugate-gradient steps on

    |y - A x|^2_W + |side image - R x|^2 / its variance + strength * |grad (u + c * u0)|^2_E

with x = (1 + g) x0 + s U u. U holds spectral terms, whose number grows with the shots; u are their
coefficients in each pixel, and u0 those of x0 / s. The shading s rises with the luminance of x0, so
the prior smooths colour and keeps texture. g is a gain per band, for structure in the lamp that is
finer than U; one shot does not determine it. E is small across edges. Each pass re-estimates E, and
the strength from the residual.

The constants of this module and of those that it uses were fitted through the unrolled iterations,
on training scenes behind ideal masks and on simulated benches.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from recon.solvers.data_terms import DataTerm, FrameTerm, SideChannelTerm, compute_local_mean
from recon.solvers.refinement_inputs import RefinementInputs
from recon.solvers.smoothness import SIDE_MULTIPLE, MultiscalePreconditioner, WeightedLaplacian
from recon.solvers.spectral_terms import count_terms

_SMOOTHED_FRACTION = 0.87
"""c: the fraction of the initial cube's gradients that the prior penalises."""
_SHADING_OFFSET = 0.25
_EDGE_OFFSET = 0.41
"""A link has half its weight at a step of edge contrast * (luminance + this)."""
_MIN_STRENGTH, _STRENGTH_PER_NOISE, _NOISE_POWER = 0.6, 140.0, 0.85
_REFIT_FACTOR = 2.3
"""Raises the strength after the first pass, whose fit has absorbed part of the noise."""
_GAIN_STEP, _GAIN_DAMPING, _GAIN_RIDGE = 2.7, 0.03, 2.3e-4
"""Scale the gains' preconditioner, and damp it relative to each band and to the mean band."""
_DARK_LEVEL = 0.01
_EPSILON = 1e-20


class SideImageTensors(NamedTuple):
    """A `SideImageFit` on the device."""

    image: Tensor
    response: Tensor
    precision: Tensor


def plan_passes(shot_count: int, has_side_image: bool) -> list[int]:
    """Return the iteration count of each pass."""
    if shot_count <= 2 and not has_side_image:
        return [2 + 2 * shot_count]
    return [6] * (2 + (shot_count > 10) + (shot_count > 18))


def count_refinement_multiply_adds(
    mask_shape: tuple[int, ...], band_count: int, has_side_image: bool
) -> int:
    """Count the operations of `refine_cube` for masks of `mask_shape` (shots, H, W)."""
    shot_count, height, width = mask_shape
    term_count = count_terms(shot_count, band_count)
    per_pixel = 2 * band_count * (term_count + shot_count + 1) + 12 * term_count + 30 * shot_count
    return (sum(plan_passes(shot_count, has_side_image)) + 1) * height * width * per_pixel


def refine_cube(
    cube: Tensor, inputs: RefinementInputs, step: int, side: SideImageTensors | None = None
) -> Tensor:
    """Return the refinement of `cube` (H, W, bands), both in the normalised unit.

    Does not synchronise with the host.
    """
    if side is not None:
        cube = _transfer_luminance(cube, side)
    solver = _ConjugateGradientSolver(cube, inputs, step, side)
    passes = plan_passes(len(inputs.frames), side is not None)
    for index, iteration_count in enumerate(passes):
        solver.run_pass(iteration_count, is_first=index == 0, is_last=index == len(passes) - 1)
    return solver.apply_correction(cube)


def _transfer_luminance(cube: Tensor, side: SideImageTensors) -> Tensor:
    """Scale each spectrum to the side image's luminance, where the difference exceeds its noise."""
    predicted = cube @ side.response.mean(0)
    difference = side.image.mean(0) - predicted
    signal_to_noise = compute_local_mean(difference.square()) * side.precision.sum(0)
    change = difference * signal_to_noise / (1 + signal_to_noise)
    relative_change = change / (predicted.clamp(min=0) + _DARK_LEVEL)
    return cube.addcmul(cube + _DARK_LEVEL * cube.mean((0, 1)), relative_change[..., None])


class _ConjugateGradientSolver:
    """Holds u and g. Images are (terms or bands, H, W), padded and divided by the shading.

    The gradients are the negative ones; between passes, they exclude the prior.
    """

    def __init__(
        self, cube: Tensor, inputs: RefinementInputs, step: int, side: SideImageTensors | None
    ) -> None:
        self._inputs, (height, width, band_count) = inputs, cube.shape
        shading_power, edge_contrast, self._strength_factor = inputs.prior_parameters
        padding = 0, -width % SIDE_MULTIPLE, 0, -height % SIDE_MULTIPLE
        planes = cube.flatten(0, 1).T.contiguous().view(-1, height, width)
        planes = F.pad(planes, padding, "replicate") if any(padding) else planes
        luminance = _mix_planes(inputs.guide_weights[:1] @ inputs.analysis, planes)[0].clamp(min=0)
        self._shading = ((luminance + _SHADING_OFFSET) / (1 + _SHADING_OFFSET)) ** shading_power
        self._edge_scale = edge_contrast * (luminance + _EDGE_OFFSET)
        self._initial_planes = planes = planes / self._shading
        self._initial_terms = _mix_planes(inputs.analysis, planes)
        self._correction = torch.zeros_like(self._initial_terms)
        self._gains = cube.new_zeros(band_count)

        self._frame_term = FrameTerm(inputs, step, self._shading, planes)
        self._data_terms: list[DataTerm] = [self._frame_term]
        self._noise = self._frame_term.estimate_noise()
        for image, response, precision in zip(*(side or ()), strict=True):
            weights = self._noise * precision
            self._data_terms.append(
                SideChannelTerm(image, response, weights, self._shading, planes)
            )
        self._gain_preconditioner = (
            self._invert_gain_curvature() if len(inputs.frames) > 1 else None
        )
        self._gradient = torch.zeros_like(self._correction)
        self._gain_gradient = self._add_back_projections(
            self._gradient, [term.apply_weights(term.residual) for term in self._data_terms]
        )

    def run_pass(self, iteration_count: int, is_first: bool, is_last: bool) -> None:
        """Estimate the prior from the current cube, and take `iteration_count` steps."""
        noise = self._noise if is_first else self._frame_term.estimate_noise()
        strength = (
            _MIN_STRENGTH + _STRENGTH_PER_NOISE * noise**_NOISE_POWER
        ) * self._strength_factor
        terms = self._initial_terms if is_first else self._initial_terms + self._correction
        guide = _mix_planes(self._inputs.guide_weights, terms).mul_(self._shading)
        prior = WeightedLaplacian(
            guide, self._edge_scale, strength * (1 if is_first else _REFIT_FACTOR)
        )
        precondition = MultiscalePreconditioner(self._compute_data_diagonal(), prior.diagonal)

        self._gradient -= self._compute_prior_gradient(prior)
        previous: tuple[Tensor, Tensor, Tensor] | None = None
        for iteration in range(iteration_count):
            direction, gain_direction = precondition(self._gradient), self._gain_gradient
            if self._gain_preconditioner is not None:
                gain_direction = self._gain_preconditioner @ gain_direction
            norm = _compute_dot(direction, self._gradient) + gain_direction @ self._gain_gradient
            if previous is not None:
                ratio = norm / (previous[2] + _EPSILON)
                direction.addcmul_(previous[0], ratio)
                gain_direction = gain_direction.addcmul(previous[1], ratio)
            previous = direction, gain_direction, norm
            self._take_step(*previous, prior, is_last and iteration == iteration_count - 1)
        if not is_last:
            self._gradient += self._compute_prior_gradient(prior)

    def apply_correction(self, cube: Tensor) -> Tensor:
        """Return (1 + g) `cube` + s U u, shape (H, W, bands)."""
        height, width, _ = cube.shape
        correction = self._correction[:, :height, :width] * self._shading[:height, :width]
        result = cube.reshape(height * width, -1) * (1 + self._gains)
        return result.addmm_(correction.flatten(1).T, self._inputs.synthesis.T).view(cube.shape)

    def _take_step(
        self,
        direction: Tensor,
        gain_direction: Tensor,
        norm: Tensor,
        prior: WeightedLaplacian,
        is_final: bool,
    ) -> None:
        """Minimise along the direction. Unless `is_final`, also update residuals and gradients."""
        readings = self._project_direction(direction, gain_direction)
        weighted = [
            term.apply_weights(values)
            for term, values in zip(self._data_terms, readings, strict=True)
        ]
        product = prior(direction)
        curvature = sum(map(_compute_dot, readings, weighted), _compute_dot(direction, product))
        step_size = norm / (curvature + _EPSILON)
        self._correction.addcmul_(direction, step_size)
        self._gains.addcmul_(gain_direction, step_size)
        if not is_final:
            self._frame_term.residual.addcmul_(readings[0], -step_size)
            gain_product = self._add_back_projections(product, weighted)
            self._gradient.addcmul_(product, -step_size)
            self._gain_gradient = self._gain_gradient - step_size * gain_product

    def _project_direction(self, direction: Tensor, gain_direction: Tensor) -> list[Tensor]:
        planes = _mix_planes(self._inputs.synthesis, direction)
        if self._gain_preconditioner is not None:
            planes.addcmul_(self._initial_planes, gain_direction[:, None, None])
        return [term.forward(planes) for term in self._data_terms]

    def _add_back_projections(self, terms: Tensor, readings: list[Tensor]) -> Tensor:
        """Add the adjoint of `_project_direction` to `terms`, and return its part for the gains."""
        planes = self._frame_term.adjoint(readings[0])
        for term, values in zip(self._data_terms[1:], readings[1:], strict=True):
            planes += term.adjoint(values)
        terms.flatten(1).addmm_(self._inputs.synthesis.T, planes.flatten(1))
        if self._gain_preconditioner is None:
            return torch.zeros_like(self._gains)
        return planes.mul_(self._initial_planes).sum((1, 2))

    def _compute_prior_gradient(self, prior: WeightedLaplacian) -> Tensor:
        return prior(self._correction.add(self._initial_terms, alpha=_SMOOTHED_FRACTION))

    def _compute_data_diagonal(self) -> Tensor:
        synthesis, terms = self._inputs.synthesis, self._data_terms
        curvatures = [(synthesis * (term.band_curvature @ synthesis)).sum(0) for term in terms]
        weights = torch.stack([term.pixel_weights for term in terms])
        return _mix_planes(torch.stack(curvatures, 1).clamp(min=1e-9), weights)

    def _invert_gain_curvature(self) -> Tensor:
        samples = self._initial_planes[:, ::4].flatten(1)
        curvature = self._gains.new_zeros(len(samples), len(samples))
        for term in self._data_terms:
            moments = 4 * (samples * term.pixel_weights[::4].flatten()) @ samples.T
            curvature += term.band_curvature * moments
        diagonal = curvature.diagonal()
        diagonal += _GAIN_DAMPING * diagonal + _GAIN_RIDGE * diagonal.mean() + _EPSILON
        return _GAIN_STEP * torch.linalg.inv_ex(curvature).inverse


def _mix_planes(matrix: Tensor, planes: Tensor) -> Tensor:
    return (matrix @ planes.flatten(1)).view(-1, *planes.shape[1:])


def _compute_dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten() @ second.flatten()

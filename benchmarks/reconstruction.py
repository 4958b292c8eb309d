"""Durations from arrays to a cube or to the next mask, on generated scenes."""

from functools import partial
from itertools import cycle

import numpy as np

import recon
from benchmarks.timing import measure_median_s
from recon.estimation.measurement import NormalizedMeasurement
from recon.physics.forward import back_project, measure
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

BAND_COUNT, STEP = 28, 2
SHAPE = 256, 256


def simulate_shots(
    shape: tuple[int, int], shot_count: int, seed: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    rows, masks = min(shape[0], 128), make_half_open_masks(shot_count, *shape, seed)
    scene = make_blob_cube(rows, shape[1], BAND_COUNT)
    strips = (masks[:, top : top + rows] for top in range(0, shape[0], rows))
    frames = np.concatenate([measure(scene[: strip.shape[1]], strip, STEP) for strip in strips], 1)
    return np.random.default_rng(seed).poisson(500 * frames).astype(np.float32), masks


def time_reconstruction(
    backend="ann", shape=SHAPE, shot_count=1, mask_count=1, return_std=False, **options
) -> float:
    reconstruct = recon.Reconstructor(
        backend, wavelengths_nm=make_wavelengths(BAND_COUNT), step=STEP, **options
    )
    inputs = cycle([simulate_shots(shape, shot_count, seed) for seed in range(mask_count)])
    return measure_median_s(lambda: reconstruct(*next(inputs), return_std=return_std))


def time_gap_tv() -> float:
    """Time the common baseline: 50 iterations of accelerated GAP with scikit-image's TV."""
    from skimage.restoration import denoise_tv_chambolle

    def solve_gap_tv(frames: np.ndarray, masks: np.ndarray) -> np.ndarray:
        estimate = np.zeros((*SHAPE, BAND_COUNT), np.float32)
        overlap = measure(back_project(np.ones_like(frames), masks, STEP), masks, STEP) + 1e-6
        residual_sum = np.zeros_like(frames)
        for _ in range(50):
            residual = frames - measure(estimate, masks, STEP)
            residual_sum += residual
            estimate += back_project((residual_sum + residual) / overlap, masks, STEP)
            estimate = denoise_tv_chambolle(estimate, weight=0.3, max_num_iter=5)
        return estimate

    frames, masks = simulate_shots(SHAPE, 1)
    return measure_median_s(partial(solve_gap_tv, frames / 500, masks))


def time_plain_sswr() -> float:
    """Time the unoptimized network: SpikingJelly's neurons, nothing folded, in float32."""
    import torch

    from recon.weights import load_weights

    network = load_weights("sswr").network.eval()
    frames, masks = simulate_shots(SHAPE, 1)

    @torch.inference_mode()
    def run_network() -> torch.Tensor:
        measurement = NormalizedMeasurement.from_arrays(frames, masks, STEP)
        problem = network.problem_type.from_measurement(
            measurement, torch.device("cpu"), torch.float32
        )
        return problem.to_cube(network(problem))

    return measure_median_s(run_network)


def time_next_mask() -> float:
    designer = recon.MaskDesigner(
        "adaptive", wavelengths_nm=make_wavelengths(BAND_COUNT), step=STEP, shape=SHAPE
    )
    frames, masks = simulate_shots(SHAPE, 1)
    return measure_median_s(partial(designer.next_mask, list(frames), list(masks)))

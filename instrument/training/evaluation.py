"""Scores of a backend on simulated measurements of ground-truth cubes."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from instrument.errors import InstrumentError
from instrument.training.dataset import find_cubes, read_ground_truth, read_mask
from recon import MaskDesigner, Reconstructor, metrics
from recon.physics.forward import measure
from recon.sampling.designs import RANDOM_DESIGN, is_direct_design
from recon.solvers.scan import solve_scan

READ_NOISE_ELECTRONS = 14


@dataclass(frozen=True)
class EvaluationConfig:
    """The bench to simulate. `peak_electrons` is the brightest pixel's; 0 disables noise."""

    shot_count: int = 1
    design: str | None = None
    step: int = 2
    peak_electrons: float = 9600
    seed: int = 0
    mask_weights: Path | None = None
    mask_path: Path | None = None
    """A fixed mask, of which each scene uses the top left corner."""

    def __post_init__(self) -> None:
        if self.mask_path and (self.shot_count > 1 or self.design):
            raise InstrumentError("`mask` is one fixed mask. Omit `shots` and `masks` with it.")


@dataclass(frozen=True)
class SceneScore:
    """The scores of one scene. `energy_mj` is an estimate for 45 nm logic."""

    scene: str
    psnr_db: float
    ssim: float
    angle_deg: float
    time_ms: float
    energy_mj: float


def evaluate_backend(
    data_paths: Iterable[Path], backend: str, weights: Path | None, config: EvaluationConfig
) -> Iterator[SceneScore]:
    """Yield the score of each cube in `data_paths`. Times exclude one warm-up call per shape."""
    reconstructors: dict[tuple[object, ...], Reconstructor] = {}
    for path in find_cubes(data_paths):
        cube = read_ground_truth(path)
        truth, wavelengths_nm = cube.values, cube.wavelengths_nm
        frames, masks = _simulate_acquisition(truth, wavelengths_nm, config)
        if is_direct_design(config.design):
            reconstruct: Callable[..., np.ndarray] = partial(solve_scan, step=config.step)
        elif (key := (truth.shape, *wavelengths_nm)) in reconstructors:
            reconstruct = reconstructors[key]
        else:
            reconstruct = reconstructors[key] = Reconstructor(
                backend, wavelengths_nm=wavelengths_nm, step=config.step, weights=weights
            )
            reconstruct(frames, masks)
        start_time = time.perf_counter()
        estimate = reconstruct(frames, masks)
        time_ms = 1e3 * (time.perf_counter() - start_time)
        yield SceneScore(
            path.stem,
            metrics.psnr(estimate, truth),
            metrics.ssim(estimate, truth),
            metrics.spectral_angle(estimate, truth),
            time_ms,
            getattr(reconstruct, "energy_mj", math.nan),
        )


def compute_mean_score(scores: list[SceneScore]) -> SceneScore:
    """Return the mean of each metric over the scenes for which it is not NaN."""
    _, *columns = zip(*map(astuple, scores), strict=True)
    valid_columns = ([value for value in column if not math.isnan(value)] for column in columns)
    return SceneScore("mean", *(fmean(values or [math.nan]) for values in valid_columns))


def _crop_mask(path: Path, shape: tuple[int, int]) -> np.ndarray:
    mask = read_mask(path)
    if (cropped := mask[: shape[0], : shape[1]]).shape != shape:
        raise InstrumentError(f"The mask in {path} is {mask.shape}, smaller than a {shape} scene.")
    return cropped


def _simulate_acquisition(
    truth: np.ndarray, wavelengths_nm: np.ndarray, config: EvaluationConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return frames and masks, acquired shot by shot. The first shot sets the exposure of all."""
    rng = np.random.default_rng(config.seed)
    designer = MaskDesigner(
        config.design or RANDOM_DESIGN,
        wavelengths_nm=wavelengths_nm,
        step=config.step,
        shape=truth.shape[:2],
        shots=config.shot_count,
        seed=config.seed,
        weights=config.mask_weights,
    )
    fixed_mask = _crop_mask(config.mask_path, designer.shape) if config.mask_path else None
    frames: list[np.ndarray] = []
    masks: list[np.ndarray] = []
    gain = 0.0
    while len(masks) < designer.shots:
        masks.append(designer.next_mask(frames, masks) if fixed_mask is None else fixed_mask)
        frame = measure(truth, masks[-1][None], config.step)[0]
        if gain := gain or config.peak_electrons / frame.max():
            frame = rng.normal(rng.poisson(frame * gain), READ_NOISE_ELECTRONS) / gain
        frames.append(frame)
    return np.stack(frames), np.stack(masks)

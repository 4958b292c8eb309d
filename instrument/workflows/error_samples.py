"""Reconstructions of known scenes, to which the error network is fitted."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from instrument.acquisition.plan import ShotPlan
from instrument.core.error_formatting import EXPECTED_ERRORS
from instrument.pipeline.reconstruct import reconstruct_measurement
from instrument.simulator.bench import Bench
from instrument.simulator.scenes import Scene, create_cube_scene
from instrument.workflows.cubes import Method
from instrument.workflows.simulated_bench import SelfCalibratedBench
from recon import ReconError, Reconstructor
from recon.backends import BUILT_IN_BACKENDS, PUBLISHED_BAND_COUNT
from recon.sampling.designs import ADAPTIVE_DESIGN
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM, draw_illuminants
from recon.uncertainty.error_model import CubeEstimate, ErrorModel
from recon.uncertainty.fitting import CROP_SHAPE, ErrorSample
from recon.uncertainty.scenes import (
    add_fine_texture,
    draw_chart_scene,
    draw_object_scene,
    draw_uniform_scene,
)
from recon.uncertainty.simulation import draw_masks, simulate_frames, simulate_side_image

logger = logging.getLogger(__name__)

FIRST_BENCH_SEED = 41_000
"""Fitting draws benches from this seed upwards. Evaluation must use other seeds."""
_BACKEND_WEIGHTS = {"ann": 12, "snn": 7, "ann-large": 6}
"""Relative sample counts; other backends have weight 1."""
_SHOT_WEIGHTS = {1: 48, 2: 25, 3: 4, 4: 4, 6: 2, 8: 15, 12: 1, 24: 1}
_SERIES_SHOT_WEIGHTS = {6: 1, 8: 5, 14: 1, 24: 4}
_GENERALIZATION_FACTOR = 1.1
"""The networks were trained on these scenes, and their errors on others are this much larger."""
_SHAPES = (96, 192), (128, 160), (80, 192), (160, 192)
_SENSOR_SHAPE = 200, 200
_SCENES_PER_BENCH = 4
_BENCH_SCENE_RANK = 8
"""The time to render a frame is proportional to the number of spectral components."""


def draw_ideal_sample(rng: np.random.Generator, dataset: SceneDataset) -> ErrorSample:
    """Reconstruct a random scene that was measured through the forward model."""
    backend = _draw_backend(rng)
    limits = BUILT_IN_BACKENDS[backend].limits
    band_count, step = limits.band_count or PUBLISHED_BAND_COUNT, limits.step or 2
    if limits.band_count is None and rng.random() < 0.25:
        band_count, step = [(9, 1), (16, 3), (21, 2), (31, 1), (40, 2)][rng.integers(5)]
    shape = _SHAPES[rng.integers(len(_SHAPES))]
    is_training_scene = rng.random() < 0.87
    if is_training_scene:
        truth = dataset.draw_crops(rng, 1, shape, band_count).cubes[0].numpy()
    else:
        illuminant = draw_illuminants(rng, 1, band_count)[0].astype(np.float32)
        truth = _draw_generated_scene(rng, shape, band_count) * illuminant
    masks = draw_masks(rng, (_draw_shot_count(rng, backend), *shape))
    if rng.random() < 0.25:
        truth = add_fine_texture(rng, truth)
    truth += 1e-6
    frames = simulate_frames(rng, truth, masks, step)
    side_image = simulate_side_image(rng, truth) if rng.random() < 0.04 else None
    reconstructor = get_reconstructor(backend, band_count, step)
    try:
        cube = reconstructor(frames, masks, side_image=side_image)
    except ReconError:  # The scene has too little structure to register the side image.
        cube, side_image = reconstructor(frames, masks), None
    measurement = reconstructor.normalize_measurement(frames, masks, side_image=side_image)
    errors = (cube - truth) * (_GENERALIZATION_FACTOR if is_training_scene else 1)
    return ErrorSample.from_cube(rng, backend, measurement, cube, errors)


def draw_bench_samples(
    rng: np.random.Generator, dataset: SceneDataset, seed: int
) -> Iterator[ErrorSample]:
    """Calibrate the simulated bench `seed`, and run random scenes through the whole pipeline.

    Errors are in the unit of the frames, with the white that the cube is divided by taken as the
    illumination. Measurements that the pipeline refuses yield no sample.
    """
    cubes = (_draw_bench_cube(rng, dataset) for _ in range(_SCENES_PER_BENCH))
    scenes = [create_cube_scene("training scene", cube, GRID_NM) for cube in cubes]
    scenes = [_truncate_scene(scene) for scene in scenes]
    long_design = ADAPTIVE_DESIGN if rng.random() < 0.3 else None  # As for a target error.
    long_plan = ShotPlan(_draw_key(rng, _SERIES_SHOT_WEIGHTS), long_design)
    try:
        bench = SelfCalibratedBench(Bench.from_preset("crooked", seed, sensor_shape=_SENSOR_SHAPE))
        white = bench.acquire_white(Method("ann"))
        short, long = (
            [bench.acquire_measurement(scene, plan, white) for scene in scenes]
            for plan in (ShotPlan(2), long_plan)
        )
    except EXPECTED_ERRORS as error:
        logger.info("Skipping bench %d: %s", seed, error)
        return
    calibration, truths = bench.calibration, [bench.compute_truth(scene) for scene in scenes]
    if np.less(calibration.cube_shape[:2], CROP_SHAPE).any():
        return
    illuminations: dict[int, np.ndarray] = {}
    shot_counts = len(long[0].shots), 2, 1, rng.choice([1, 2, 3, 4]), rng.choice([1, 1, 2, 2, 4])
    series = long, short, long, long, [replace(measurement, white=None) for measurement in long]
    for measurements, shot_count in zip(series, shot_counts, strict=True):
        backend = _draw_backend(rng, calibration.cube_shape[2], shot_count)
        reconstructor = _ObservedReconstructor(Method(backend).get_reconstructor(calibration))
        for index, (measurement, truth) in enumerate(zip(measurements, truths, strict=True)):
            prefix = replace(measurement, shots=measurement.shots[:shot_count])
            try:
                cube = reconstruct_measurement(prefix, calibration, reconstructor)
            except EXPECTED_ERRORS as error:
                logger.info("Skipping a scene on bench %d: %s", seed, error)
                continue
            if "moved_fraction" in cube.provenance.details:
                continue
            # The pipeline pads the image on both sides when it corrects an offset.
            padding = (reconstructor.cube.shape[1] - truth.shape[1]) // 2
            columns = np.s_[:, padding : padding + truth.shape[1]]
            counts, errors = reconstructor.cube, np.full_like(reconstructor.cube, np.nan)
            if measurement.white:
                illumination = counts[columns] / np.where(cube.values == 0, np.nan, cube.values)
                illuminations.setdefault(index, illumination)
            elif index in illuminations:
                illumination = illuminations[index]  # That of the most shots is nearly exact.
            else:
                continue
            errors[columns] = counts[columns] - truth * illumination
            white_std = cube.error_model.get("white_relative_std", ())
            yield ErrorSample.from_cube(
                rng, backend, reconstructor.measurement, counts, errors, white_std
            )


@lru_cache(maxsize=32)
def get_reconstructor(backend: str, band_count: int, step: int) -> Reconstructor:
    """Return a cached reconstructor with the shipped weights of `backend`."""
    return Reconstructor(backend, wavelengths_nm=np.linspace(450, 650, band_count), step=step)


class _ObservedReconstructor:
    """Wraps a reconstructor, and keeps the input and output of the latest `estimate_cube`."""

    def __init__(self, reconstructor: Any) -> None:
        self._reconstructor = reconstructor

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reconstructor, name)

    def __call__(self, *arrays: Any, **options: Any) -> Any:
        return self._reconstructor(*arrays, **options)

    def estimate_cube(self, frames: np.ndarray, masks: np.ndarray, **options: Any) -> CubeEstimate:
        self.measurement = self._reconstructor.normalize_measurement(frames, masks, **options)
        self.cube = self._reconstructor(frames, masks, **options)
        return CubeEstimate(self.cube.copy(), np.zeros_like(self.cube), ErrorModel())


def _truncate_scene(scene: Scene) -> Scene:
    images = np.ascontiguousarray(scene.images[..., :_BENCH_SCENE_RANK])
    return replace(scene, images=images, spectra=scene.spectra[:_BENCH_SCENE_RANK])


def _draw_backend(
    rng: np.random.Generator, band_count: int = PUBLISHED_BAND_COUNT, shot_count: int = 1
) -> str:
    weights = {
        name: _BACKEND_WEIGHTS.get(name, 1)
        for name, backend in BUILT_IN_BACKENDS.items()
        if backend.limits.band_count in (None, band_count)
        and shot_count <= (backend.limits.max_shots or shot_count)
    }
    return _draw_key(rng, weights)


def _draw_shot_count(rng: np.random.Generator, backend: str) -> int:
    max_shots = BUILT_IN_BACKENDS[backend].limits.max_shots or max(_SHOT_WEIGHTS)
    return _draw_key(rng, {count: w for count, w in _SHOT_WEIGHTS.items() if count <= max_shots})


def _draw_key(rng: np.random.Generator, weights: dict[Any, Any]) -> Any:
    probabilities = np.array(list(weights.values())) / sum(weights.values())
    return list(weights)[rng.choice(len(weights), p=probabilities)]


def _draw_generated_scene(
    rng: np.random.Generator, shape: tuple[int, int], band_count: int
) -> np.ndarray:
    weights = {draw_chart_scene: 5, draw_object_scene: 2, draw_uniform_scene: 2.5}
    return _draw_key(rng, weights)(rng, shape, band_count)


def _draw_bench_cube(rng: np.random.Generator, dataset: SceneDataset) -> np.ndarray:
    """Return a reflectance cube on `GRID_NM` with about one pixel per sensor pixel."""
    shape = 192, 192
    if rng.random() < 0.6:
        return _draw_generated_scene(rng, shape, len(GRID_NM))
    while True:
        cube = dataset.draw_crops(rng, 1, shape, len(GRID_NM), GRID_NM[None]).cubes[0].numpy()
        spectrum = cube.mean((0, 1))
        if spectrum.min() > 0.1 * spectrum.max():  # Crops under a line source are no reflectances.
            return cube * (rng.uniform(0.6, 1) / cube.max())

"""Speed and accuracy of the analysis tools.

    python -m benchmarks.analysis [maps] [browser] [chart] [--sides 256 2048] [--cpu-time]

`maps` times each tool on a generated cube with `std`, as live view runs it: the map, its values for
the regions, and its display image. `browser` lists 1,000 recordings. `chart` classifies and unmixes
eight-shot cubes of charts on calibrated benches. The exit status is 1 if a limit is missed.
"""

import argparse
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from instrument.analysis import compute_map, compute_region_spectrum, get_map_tools, list_recordings
from instrument.analysis.registry import WAVELENGTH_PARAMETER
from instrument.core.cube import Cube
from instrument.reports.images import quantize_image
from tests.support.analysis_cubes import MATERIALS, NOISE_MODEL, create_cube, create_stripes
from tests.support.analysis_cubes import WAVELENGTHS_NM as MATERIAL_NM
from tests.support.recordings import write_recording

MAX_MAP_S, MAX_PIXEL_TIME_RATIO, MAX_LISTING_S = 0.015, 1.5, 2.0
MIN_ACCURACY, MAX_ABUNDANCE_ERROR = 0.99, 0.05
WAVELENGTHS_NM = np.linspace(450, 650, 28)


def create_mixture_cube(side: int, material_count: int) -> Cube:
    """Return noisy mixtures of smooth materials, of which the first tiles are pure."""
    rng = np.random.default_rng(0)
    centres_nm = np.linspace(450, 650, material_count)[:, None]
    materials = 0.05 + 0.7 * np.exp(-0.5 * ((WAVELENGTHS_NM - centres_nm) / 35) ** 2)
    abundances = rng.dirichlet([0.3] * material_count, (16, 16))
    abundances[0, :material_count] = np.eye(material_count)
    tile = (abundances @ materials).repeat(16, 0).repeat(16, 1) + rng.normal(
        0, 0.02, (256, 256, 28)
    )
    values = np.tile(tile.astype(np.float32), (side // 256, side // 256, 1))
    std, error_model = np.full_like(values, 0.02), NOISE_MODEL.to_dict()
    return Cube(values, WAVELENGTHS_NM, "reflectance", std=std, error_model=error_model)


def time_map(
    name: str,
    side: int = 256,
    region_count: int = 4,
    clock: Callable[[], float] = time.perf_counter,
) -> float:
    """Return the median seconds that the map `name` adds to a live cube."""
    cube, tool = create_mixture_cube(side, region_count), get_map_tools()[name]
    regions = (f"2:14,{16 * index + 2}:{16 * index + 14}" for index in range(region_count))
    spectra = [compute_region_spectrum(cube, region) for region in regions]
    parameters = {parameter.name: parameter.example for parameter in tool.parameters}
    parameters |= {"wavelength_nm": 550} if WAVELENGTH_PARAMETER in tool.parameters else {}
    durations_s = []
    for _ in range(16 if side == 256 else 3):
        start = clock()
        result = compute_map(name, cube, library=spectra, **parameters)
        for spectrum in spectra:
            result.evaluate_spectrum(spectrum)
        if not (layer := result.layers[0]).classes:
            quantize_image(layer.values, *layer.resolve_range()[::-1])
        durations_s.append(clock() - start)
    return median(durations_s[1:])


def time_listing(count: int = 1000, clock: Callable[[], float] = time.perf_counter) -> float:
    """Return the seconds to list `count` two-shot recordings, each with its saved cube."""
    with tempfile.TemporaryDirectory() as name:
        original = write_recording(Path(name, "0"), 1, 2)
        create_cube(create_stripes(), sample="stripes").save(original / "cube.png")
        for index in range(1, count):
            shutil.copytree(original, Path(name, str(index)))
        start = clock()
        assert len(list_recordings(name)) == count
        return clock() - start


def measure_accuracy(seed: int, lamp: str) -> tuple[float, np.ndarray, np.ndarray]:
    """Classify the chart, and unmix a chart of mixtures, from eight shots on one calibrated bench.

    Return the fraction of correctly classified pixels, and the absolute abundance errors of the
    patches and of their pixels. References are the central half of a patch. Scored pixels are 2 or
    more from any edge.
    """
    from scipy.ndimage import binary_erosion

    from benchmarks.bench_truth import find_chart_patches
    from benchmarks.calibration_accuracy import CalibratedBench
    from instrument.simulator import light, scenes
    from instrument.simulator.bench import Bench
    from instrument.training.ground_truth import average_scene_images
    from instrument.workflows.cubes import Method
    from tests.support.calibrating import use_virtual_time

    chart, truth = scenes.create_chart(), scenes.get_chart_labels()
    abundances = np.random.default_rng(seed).dirichlet([1, 1, 1], truth.max() + 2)
    abundances[:3] = np.eye(3)
    materials = [np.interp(light.WAVELENGTHS_NM, MATERIAL_NM, row) for row in MATERIALS.values()]
    mixtures = scenes.Scene("mixtures", abundances[truth].astype(np.float32), np.array(materials))
    with tempfile.TemporaryDirectory() as name, use_virtual_time():
        bench = Bench.from_preset("crooked", seed)
        calibrated = CalibratedBench(bench, Method(with_std=False), Path(name))
        bench.lamp, calibration = light.compute_lamp_spectrum(lamp), calibrated.calibration
        white = calibrated.acquire_white()
        chart_cube, mixture_cube = (
            calibrated.method.cube(
                calibrated.acquire_measurement(scene, white, shots=8), calibration
            )
            for scene in (chart, mixtures)
        )
    regions = [
        f"{rows.min()}:{rows.max() + 1},{columns.min()}:{columns.max() + 1}"
        for rows, columns in find_chart_patches(bench, calibration)
    ]
    images = (truth[..., None] == np.arange(truth.max() + 1)).astype(np.float32)
    fractions = average_scene_images(bench, calibration, replace(chart, images=images))
    patches = [
        binary_erosion(inside, iterations=2) for inside in np.moveaxis(fractions > 0.999, -1, 0)
    ]
    assert len(patches) == len(regions), "a patch lies outside this bench's field"
    labels = compute_map("classify", chart_cube, regions).values
    is_correct = [labels[inside] == number for number, inside in enumerate(patches, start=1)]
    estimates = compute_map("unmix", mixture_cube, regions[:3]).values
    errors = [estimates[inside] - row for inside, row in zip(patches, abundances, strict=False)]
    patch_errors = np.abs([error.mean(axis=0) for error in errors])
    return float(np.concatenate(is_correct).mean()), patch_errors, np.abs(np.concatenate(errors))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["maps", "browser", "chart"])
    parser.add_argument("--sides", type=int, nargs="+", default=[256, 2048])
    parser.add_argument("--regions", type=int, default=4)
    parser.add_argument("--seeds", type=int, nargs="+", default=[4101, 4102])
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    options, passes = parser.parse_args(), []
    clock = time.process_time if options.cpu_time else time.perf_counter
    for name in get_map_tools() if "maps" in options.parts else ():
        time_side = partial(time_map, name, region_count=options.regions, clock=clock)
        durations_s = {side: time_side(side) for side in options.sides}
        scaled_s = [seconds * (256 / side) ** 2 for side, seconds in durations_s.items()]
        passes += [scaled_s[0] <= MAX_MAP_S, max(scaled_s) <= MAX_PIXEL_TIME_RATIO * MAX_MAP_S]
        print(f"{name:11}", *(f"{side}: {1e3 * s:7.1f} ms " for side, s in durations_s.items()))
    if "browser" in options.parts:
        passes.append((seconds := time_listing(clock=clock)) <= MAX_LISTING_S)
        print(f"Listing 1,000 recordings: {seconds:.2f} s")
    for index, seed in enumerate(options.seeds if "chart" in options.parts else ()):
        lamp = ("halogen", "led")[index % 2]
        accuracy, patch_errors, pixel_errors = measure_accuracy(seed, lamp)
        passes += [accuracy >= MIN_ACCURACY, patch_errors.max() <= MAX_ABUNDANCE_ERROR]
        print(
            f"Seed {seed}, {lamp}: {accuracy:.2%} of the chart classified correctly; abundances of "
            f"patches within {patch_errors.max():.3f}, and of "
            f"{(pixel_errors <= MAX_ABUNDANCE_ERROR).mean():.2%} of pixels within the limit",
            flush=True,
        )
    return int(not all(passes))


if __name__ == "__main__":
    sys.exit(main())

"""Calibrates seeded simulated benches, and checks the worst case against the stated accuracy.

    python -m benchmarks.calibration_accuracy [--first SEED] [--benches N] [--large]

Each bench is calibrated from frames alone, and then used as an operator would use it, with default
settings. No drivers lie in between, and waits take no time. `--large` also times the computing of
a calibration at 2048 x 2048. The two-shot rows need cube files in `--scenes`.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import bench_truth
from calibration import Calibration
from calibration.fits.images import compute_scaled_rms
from calibration.resampling import CubicInterpolator, compute_block_mean
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import ShotPlan
from instrument.recording import Measurement, WhiteReference
from instrument.reports.export import export_cube
from instrument.simulator import light, scenes
from instrument.simulator.bench import Bench
from instrument.simulator.direct import DirectAperture, DirectCamera
from instrument.training.ground_truth import compute_true_reflectance
from instrument.workflows.calibrate import write_report
from instrument.workflows.check import check_scene
from instrument.workflows.cubes import Method
from instrument.workflows.white import acquire_white
from recon.metrics import compute_angles_deg, psnr
from tests.support.calibrating import create_run, run_pending_steps, use_virtual_time

UNUSED_LINES_NM = (488.0, 561.0, 612.0)


@dataclass(frozen=True)
class Criterion:
    """A limit on the `summary` of a quantity over all benches: an upper one unless `at_least`."""

    title: str
    limit: float
    summary: Callable[[list[float]], float] = np.max
    at_least: bool = False


MAP = Criterion("Map error, sensor px RMS", 0.1)
WAVELENGTH = Criterion("Wavelength error between the outer lines, sensor px", 0.25)
MASK = Criterion("Predicted against rendered mask, RMS", 0.03)
LOSS = Criterion("Two-shot cube, dB below that of the true parameters", 0.5)
QUALITY = Criterion("Two-shot cube, median dB", 28, np.median, at_least=True)
CHART_RMSE = {
    lamp: Criterion(f"Chart under {lamp}, eight shots, RMSE", 0.03) for lamp in light.LAMPS
}
CHART_ANGLE = {lamp: Criterion(f"Chart under {lamp}, mean degrees", 4) for lamp in light.LAMPS}
GREY = {n: Criterion(f"12 % grey at 40 ms, white at 5 ms, {n} shots, % off", 1) for n in (2, 8)}
LASER = Criterion("Peak of an unused laser, bands off", 1)
DRIFT = Criterion("Drift of 1 px, error in px (infinite if not found)", 0.1)
COMPUTING = Criterion("Computing time at 2048 x 2048, s", 30)

Values = Iterator[tuple[Criterion, float]]


class CalibratedBench:
    """One bench, calibrated. Each method yields values for rows of the table."""

    def __init__(self, bench: Bench, method: Method, directory: Path) -> None:
        self.bench, self.method, self.directory = bench, method, directory
        run = create_run(bench, directory)
        run_pending_steps(run, bench)
        path = run.save_calibration()
        self.calibration, self.path = Calibration.load(path), path
        camera, aperture = DirectCamera(bench), DirectAperture(bench)
        config = SimpleNamespace(name=bench.name, calibration_directory=directory)
        self.rig = SimpleNamespace(
            bench=bench, camera=camera, aperture=aperture, config=config, simulated=True
        )

    def acquire_measurement(
        self, scene: scenes.Scene, white: WhiteReference | None = None, **plan
    ) -> Measurement:
        self.bench.scene = scene
        acquirer = Acquirer(self.rig, self.calibration, ShotPlan(**plan))
        acquirer.start()
        return replace(acquirer.measure(), white=white)

    def acquire_white(self, **plan) -> WhiteReference:
        return acquire_white(self.rig, self.calibration, self.method, ShotPlan(**plan)).white

    def evaluate_geometry(self) -> Values:
        geometry, optics = self.calibration.geometry, self.bench.optics
        mirrors = np.moveaxis(
            geometry.compute_cube_mirrors(self.calibration.grid)[:, ::5, ::5], 0, -1
        )

        def compute_errors(nm: float) -> np.ndarray:
            predicted = optics.sensor_to_image(geometry.to_sensor(mirrors, nm), nm)
            return predicted - optics.mirrors_to_image(mirrors)

        lines_nm = geometry.curve.lines_nm
        yield MAP, max(np.sqrt(np.mean(np.abs(compute_errors(nm)) ** 2)) for nm in lines_nm)
        between = np.linspace(min(lines_nm), max(lines_nm), 20)
        yield WAVELENGTH, max(np.abs(compute_errors(nm).real).max() for nm in between)

    def evaluate_mask(self) -> Values:
        calibration, grid = self.calibration, self.calibration.grid
        pattern = calibration.pattern_for(
            np.random.default_rng(7).random(calibration.cell_shape) < 0.5
        )
        rows, columns = grid.compute_sample_axes(grid.shape)
        for nm in UNUSED_LINES_NM:
            self.bench.scene = scenes.laser(nm)
            rendered, shift = (
                self.bench.compute_irradiance(pattern),
                calibration.geometry.compute_shift_px(nm),
            )
            positions = calibration.geometry.flat_to_sensor.evaluate_lattice(rows, columns + shift)
            observed = compute_block_mean(
                CubicInterpolator(positions, rendered.shape)(rendered), grid.samples_per_pixel
            )
            yield MASK, compute_scaled_rms(observed, calibration.predict_mask(pattern, nm))

    def evaluate_two_shots(self, test_scenes: list[scenes.Scene]) -> Values:
        """Both calibrations get the same frames. A NaN counts as a reflectance of 0."""
        ideal, white = (
            bench_truth.build_true_calibration(self.bench, self.calibration),
            self.acquire_white(),
        )
        whites = {self.calibration: white, ideal: replace(white, calibration=ideal.id)}
        for scene in test_scenes:
            measurement, scores = self.acquire_measurement(scene, shots=2), []
            for calibration, matching_white in whites.items():
                cube = self.method.cube(replace(measurement, white=matching_white), calibration)
                truth = compute_true_reflectance(self.bench, calibration, scene)
                scores.append(psnr(np.nan_to_num(cube.values), truth))
                if calibration is self.calibration:
                    export_cube(cube, self.directory / f"{Path(scene.name).stem}.png")
            yield QUALITY, scores[0]
            yield LOSS, scores[1] - scores[0]

    def evaluate_grey(self) -> Values:
        white = self.acquire_white(exposure_us=5000)
        for shots, criterion in GREY.items():
            grey = self.acquire_measurement(
                scenes.create_grey_tile(), white, shots=shots, exposure_us=40_000
            )
            mean = np.nanmean(self.method.cube(grey, self.calibration).values)
            yield criterion, 100 * abs(mean / 0.12 - 1)

    def evaluate_lasers(self) -> Values:
        grid = self.calibration.grid
        for nm in UNUSED_LINES_NM:
            cube = self.method.cube(self.acquire_measurement(scenes.laser(nm)), self.calibration)
            band = np.interp(nm, cube.wavelengths_nm, np.arange(grid.bands))
            yield LASER, abs(cube.values.mean(axis=(0, 1)).argmax() - band)

    def evaluate_chart(self) -> Values:
        patches = bench_truth.find_chart_patches(self.bench, self.calibration)
        truth = compute_true_reflectance(self.bench, self.calibration, scenes.create_chart())
        for lamp in light.LAMPS:
            self.bench.lamp = light.compute_lamp_spectrum(lamp)
            measurement = self.acquire_measurement(
                scenes.create_chart(), self.acquire_white(), shots=8
            )
            cube = self.method.cube(measurement, self.calibration)
            export_cube(cube, self.directory / f"chart-{lamp}.png")
            measured, expected = (
                np.array([values[patch].mean(axis=(0, 1)) for patch in patches])
                for values in (cube.values, truth)
            )
            yield CHART_RMSE[lamp], np.sqrt(np.mean((measured - expected) ** 2))
            yield CHART_ANGLE[lamp], compute_angles_deg(measured, expected).mean()

    def evaluate_drift(self) -> Values:
        """Yield the drift error, which is infinite unless the check fails only after the drift."""
        self.bench.scene = scenes.create_chart()
        before = check_scene(self.rig, self.calibration, self.method)
        self.bench.drift(across_px=1)
        after = check_scene(self.rig, self.calibration, self.method)
        measured = before.holds and not after.holds and after.across
        yield DRIFT, abs(abs(after.across.mean_px) - 1) if measured else np.inf


def evaluate_bench(
    seed: int, method: Method, test_scenes: list[scenes.Scene], directory: Path
) -> Values:
    calibrated = CalibratedBench(Bench.from_preset("crooked", seed), method, directory)
    optics = calibrated.bench.optics
    print(
        f"\nSeed {seed}: cube {calibrated.calibration.cube_shape}, blur {optics.blur_px:.2f} px, "
        "smile "
        f"{optics.smile_px:.1f} px, leakage {optics.leakage:.1%}, {optics.rotation_deg:.0f} deg",
        file=sys.stderr,
    )
    with use_virtual_time():
        yield from calibrated.evaluate_geometry()
        yield from calibrated.evaluate_mask()
        yield from calibrated.evaluate_two_shots(test_scenes)
        yield from calibrated.evaluate_grey()
        yield from calibrated.evaluate_lasers()
        yield from calibrated.evaluate_chart()
        yield from calibrated.evaluate_drift()


def measure_computing_time(seed: int, directory: Path) -> Values:
    """Yield the time from the first frame to the saved report, minus the simulator's rendering."""
    bench = Bench.from_preset("crooked", seed, sensor_shape=(2048, 2048), mirror_shape=(2560, 2560))
    expose_frame, rendering_s = bench.expose_frame, []

    def expose_timed(*settings: float) -> np.ndarray:
        start_s = time.perf_counter()
        frame = expose_frame(*settings)
        rendering_s.append(time.perf_counter() - start_s)
        return frame

    bench.expose_frame = expose_timed
    start_s = time.perf_counter()
    write_report(CalibratedBench(bench, Method(), directory).path, simulated=True)
    yield COMPUTING, time.perf_counter() - start_s - sum(rendering_s)


def print_table(values: dict[Criterion, list[float]]) -> bool:
    print("| Quantity | Limit | Result | Range | |\n|---|---|---|---|---|")
    verdicts = []
    for criterion, measured in values.items():
        result = criterion.summary(measured)
        verdicts.append(
            result >= criterion.limit if criterion.at_least else result <= criterion.limit
        )
        span, verdict = f"{np.min(measured):.3g} to {np.max(measured):.3g}", verdicts[-1]
        print(
            f"| {criterion.title} | {criterion.limit:g} | {result:.3g} | {span} | "
            f"{'' if verdict else 'MISSED'} |"
        )
    return all(verdicts)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=8000, help="the first seed")
    parser.add_argument("--benches", type=int, default=20)
    parser.add_argument("--backend")
    parser.add_argument("--scenes", type=Path, default=Path("../shared/data/cave-val"))
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new directory for calibrations and images")
    options = parser.parse_args()
    test_scenes = [scenes.load_scene(str(path)) for path in sorted(options.scenes.glob("*.mat"))]
    if not test_scenes:
        print(f"No scenes in {options.scenes}, so no two-shot rows.", file=sys.stderr)

    values: dict[Criterion, list[float]] = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory, method = options.keep or Path(temporary_directory), Method(options.backend)
        seeds = range(options.first, options.first + options.benches)
        runs = [evaluate_bench(seed, method, test_scenes, directory / str(seed)) for seed in seeds]
        if options.large:
            runs.append(measure_computing_time(options.first, directory / "large"))
        for run in runs:
            for criterion, value in run:
                values.setdefault(criterion, []).append(float(value))
                print(f"  {value:8.3f}  {criterion.title}", file=sys.stderr)
    return 0 if print_table(values) else 1


if __name__ == "__main__":
    sys.exit(main())

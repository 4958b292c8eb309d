"""The Python API. The command line and the desktop app are built on it.

Every refusal raises `InstrumentError`.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any, Self

from calibration import Calibration
from instrument.acquisition.acquirer import Acquirer
from instrument.acquisition.plan import (
    MAX_AVERAGE_COUNT,
    MAX_MEASUREMENT_COUNT,
    MAX_SHOT_COUNT,
    SeriesPlan,
    ShotPlan,
)
from instrument.acquisition.series import Observer, SeriesResult
from instrument.acquisition.window import SlidingWindow
from instrument.core.cube import Cube
from instrument.core.error_formatting import translate_errors
from instrument.core.measurement import Measurement, WhiteReference
from instrument.core.region import parse_region, to_region_mask
from instrument.core.target_error import Regions, name_regions
from instrument.devices.cancellation import cancel_device_waits
from instrument.devices.patterns import park_aperture
from instrument.devices.triggering import is_triggered
from instrument.errors import CancelledError, InstrumentError
from instrument.formats.cubes import readers
from instrument.pipeline.rectify import load_recorded_calibration
from instrument.pipeline.reflectance import get_white_mismatch
from instrument.pipeline.worker_client import WorkerProcess, create_mask_designer
from instrument.recording import Recording
from instrument.recording.layout import ShotIndex
from instrument.recording.white_file import read_white
from instrument.rig import RigConfig, find_rig, open_rig
from instrument.simulator.scenes import SCENE_NAMES, load_scene
from instrument.workflows import capture, live, verify, white
from instrument.workflows.capture import SavedCube
from instrument.workflows.capture_options import CaptureOptions
from instrument.workflows.cubes import Method, RemoteMethod
from instrument.workflows.progressive import TargetErrorRule, annotate_target_status
from instrument.workflows.references import References, read_references
from instrument.workflows.verify import ScanVerification
from instrument.workflows.white import WhiteReferenceResult
from recon import MaskDesigner

__all__ = [
    "MAX_AVERAGE_COUNT",
    "MAX_MEASUREMENT_COUNT",
    "MAX_SHOT_COUNT",
    "SCENE_NAMES",
    "CaptureOptions",
    "CaptureResult",
    "Cube",
    "Instrument",
    "InstrumentError",
    "Observer",
    "RecordingReader",
    "References",
    "SeriesPlan",
    "SeriesResult",
    "ShotIndex",
    "SlidingWindow",
    "WorkerProcess",
    "cancel_device_waits",
    "create_method",
    "load_scene",
    "open_recording",
    "read_cube",
    "read_references",
]


@dataclass
class CaptureResult(SeriesResult):
    """A series, and the cube of its newest measurement unless there is none."""

    cube: Cube | None = None


class Instrument:
    """An open rig with its calibration and white references. Use it from one thread at a time.

    `**options` are the fields of `CaptureOptions`. Setting the event `cancel` from another thread
    stops the call after the current frame.
    """

    def __init__(
        self,
        config: RigConfig,
        worker: WorkerProcess | None = None,
        mask_worker: WorkerProcess | None = None,
    ) -> None:
        self._worker, self._mask_worker = worker, mask_worker or worker
        self.rig = open_rig(config)
        """The open devices. `rig.bench` is the simulated bench, or None."""
        try:
            self.reload_references()
        except BaseException:
            self.close()
            raise

    @classmethod
    @translate_errors()
    def open(
        cls,
        rig: str | Path | RigConfig | None = None,
        *,
        worker: WorkerProcess | None = None,
        mask_worker: WorkerProcess | None = None,
    ) -> Self:
        """Open a rig file, "simulated" or the default rig, and load its calibration and whites.

        Reconstruction runs in `worker` and trained mask designs in `mask_worker`, or else in this
        process. The caller closes the workers.
        """
        return cls(rig if isinstance(rig, RigConfig) else find_rig(rig), worker, mask_worker)

    @property
    def calibration(self) -> Calibration | None:
        """The active calibration, or None if the rig has no usable one."""
        return self.references.calibration

    @property
    def is_triggered(self) -> bool:
        """Whether the aperture triggers the camera through a wire."""
        return is_triggered(self.rig.camera)

    def reload_references(self) -> None:
        """Read the rig's calibration and white references from the disk again."""
        self.references = read_references(self.rig)

    @translate_errors()
    def acquire_white(
        self,
        *,
        tile: str | Path | None = None,
        column: str | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> WhiteReferenceResult:
        """Measure the white tile that is in view, and make it the rig's white reference.

        `tile` is a file with the tile's certified reflectance in `column`, which the rig keeps for
        later whites. Give the `shots` and `masks` of the captures to come, which are reflectance.
        """
        settings = CaptureOptions(**options)
        method = self._create_method(settings)
        tile_path = None if tile is None else Path(tile)
        calibration, plan = self._require_calibration(), self._create_plan(settings)
        with cancel_device_waits(cancel):
            result = white.acquire_white(
                self.rig, calibration, method, plan, tile_path, cancel, column
            )
        path = white.save_white(self.rig.config, result.white, result.certificate)
        self.reload_references()
        return replace(result, path=path)

    @translate_errors()
    def acquire_cube(
        self,
        *,
        output_directory: str | Path | None = None,
        observer: Observer | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> Cube:
        """Acquire one measurement and return its cube, as reflectance if the rig has a white.

        With an `output_directory`, the frames and the cube are saved there as a new recording.
        The frames stay saved if the cube is refused.
        """
        settings, calibration = CaptureOptions(**options), self._require_calibration()
        if output_directory is not None:
            result = self.record_frames(output_directory, settings, None, observer, cancel)
            if result.error:
                raise result.error
            return self.save_cube(result, settings).cube
        observer, white_reference = observer or Observer(), self._select_white(settings)
        stop_rule = self._create_stop_rule(settings, observer)
        acquirer = Acquirer(self.rig, calibration, self._create_plan(settings), cancel)
        capture.require_matching_white(white_reference, acquirer)
        measurement = capture.acquire_unsaved(acquirer, observer, stop_rule)
        if stop_rule and stop_rule.final_cube:
            target, shot_count = stop_rule.target, len(measurement.shots)
            return annotate_target_status(stop_rule.final_cube, target, shot_count)
        return self._reconstruct_cube(settings, measurement)

    @translate_errors()
    def record_series(
        self,
        output_directory: str | Path,
        *,
        count: int = 1,
        interval_s: float = 0.0,
        reconnect_timeout_s: float = 600.0,
        observer: Observer | None = None,
        cancel: Event | None = None,
        **options: Any,
    ) -> CaptureResult:
        """Record `count` measurements, one every `interval_s`, and save the cube of the newest.

        A failure raises, and everything recorded until then stays saved. Cancellation returns
        normally, with a `CancelledError` in the result's `error`.
        """
        settings = CaptureOptions(**options)
        series = SeriesPlan(count, interval_s, reconnect_timeout_s)
        capture.require_named_rig(self.rig.config, series)
        result = self.record_frames(output_directory, settings, series, observer, cancel)
        if isinstance(result.error, CancelledError):
            return CaptureResult(**vars(result))
        if result.error:
            raise result.error
        has_cube = self.calibration and not settings.no_cube
        cube = self.save_cube(result, settings).cube if has_cube else None
        capture.require_confirmed(result)
        return CaptureResult(**vars(result), cube=cube)

    @translate_errors()
    def record_frames(
        self,
        output_directory: str | Path,
        options: CaptureOptions,
        series: SeriesPlan | None = None,
        observer: Observer | None = None,
        cancel: Event | None = None,
    ) -> SeriesResult:
        """Record a series without reconstructing: the first half of `record_series`.

        Raises if the recording cannot start. Any later error is returned in the result.
        """
        white_reference, plan = self._select_white(options), self._create_plan(options)
        observer = observer or Observer()
        return capture.record(
            self.rig,
            self.calibration,
            Path(output_directory),
            plan,
            series,
            observer,
            cancel,
            white_reference,
            self._create_stop_rule(options, observer),
        )

    @translate_errors()
    def save_cube(self, result: SeriesResult, options: CaptureOptions) -> SavedCube:
        """Reconstruct the newest measurement of `result`, and save its cube in the recording.

        It uses no device, so any thread may call it, even after `close`.
        """
        if result.newest is None:
            raise InstrumentError(f"{result.folder} has no complete measurement.")
        method, target = self._create_method(options), options.to_error_target()
        return capture.save_cube(result.folder, result.newest, method, self.calibration, target)

    @translate_errors()
    def verify_with_scan(
        self, *, regions: Regions | None = None, **options: Any
    ) -> ScanVerification:
        """Acquire a cube with `options` and then a scan, and compare them in each of `regions`.

        Both cubes are reflectance if the rig has a white for each, and otherwise neither is.
        """
        if self.references.coded_white and not self.references.has_both_whites:
            options |= {"no_white": True, "require_white": False}
        return verify.verify_with_scan(self.acquire_cube, regions or None, **options)

    def stream_measurements(
        self, *, cancel: Event | None = None, **options: Any
    ) -> Generator[Measurement, None, None]:
        """Cycle the masks, and yield the latest `shots` shots after every frame, unsaved.

        Close the generator before any other use of the devices.
        """
        with translate_errors():
            plan = CaptureOptions(**options).to_shot_plan(self._designer_factory)
            yield from live.stream_measurements(self.rig, self.calibration, plan, cancel)

    @translate_errors()
    def reconstruct_cube(self, measurement: Measurement, **options: Any) -> Cube:
        """Return the cube of a `measurement` from this rig, as reflectance if it has a white."""
        return self._reconstruct_cube(CaptureOptions(**options), measurement)

    def park_aperture(self) -> None:
        """Put the mirrors in their safest state until the next pattern."""
        if self.rig.aperture.info.programmable:
            park_aperture(self.rig.aperture)

    def close(self) -> None:
        """Park the mirrors and release the devices. Closing twice is safe."""
        self.rig.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _require_calibration(self) -> Calibration:
        if self.calibration is None:
            raise InstrumentError(
                self.references.error_message
                or f"The rig {self.rig.config.name} has no calibration. Run `instrument calibrate`."
            )
        return self.calibration

    def _select_white(
        self, options: CaptureOptions, design: str | None = None
    ) -> WhiteReference | None:
        references = self.references
        if references.error_message and not (options.no_white and references.calibration):
            raise InstrumentError(references.error_message)
        white_reference = (
            None if options.no_white else references.get_white(design or options.masks)
        )
        if options.require_white and white_reference is None:
            raise InstrumentError(
                f"Reflectance needs a white reference, and the rig {self.rig.config.name} has "
                "none. Acquire one first."
            )
        return white_reference

    def _reconstruct_cube(self, options: CaptureOptions, measurement: Measurement) -> Cube:
        white_reference = self._select_white(options, measurement.setup.design)
        measurement = replace(measurement, white=white_reference)
        return self._create_method(options).cube(measurement, self._require_calibration())

    def _create_stop_rule(
        self, options: CaptureOptions, observer: Observer
    ) -> TargetErrorRule | None:
        if (target := options.to_error_target()) is None:
            return None
        for region in name_regions(target.regions).values():
            to_region_mask(region, self._require_calibration().cube_shape[:2])
        reconstruct_cube = partial(self._reconstruct_cube, options)
        return TargetErrorRule(target, reconstruct_cube, observer.on_estimate)

    def _create_method(self, options: CaptureOptions) -> Method:
        return create_method(
            options.backend,
            options.weights,
            self._worker,
            fluorescent=options.fluorescent,
            white_region=options.white_region,
            white_region_reflectance=options.white_region_reflectance,
        )

    def _create_plan(self, options: CaptureOptions) -> ShotPlan:
        plan = options.to_shot_plan(self._designer_factory)
        return self._create_method(options).resolve_shot_plan(plan, self.calibration)

    @property
    def _designer_factory(self) -> Callable[..., Any]:
        if self._mask_worker is None:
            return MaskDesigner
        return partial(create_mask_designer, self._mask_worker)


class RecordingReader(Recording):
    """A recording whose measurements can be reconstructed. `numbers` lists the complete ones."""

    @translate_errors()
    def reconstruct_cube(
        self,
        number: int = 1,
        *,
        backend: str | None = None,
        weights: str | Path | None = None,
        calibration: str | Path | None = None,
        white: str | Path | None = None,
        no_white: bool = False,
        **options: Any,
    ) -> Cube:
        """Return the cube of measurement `number`, which counts from 1.

        The files `calibration` and `white` replace the recording's own. With `no_white`, the cube
        is not reflectance. `options` are `fluorescent`, `white_region` and
        `white_region_reflectance`, as in `CaptureOptions`.
        """
        method = create_method(backend, weights, **options)
        measurement = self.read_measurement(number)
        if calibration is None:
            active_calibration = load_recorded_calibration(self)
        else:
            active_calibration = Calibration.load(Path(calibration))
        if no_white:
            measurement = replace(measurement, white=None)
        elif white is not None:
            white_reference = read_white(Path(white))
            if mismatch := get_white_mismatch(white_reference, measurement, active_calibration):
                raise InstrumentError(mismatch)
            measurement = replace(measurement, white=white_reference)
        return method.cube(measurement, active_calibration)


@translate_errors()
def open_recording(path: str | Path) -> RecordingReader:
    """Open the recording in the directory `path`, which may still be growing."""
    return RecordingReader(path)


@translate_errors()
def read_cube(path: str | Path, wavelengths: str | None = None) -> Cube:
    """Read a cube from an ENVI, MAT, NPZ or TIFF file.

    `wavelengths` is a file or a range such as "450:650", for a cube that states none.
    """
    return readers.read_cube(Path(path), wavelengths)


@translate_errors()
def create_method(
    backend: str | None = None,
    weights: str | Path | None = None,
    worker: WorkerProcess | None = None,
    **options: Any,
) -> Method:
    """Return the reconstruction method for `backend`, running in `worker` if one is given.

    `options` are the other fields of `Method`. A `white_region` may be text.
    """
    if isinstance(region := options.get("white_region"), str):
        options["white_region"] = parse_region(region if "=" in region else f"white={region}")
    weights_path = None if weights is None else Path(weights)
    if worker is None:
        return Method(backend, weights_path, **options)
    return RemoteMethod(backend, weights_path, worker=worker, **options)

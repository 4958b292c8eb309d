"""The measurements in another bench's frame files as replay sources."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.errors import InstrumentError
from instrument.formats.cubes.companions import get_input_files
from instrument.formats.cubes.labels import read_labels
from instrument.formats.external.frames import ExternalFrameReader, ExternalFrames
from instrument.formats.external.layout import ExternalLayout
from instrument.formats.external.options import ExternalFrameOptions
from instrument.pipeline.protocols import CubeMethod
from instrument.pipeline.rectified import RectifiedMeasurement, RectifiedWhite
from instrument.pipeline.rectify import rectify_external_frames
from instrument.replay.context import ReplayContext

_CAPTURE_FIELDS = ("captured_utc", "calibration", "simulated", "sample", "notes")
_DEVICE_FIELDS = ("camera_model", "camera_serial", "aperture_model", "aperture_serial")


@dataclass(frozen=True)
class ExternalSource:
    """Measurement `number` of the file at `path`, or the one that `other_shot_paths` complete."""

    path: Path
    number: int
    is_standalone: bool
    options: ExternalFrameOptions
    other_shot_paths: tuple[Path, ...] = ()
    context: ReplayContext = field(default_factory=ReplayContext, compare=False, repr=False)

    def load_frames(self) -> ExternalFrames:
        """Return the frames with their layout. Raises `FormatError` if a file is unusable."""
        paths = (self.path, *self.other_shot_paths)
        source = ", ".join(map(str, paths))
        source += "" if self.is_standalone else f", measurement {self.number}"
        return replace(self._get_reader().read_measurement(paths, self.number), source=source)

    def get_input_files(self) -> list[Path]:
        """Return the frame files, and every file that `options` names."""
        frame_paths = (self.path, *self.other_shot_paths)
        files = [file for path in frame_paths for file in get_input_files(path)]
        return files + self.context.call_cached(ExternalFrameOptions.get_input_files, self.options)

    def compute_identity(self) -> bytes:
        """Return a digest of the frames, the references, the masks and the options."""
        external = self.load_frames()
        white = self._get_reader().read_white(external).frames if self.options.white else None
        arrays = (external.frames, external.dark, external.side_image, white)
        settings = (self.options.saturation, self.options.trust_mask)
        layout_digest = self.context.call_cached(_hash_layout, external.layout)
        return layout_digest + repr(settings).encode() + b"".join(map(_hash_array, arrays))

    def reconstruct_cube(self, method: CubeMethod) -> Cube:
        """Return the cube, oriented as the frames. Raises `InstrumentError` if unusable."""
        external = self.load_frames()
        window, white = external.layout.window, None
        if window and method.options.white_region and (window.scale != 1 or any(window.is_cut)):
            raise InstrumentError(
                "`white_region` needs a whole-number `step` and a field that lies inside the "
                "frame. Use `white`, with frames of a white tile."
            )
        if self.options.white:
            white_frames = self._get_reader().read_white(external)
            white = self.context.call_cached(_rectify_white, white_frames)
        rectified = _restore_origin(rectify_external_frames(external), self.path)
        cube = method.reconstruct_cube(rectified, white)
        if window is None:
            return cube
        details = cube.provenance.details | {"step": window.step}
        return replace(
            cube,
            values=window.restore_cube(cube.values),
            std=None if cube.std is None else np.abs(window.restore_cube(cube.std)),
            missing=None if cube.missing is None else window.restore_cube(cube.missing),
            provenance=replace(cube.provenance, details=details),
        )

    def bind_context(self, context: ReplayContext) -> Self:
        """Return this source with its cached files in `context`."""
        return replace(self, context=context)

    def _get_reader(self) -> ExternalFrameReader:
        return self.context.call_cached(ExternalFrameReader, self.options)


def list_external_sources(
    paths: list[Path], options: ExternalFrameOptions, context: ReplayContext
) -> list[ExternalSource]:
    """Return the measurements that begin in `paths[0]`. A measurement has one frame per mask.

    A file contains whole measurements, or one shot; then the next `paths` contain the others.
    Raises `InstrumentError` if the frames do not fit the masks.
    """
    stack, layout = context.call_cached(ExternalFrameReader, options).open_frames(paths[0])
    path, shot_count = paths[0].absolute(), len(layout.masks)
    if stack.count % shot_count == 0:
        count = stack.count // shot_count
        return [ExternalSource(path, n + 1, count == 1, options, (), context) for n in range(count)]
    if stack.count == 1 and len(paths) >= shot_count:
        other_paths = tuple(other.absolute() for other in paths[1:shot_count])
        return [ExternalSource(path, 1, True, options, other_paths, context)]
    raise InstrumentError(
        f"There are {shot_count} different masks, but {paths[0]} contains {stack.count} "
        f"frame{'s' * (stack.count > 1)}. Give a frame for each mask, in one file or in "
        f"{shot_count}. If the mask has one layer per band, give {shot_count} `wavelengths`."
    )


def _restore_origin(rectified: RectifiedMeasurement, path: Path) -> RectifiedMeasurement:
    """Restore the unit, metadata and capture fields of frames that `instrument export` wrote."""
    if path.suffix.lower() != ".mat" or not (labels := read_labels(path)).provenance:
        return rectified
    origin = Provenance.from_fields(labels.provenance)
    fields = {name: getattr(origin, name) for name in _CAPTURE_FIELDS + _DEVICE_FIELDS}
    return replace(
        rectified,
        unit=labels.unit or rectified.unit,
        provenance=replace(rectified.provenance, **fields),
        metadata=labels.metadata,
    )


def _rectify_white(white: ExternalFrames) -> RectifiedWhite:
    assert white.options.white is not None
    return RectifiedWhite(rectify_external_frames(white), name=white.options.white.name)


def _hash_layout(layout: ExternalLayout) -> bytes:
    arrays = (layout.masks, layout.band_masks, layout.wavelengths_nm)
    geometry = (layout.direction.value, layout.step, layout.window)
    return repr(geometry).encode() + b"".join(map(_hash_array, arrays))


def _hash_array(array: np.ndarray | None) -> bytes:
    return hashlib.sha256(b"" if array is None else array.tobytes("A")).digest()

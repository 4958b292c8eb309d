"""The measurements of a recording as replay sources."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from calibration import Calibration
from instrument.core.cube import Cube
from instrument.errors import InstrumentError
from instrument.pipeline.protocols import CubeMethod
from instrument.pipeline.rectify import load_recorded_calibration
from instrument.pipeline.reflectance import get_white_mismatch
from instrument.recording import Recording, WhiteReference
from instrument.recording.verification import find_missing_files
from instrument.recording.white_file import read_white
from instrument.replay.context import ReplayContext


@dataclass(frozen=True)
class RecordingSource:
    """Measurement `number` of the recording at `path`."""

    path: Path
    number: int
    is_standalone: bool
    calibration: Path | None = None
    """A calibration file that replaces the recording's own."""
    white: Path | bool = True
    """A white file, True for the recording's own white, or False for none."""
    context: ReplayContext = field(default_factory=ReplayContext, compare=False, repr=False)

    def open_recording(self) -> Recording:
        """Return the recording as it was when this run first opened it."""
        return self.context.call_cached(Recording, self.path)

    def load_calibration(self) -> Calibration:
        """Return `calibration` or the recording's own. Raises `InstrumentError` if it has none."""
        if self.calibration:
            return self.context.call_cached(Calibration.load, self.calibration)
        return load_recorded_calibration(self.open_recording())

    def get_input_files(self) -> list[Path]:
        """Return the recording's directory, and the calibration and white files if given."""
        paths = (self.path, self.calibration, self.white)
        return [path for path in paths if isinstance(path, Path)]

    def compute_identity(self) -> bytes:
        """Return the manifest, the number, and the identity of the calibration and the white."""
        calibration_id = self.calibration and self.load_calibration().id
        white = self._load_white()
        white_id = (white.measurement.shots[0].time_utc, white.tile) if white else self.white
        manifest = self.open_recording().manifest.model_dump_json()
        return f"{manifest} {self.number} {calibration_id} {white_id}".encode()

    def reconstruct_cube(self, method: CubeMethod) -> Cube:
        """Return the cube. Raises `InstrumentError` if the measurement or `white` is unusable."""
        measurement = self.open_recording().read_measurement(self.number)
        calibration, white = self.load_calibration(), self._load_white()
        if white and (mismatch := get_white_mismatch(white, measurement, calibration)):
            raise InstrumentError(f"{self.white} cannot be used. {mismatch}")
        if self.white is not True:
            measurement = replace(measurement, white=white)
        return method.cube(measurement, calibration)

    def bind_context(self, context: ReplayContext) -> Self:
        """Return this source with its cached files in `context`."""
        return replace(self, context=context)

    def _load_white(self) -> WhiteReference | None:
        path = self.white
        return self.context.call_cached(read_white, path) if isinstance(path, Path) else None


def list_recording_sources(
    directory: Path,
    calibration: Path | None = None,
    white: Path | bool = True,
    context: ReplayContext | None = None,
) -> tuple[list[RecordingSource], str | None]:
    """Return a source for each complete measurement, and a message if files have been deleted.

    Raises `InstrumentError` if `directory` is not a recording or has no complete measurement.
    """
    path, context = directory.absolute(), context or ReplayContext()
    recording = context.call_cached(Recording, path)
    damage = " ".join(map(str, find_missing_files(recording)[:3])) or None
    if not (numbers := recording.numbers):
        raise InstrumentError(
            damage or f"{directory} has no complete measurement. `instrument info` lists its shots."
        )
    # The first measurement of a series that is still growing must not take the series' name.
    is_standalone = list(recording.shot_indices) == [1] and not (recording.lock_owner or damage)
    calibration = calibration and calibration.absolute()
    white = white.absolute() if isinstance(white, Path) else white
    sources = [
        RecordingSource(path, n, is_standalone, calibration, white, context) for n in numbers
    ]
    return sources, damage

"""The interface of everything that replay turns into a cube."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, Self, TypeVar

from instrument.core.cube import Cube
from instrument.errors import InstrumentError
from instrument.pipeline.protocols import CubeMethod
from instrument.replay.context import ReplayContext


class Source(Protocol):
    """One measurement in a recording, a frame file or a cube file. It can be pickled."""

    @property
    def path(self) -> Path:
        """The absolute path of the recording or file."""

    @property
    def number(self) -> int:
        """The number of the measurement within `path`, from 1."""

    @property
    def is_standalone(self) -> bool:
        """Whether `path` has no other measurement, so that output names need no number."""

    def get_input_files(self) -> list[Path]:
        """Return every path that `reconstruct_cube` reads."""

    def compute_identity(self) -> bytes:
        """Return bytes that change whenever the input data or options change."""

    def reconstruct_cube(self, method: CubeMethod) -> Cube:
        """Return the cube. Raises `InstrumentError` if the measurement is unusable."""

    def bind_context(self, context: ReplayContext) -> Self:
        """Return this source with its cached files in `context`."""


SourceType = TypeVar("SourceType", bound=Source)


def select_sources(sources: Sequence[SourceType], measurement: int | None) -> list[SourceType]:
    """Return the source numbered `measurement`, or all if None. Raises `InstrumentError`."""
    selected = [source for source in sources if measurement in (None, source.number)]
    if not selected:
        raise InstrumentError(
            f"{sources[0].path} has no complete measurement {measurement}. "
            f"Choose from {sources[0].number} to {sources[-1].number}."
        )
    return selected


def create_source_names(sources: Sequence[Source]) -> list[str]:
    """Return unique file stems: the input's name, parent names where needed, and the number."""
    paths = {source.path for source in sources}
    names = {path: path.resolve().name if path.is_dir() else path.stem for path in paths}
    for depth in range(1, max(len(path.resolve().parts) for path in paths)):
        name_counts = Counter(name.casefold() for name in names.values())
        for path in [path for path in paths if name_counts[names[path].casefold()] > 1]:
            names[path] = "-".join(path.resolve().parts[1:][-depth:]).replace(".", "-")
    return [names[s.path] + ("" if s.is_standalone else f"-{s.number:06d}") for s in sources]

"""A finished cube as a replay source."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from instrument.core.cube import Cube
from instrument.formats.cubes.companions import get_input_files
from instrument.pipeline.protocols import CubeMethod
from instrument.replay.context import ReplayContext


@dataclass(frozen=True)
class CubeSource:
    """The `cube` that was read from `path`. No method changes it."""

    path: Path
    cube: Cube
    number: int = 1
    is_standalone: bool = True

    def get_input_files(self) -> list[Path]:
        """Return the cube file and its companions."""
        return get_input_files(self.path)

    def compute_identity(self) -> bytes:
        """Return a digest of the values."""
        return hashlib.sha256(self.cube.values.tobytes()).digest()

    def reconstruct_cube(self, method: CubeMethod) -> Cube:
        """Return `cube`."""
        return self.cube

    def bind_context(self, context: ReplayContext) -> Self:
        """Return this source, which caches nothing."""
        return self

"""Names replay's output files, and keeps them from replacing any input."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from instrument.errors import InstrumentError
from instrument.formats.cubes.companions import get_input_files, get_output_files
from instrument.recording import is_recording
from instrument.recording.layout import SHOTS
from instrument.replay.sources import Source, create_source_names


def create_output_stems(
    sources: Sequence[Source], output_path: Path, is_directory: bool
) -> list[Path]:
    """Return the path of each source's output files, without their suffix."""
    if is_directory:
        return [output_path / name for name in create_source_names(sources)]
    if len(sources) == 1:
        return [output_path.with_suffix("")]
    if len({source.path for source in sources}) == 1:
        names = [f"{source.number:06d}" for source in sources]
    else:
        names = create_source_names(sources)
    return [output_path.with_name(f"{output_path.stem}-{name}") for name in names]


def require_outputs_not_inputs(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Raise `InstrumentError` if writing `outputs` would replace an input or a recorded shot.

    Companion files count on both sides, such as the data file of an ENVI header. So do links.
    """
    existing = [file for path in outputs for file in get_output_files(path) if file.exists()]
    if not existing:
        return
    input_files = {file for path in set(inputs) for file in get_input_files(path)}
    input_ids = {_get_file_id(file) for file in input_files if file.exists()}
    for output in existing:
        if _get_file_id(output) in input_ids:
            raise InstrumentError(
                f"{output} is an input, which is never replaced. Choose another `output_path`."
            )
        if any(d.name == SHOTS and is_recording(d.parent) for d in output.resolve().parents):
            raise InstrumentError(f"{output} is a recorded shot. Choose another `output_path`.")


def _get_file_id(path: Path) -> object:
    """Return a value that all names of one file share. Some file systems report no inode."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.normcase(path.resolve())

"""Replay jobs: a source, a method and the files to write. Finished files are skipped."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Semaphore
from typing import Literal

from instrument.core.cube import Provenance
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.errors import InstrumentError
from instrument.formats.cubes.readers import read_provenance
from instrument.pipeline.protocols import CubeMethod
from instrument.replay.context import ReplayContext
from instrument.replay.outputs import create_output_stems, require_outputs_not_inputs
from instrument.replay.sources import Source
from instrument.reports.export import EXPORT_SUFFIXES, check_export_path, export_cube
from instrument.storage import require_absent
from recon.model_registry import resolve_weights_path

DEFAULT_OUTPUT_DIRECTORY = "cubes"
_DIGEST_KEY = "recipe"  # in the provenance's details


@dataclass(frozen=True)
class ReplayJob:
    """The reconstruction of one source into `outputs`."""

    source: Source
    method: CubeMethod
    outputs: tuple[Path, ...]
    overwrite: bool
    method_identity: bytes


@dataclass
class ReplayResult:
    """The outcome of a job; its fields are JSON keys. "skipped" means its files existed."""

    input: Path
    measurement: int | None
    status: Literal["made", "skipped", "failed"] = "skipped"
    outputs: list[Path] = field(default_factory=list)
    unit: str | None = None
    provenance: Provenance | None = None
    error: str | None = None


def plan_jobs(
    sources: Sequence[Source],
    method: CubeMethod,
    output_path: str | None = None,
    formats: Sequence[str] = (),
    overwrite: bool = False,
    other_inputs: Iterable[Path] = (),
) -> list[ReplayJob]:
    """Return a job for each source. `output_path` is a directory, or a file name with a suffix.

    Several sources add their names to a file name. Raises `InstrumentError` for an unknown
    format, or an output that would replace an input, one of `other_inputs` included.
    """
    path = Path(output_path or DEFAULT_OUTPUT_DIRECTORY).absolute()
    is_directory = not path.suffix or path.is_dir() or str(output_path).endswith(("/", os.sep))
    suffixes = [f".{name.lower().lstrip('.')}" for name in formats]
    if not is_directory:
        suffixes.insert(0, path.suffix)
    elif not suffixes:
        suffixes = [".npz", ".png"] if len(sources) == 1 else [".npz"]
    for suffix in suffixes:
        if suffix.lower() not in EXPORT_SUFFIXES:
            check_export_path(Path(path.stem + suffix))

    identity, jobs = _compute_method_identity(method), []
    for source, stem in zip(sources, create_output_stems(sources, path, is_directory), strict=True):
        outputs = tuple(Path(f"{stem}{suffix}") for suffix in dict.fromkeys(suffixes))
        jobs.append(ReplayJob(source, method, outputs, overwrite, identity))
    inputs = [*other_inputs, *(file for source in sources for file in source.get_input_files())]
    inputs += [method.weights] if method.weights else []
    require_outputs_not_inputs(inputs, (output for job in jobs for output in job.outputs))
    if len(jobs) == 1 and not is_directory and not overwrite:
        require_absent(path)
    return jobs


def run_job(
    job: ReplayJob, context: ReplayContext | None = None, semaphore: Semaphore | None = None
) -> ReplayResult:
    """Write the job's unfinished files. An expected error becomes a "failed" result.

    `context` replaces the source's own. `semaphore` is held while reconstructing, not writing.
    """
    source = job.source.bind_context(context) if context else job.source
    result = ReplayResult(source.path, None if source.is_standalone else source.number)
    try:
        digest = hashlib.sha256(source.compute_identity() + job.method_identity).hexdigest()[:16]
        if not job.overwrite:
            result.outputs = [path for path in job.outputs if _is_finished(path, digest)]
        if unfinished := [path for path in job.outputs if path not in result.outputs]:
            with semaphore or nullcontext():
                cube = source.reconstruct_cube(job.method)
            details = cube.provenance.details | {_DIGEST_KEY: digest}
            cube = replace(cube, provenance=replace(cube.provenance, details=details))
            for path in unfinished:
                export_cube(cube, path, overwrite=job.overwrite)
                result.outputs.append(path)
            result.status, result.unit, result.provenance = "made", cube.unit, cube.provenance
    except EXPECTED_ERRORS as error:
        result.status, result.error = "failed", format_error(error)
    return result


def _is_finished(path: Path, digest: str) -> bool:
    """Return whether `path` exists with `digest`. Raise `InstrumentError` if it has another."""
    if not path.exists():
        return False
    if read_provenance(path).details.get(_DIGEST_KEY) != digest:
        raise InstrumentError(
            f"{path} already exists, and was made from other data, options or software. "
            "Choose another `output_path`, or set `overwrite=True`."
        )
    return True


def _compute_method_identity(method: CubeMethod) -> bytes:
    weights = resolve_weights_path(method.weights).read_bytes() if method.weights else b""
    settings = f"{method.backend_name} {method.options!r} {Provenance().software}"
    return hashlib.sha256(settings.encode() + weights).digest()

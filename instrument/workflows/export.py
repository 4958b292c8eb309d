"""Exports for other programs: raw measurements, spectra of regions, and converted cubes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from instrument.core.cube import Cube, Provenance
from instrument.core.error_formatting import EXPECTED_ERRORS, format_error
from instrument.core.region import Rectangle, Region
from instrument.errors import InstrumentError
from instrument.formats.cubes.readers import read_cube
from instrument.formats.cubes.writers import write_variables
from instrument.formats.spectra.curves import compute_region_spectrum, format_spectra_csv
from instrument.formats.spectra.wavelengths import is_wavelength_range
from instrument.pipeline.protocols import CubeMethod
from instrument.pipeline.rectify import create_provenance, rectify_measurement
from instrument.recording.layout import CALIBRATION
from instrument.replay.jobs import ReplayResult
from instrument.replay.outputs import create_output_stems, require_outputs_not_inputs
from instrument.replay.recording_source import RecordingSource, list_recording_sources
from instrument.replay.sources import select_sources
from instrument.reports.export import check_export_path, export_cube
from instrument.storage import require_absent, write_atomically, write_file


def export_cube_file(
    path: Path,
    output_path: Path,
    regions: Sequence[Region] = (),
    *,
    wavelengths: str | None = None,
    key: str | None = None,
    overwrite: bool = False,
) -> ReplayResult:
    """Write the spectra of `regions` of a cube file as .csv, or the cube in another format.

    `wavelengths` and `key` are those of `read_cube`. Raises `InstrumentError` on any failure.
    """
    is_file = wavelengths and not is_wavelength_range(wavelengths)
    require_outputs_not_inputs([path, Path(str(wavelengths))] if is_file else [path], [output_path])
    if not (is_csv := output_path.suffix.lower() == ".csv"):
        check_export_path(output_path, overwrite=overwrite)
    cube = read_cube(path, wavelengths, key)
    if is_csv:
        _write_spectra(cube, output_path, regions, overwrite)
    else:
        export_cube(cube, output_path, overwrite=overwrite)
    return ReplayResult(path, None, "made", [output_path], cube.unit, cube.provenance)


def export_recording(
    directory: Path,
    output_path: Path,
    regions: Sequence[Region],
    method: CubeMethod,
    measurement: int | None = None,
    calibration: Path | None = None,
    overwrite: bool = False,
) -> Iterator[ReplayResult]:
    """Write frames and masks as .mat, or spectra of `regions` as .csv, one file per measurement.

    Yields a result for each file, and a failed one if the recording has lost files.
    Raises `InstrumentError` for another suffix, or if there is no measurement to export.
    """
    if (suffix := output_path.suffix.lower()) not in (".mat", ".csv"):
        raise InstrumentError(
            "A recording exports to .mat (frames and masks) or .csv (spectra). "
            "For its cube, run `instrument replay`."
        )
    sources, damage = list_recording_sources(directory, calibration)
    sources = select_sources(sources, measurement)
    stems = create_output_stems(sources, output_path, is_directory=False)
    paths = [Path(f"{stem}{output_path.suffix}") for stem in stems]
    require_outputs_not_inputs(sources[0].get_input_files(), paths)
    if damage and measurement is None:
        yield ReplayResult(directory, None, "failed", error=damage)
    for source, path in zip(sources, paths, strict=True):
        result = ReplayResult(directory, None if source.is_standalone else source.number)
        try:
            if not overwrite:
                require_absent(path)
            if suffix == ".csv":
                cube = source.reconstruct_cube(method)
                _write_spectra(cube, path, regions, overwrite)
                result.provenance = cube.provenance
            else:
                variables, result.provenance = _collect_raw_variables(source)
                with write_atomically(path, overwrite=overwrite) as temporary:
                    write_variables(variables, temporary)
            result.status, result.outputs = "made", [path]
        except EXPECTED_ERRORS as error:
            result.status, result.error = "failed", format_error(error)
        yield result


def _write_spectra(cube: Cube, path: Path, regions: Sequence[Region], overwrite: bool) -> None:
    regions = regions or [Region("whole", Rectangle(0, 0, *cube.values.shape[:2]))]
    spectra = [compute_region_spectrum(cube, region) for region in regions]
    descriptions = [f"{region.name}={region.format_geometry()}" for region in regions]
    details = cube.provenance.details | {"regions": descriptions}
    text = format_spectra_csv(spectra, replace(cube.provenance, details=details))
    write_file(path, text, overwrite=overwrite)


def _collect_raw_variables(source: RecordingSource) -> tuple[dict[str, Any], Provenance]:
    recording = source.open_recording()
    measurement = recording.read_measurement(source.number)
    setup, shots = measurement.setup, measurement.shots
    patterns = [shot.pattern for shot in shots if shot.pattern is not None]
    variables: dict[str, Any] = {
        "sensor": {
            "frames": _stack_shots([shot.frame for shot in shots]),
            "patterns": _stack_shots(patterns) if patterns else [],
            "exposure_us": [shot.exposure_us for shot in shots],
            "gain_db": [shot.gain_db for shot in shots],
        }
    }
    calibration_id = "none"
    if source.calibration or CALIBRATION in recording.manifest.attachments:
        calibration = source.load_calibration()
        rectified, calibration_id = rectify_measurement(measurement, calibration), calibration.id
        variables |= {
            "meas": _stack_shots(list(rectified.frames)),
            "mask": _stack_shots(list(rectified.masks)),
            "wavelengths_nm": calibration.wavelengths_nm,
            "step": float(calibration.step),
            "unit": calibration.unit,
        }
    provenance = create_provenance(measurement, calibration_id)
    variables |= {"provenance": provenance.to_json(), "metadata": json.dumps(setup.metadata)}
    return variables, provenance


def _stack_shots(images: list[np.ndarray]) -> np.ndarray:
    """Stack along the last axis, as MATLAB code expects; a single shot has no such axis."""
    return images[0] if len(images) == 1 else np.stack(images, axis=-1)

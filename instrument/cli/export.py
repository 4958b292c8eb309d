"""`instrument export`."""

from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import (
    BackendOption,
    CalibrationOption,
    MeasurementOption,
    OverwriteOption,
    WeightsOption,
    create_option,
)
from instrument.cli.results import print_results, require_success
from instrument.errors import InstrumentError


def run_export(
    source: Annotated[Path, typer.Argument(metavar="RECORDING|CUBE")],
    output_path: Annotated[
        Path,
        create_option(
            "FILE",
            ".csv: spectra of regions. From a recording, .mat: its frames and masks. "
            "From a cube, .hdr, .mat, .npz, .tif or .png: that cube.",
            "--out",
        ),
    ],
    region: Annotated[
        list[str] | None,
        create_option("NAME=ROWS,COLUMNS", "Such as leaf=40:60,100:130 or tip=12,200; repeatable."),
    ] = None,
    regions_path: Annotated[
        Path | None, create_option("FILE", "A file of saved regions.", "--regions")
    ] = None,
    wavelengths: Annotated[
        str | None,
        create_option("FILE|400:10:700", "A cube's band centres in nm; 450:650 is prism-spaced."),
    ] = None,
    key: Annotated[
        str | None, create_option("NAME", "The cube's array, in a file that has several.")
    ] = None,
    measurement: MeasurementOption = None,
    backend: BackendOption = None,
    weights: WeightsOption = None,
    calibration: CalibrationOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write raw frames and masks, spectra of regions, or a cube in another format."""
    from instrument.core.region import resolve_regions
    from instrument.recording import is_recording
    from instrument.replay.outputs import require_outputs_not_inputs
    from instrument.workflows.cubes import Method
    from instrument.workflows.export import export_cube_file, export_recording

    if (region or regions_path) and output_path.suffix.lower() != ".csv":
        raise InstrumentError("Regions give spectra, so --out must be a .csv file.")
    require_outputs_not_inputs(filter(None, (regions_path, weights)), [output_path])
    regions = resolve_regions(region, regions_path)
    if is_recording(source):
        if wavelengths or key:
            raise InstrumentError(f"{source} is a recording. Omit --wavelengths and --key.")
        method = Method(backend, weights)
        arguments = (source, output_path, regions, method, measurement, calibration, overwrite)
        results = list(export_recording(*arguments))
    elif any(value is not None for value in (measurement, backend, weights, calibration)):
        raise InstrumentError(
            f"{source} is not a recording, so --measurement, --backend, --weights and "
            "--calibration do not apply. Omit them, or name the recording."
        )
    else:
        results = [
            export_cube_file(
                source, output_path, regions, wavelengths=wavelengths, key=key, overwrite=overwrite
            )
        ]
    if len(errors := {result.error for result in results}) == 1 and None not in errors:
        raise InstrumentError(errors.pop())
    require_success(print_results(results, len(results)), len(results))

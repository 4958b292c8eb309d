"""`instrument spectrum`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from instrument.cli.options import JsonOption, OverwriteOption, create_option
from instrument.cli.terminal import print_json, print_status
from instrument.errors import InstrumentError

_DecimalName = StrEnum("_DecimalName", ["point", "comma"])


def run_spectrum(
    path: Annotated[
        Path, typer.Argument(metavar="FILE", help="A text, CSV, JCAMP-DX, CGATS or ENVI file.")
    ],
    column: Annotated[
        str | None, create_option("NAME|N", "The column or spectrum, if the file has several.")
    ] = None,
    decimal: Annotated[
        _DecimalName | None, typer.Option(help="The decimal mark, where 1,234 is ambiguous.")
    ] = None,
    output_path: Annotated[
        Path | None, create_option("FILE.csv", "Save the spectrum as two plain columns.", "--out")
    ] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Show how a spectrometer's or a spreadsheet's file is read."""
    from instrument.formats.spectra.readers import read_spectrum

    spectrum = read_spectrum(
        path, column, None if decimal is None else "," if decimal == "comma" else "."
    )
    wavelengths_nm, values = spectrum.wavelengths_nm.tolist(), spectrum.values.tolist()
    if spectrum.blank_row_count:
        print_status(f"Rows skipped because they have no reading: {spectrum.blank_row_count}.")
    if output_path:
        from instrument.replay.outputs import require_outputs_not_inputs
        from instrument.storage import write_file

        if output_path.suffix.lower() != ".csv":
            raise InstrumentError(f"--out must be a .csv file, got {output_path}.")
        require_outputs_not_inputs([path], [output_path])
        write_file(output_path, spectrum.format_csv(), overwrite=overwrite)
    if as_json:
        print_json({"wavelengths_nm": wavelengths_nm, "values": values, "unit": spectrum.unit})
        return
    print(f"{len(values)} readings from {wavelengths_nm[0]:g} to {wavelengths_nm[-1]:g} nm")
    print(f"Column: {spectrum.column or 'no heading'}")
    print(f"Values: {min(values):g} to {max(values):g} {spectrum.unit}".rstrip())

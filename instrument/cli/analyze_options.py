"""The option groups that the commands of `instrument analyze` share, and their output."""

import inspect
import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, is_dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from instrument.analysis.figure import PANELS, FigureOptions
from instrument.analysis.map_files import list_map_files
from instrument.analysis.maps import COLOUR_MAPS
from instrument.analysis.sources import load_cube, open_sources
from instrument.analysis.traces import Shading
from instrument.cli.options import (
    BackendOption,
    FluorescentOption,
    JsonOption,
    OverwriteOption,
    WhiteRegionOption,
    WhiteRegionReflectanceOption,
    create_option,
)
from instrument.cli.terminal import print_json, print_warning
from instrument.core.cube import Cube
from instrument.core.region import Region, parse_region, resolve_regions
from instrument.errors import InstrumentError
from instrument.replay.cube_source import CubeSource
from instrument.replay.outputs import require_outputs_not_inputs
from instrument.replay.sources import Source
from instrument.storage import require_absent
from instrument.workflows.cubes import Method

SourceArgument = Annotated[Path, typer.Argument(metavar="CUBE|RECORDING")]
LibraryOption = Annotated[
    list[Path] | None,
    create_option("FILE", "A library (.json, ENVI) or a spectrometer file; may be repeated."),
]


@dataclass(frozen=True)
class InputArguments:
    """How a recording becomes a cube."""

    measurement: Annotated[int | None, create_option("N", "This measurement of a recording.")] = (
        None
    )
    backend: BackendOption = None
    white: Annotated[Path | None, create_option("FILE", "Another white reference.")] = None
    no_white: Annotated[bool, typer.Option("--no-white", help="Ignore the recorded white.")] = False
    white_region: WhiteRegionOption = None
    white_region_reflectance: WhiteRegionReflectanceOption = 1.0
    fluorescent: FluorescentOption = False
    wavelengths: Annotated[
        str | None, create_option("FILE|450:650", "For a cube file that states none.")
    ] = None

    def open_sources(self, paths: Sequence[Path]) -> tuple[list[Source], list[str]]:
        """Return the sources, and print and return a message for each damaged or skipped input."""
        if self.white and self.no_white:
            raise InstrumentError("Give --white or --no-white, not both.")
        for path in paths:
            if not path.exists():
                raise InstrumentError(f"{path} does not exist. Check the path.")
        sources, messages = open_sources(
            paths,
            measurement=self.measurement,
            white=self.white or not self.no_white,
            wavelengths=self.wavelengths,
        )
        if isinstance(sources[0], CubeSource) and any(
            (self.measurement, self.backend, self.white, self.no_white)
        ):
            raise InstrumentError(
                f"{paths[0]} is a finished cube, so --measurement, --backend, --white and "
                "--no-white do not apply. Leave them out, or name the recording."
            )
        for message in messages:
            print_warning(message)
        return sources, messages

    def create_loader(self, source: Source) -> Callable[[], Cube]:
        """Return a function that reconstructs `source` with these options."""
        patch = parse_region(self.white_region) if self.white_region else None
        method = Method(
            self.backend,
            fluorescent=self.fluorescent,
            white_region=patch,
            white_region_reflectance=self.white_region_reflectance,
        )
        return partial(load_cube, source, method, patch, self.white_region_reflectance)

    def open_single_source(self, path: Path) -> Source:
        """Open `path`. Raises `InstrumentError` unless it gives exactly one measurement."""
        sources, _ = self.open_sources([path])
        if len(sources) > 1:
            raise InstrumentError(
                f"{path} has {len(sources)} measurements. Name one recording and --measurement N, "
                "or use `instrument analyze series`."
            )
        return sources[0]


@dataclass(frozen=True)
class RegionArguments:
    """Regions, typed or from a file."""

    region: Annotated[
        list[str] | None,
        create_option(
            "NAME=ROWS,COLUMNS",
            "Such as leaf=40:60,100:130, disc=ellipse:40:60,100:130 or "
            "tip=polygon:5,5/5,30/25,18; may be repeated.",
        ),
    ] = None
    regions: Annotated[Path | None, create_option("FILE", "A region file, read first.")] = None

    def resolve_regions(self, min_count: int = 0) -> list[Region]:
        """Return the regions. Raises `InstrumentError` if there are fewer than `min_count`."""
        regions = resolve_regions(self.region, self.regions)
        if len(regions) < min_count:
            raise InstrumentError(
                f"This command needs at least {min_count} region{'s' * (min_count > 1)}, got "
                f"{len(regions)}. Add --region NAME=ROWS,COLUMNS or --regions FILE."
            )
        return regions


@dataclass(frozen=True)
class FigureArguments:
    """The size and content of a figure."""

    width_in: Annotated[
        float, typer.Option("--width", metavar="INCHES", help="The figure's width.")
    ] = 7.0
    height_in: Annotated[
        float | None, create_option("INCHES", "Default: to suit the panels.", "--height")
    ] = None
    dpi: Annotated[int, typer.Option(metavar="N", help="The figure's resolution.")] = 300
    panels: Annotated[
        str | None, create_option("LIST", f"Among {','.join(PANELS)}, separated by commas.")
    ] = None
    pixel_scatter: Annotated[
        bool,
        typer.Option(
            "--pixel-scatter", help="Shade the scatter between pixels, not the 95 % interval."
        ),
    ] = False
    colour_map: Annotated[str | None, create_option("NAME", f"{', '.join(COLOUR_MAPS)}.")] = None
    value_range: Annotated[
        str | None, create_option("LOW:HIGH", "The ends of a map's colour bar.", "--range")
    ] = None

    def to_options(self, default_panels: tuple[str, ...]) -> FigureOptions:
        """Return the options. Raises `InstrumentError` for a value out of range."""
        try:
            low, high = (
                float(end) if end else None for end in (self.value_range or ":").split(":")
            )
        except ValueError:
            raise InstrumentError(f"--range must be LOW:HIGH, got {self.value_range!r}.") from None
        panels = tuple(map(str.strip, self.panels.split(","))) if self.panels else default_panels
        shading: Shading = "pixel_std" if self.pixel_scatter else "interval"
        return FigureOptions(
            self.width_in,
            self.height_in,
            self.dpi,
            panels,
            shading,
            self.colour_map,
            (low, high),
        )


@dataclass(frozen=True)
class OutputArguments:
    """Where the results go."""

    out: Annotated[
        list[Path] | None,
        create_option("FILE", "An output, in the format of its suffix; may be repeated."),
    ] = None
    overwrite: OverwriteOption = False
    as_json: JsonOption = False

    def check_paths(self, suffixes: Sequence[str], inputs: Iterable[Path | None]) -> list[Path]:
        """Return the outputs. Raises `InstrumentError` now if one could not be written later."""
        paths = list(dict.fromkeys(self.out or ()))
        for path in paths:
            if path.suffix.lower() not in suffixes:
                raise InstrumentError(f"{path} must end in one of {', '.join(suffixes)}.")
        files = [file for path in paths for file in list_map_files(path)]
        require_outputs_not_inputs(filter(None, inputs), files)
        for file in () if self.overwrite else files:
            require_absent(file)
        return paths

    def print_result(
        self,
        headings: Sequence[str],
        rows: Sequence[Sequence[Any]],
        files: Sequence[Path] = (),
        **extra_fields: Any,
    ) -> None:
        """Print a table and the names of the written files, or all of it as JSON."""
        if self.as_json:
            keys = [heading.replace("95% ", "").replace(" ", "_") for heading in headings]
            records = [dict(zip(keys, row, strict=True)) for row in rows]
            text = json.dumps({**extra_fields, "rows": records, "files": files}, default=str)
            print_json(json.loads(text, parse_constant=lambda _: None))  # JSON has no NaN
            return
        table = [list(headings), *([_format_cell(cell) for cell in row] for row in rows)]
        columns = [column for column in zip(*table, strict=True) if any(column[1:])]
        for line in zip(
            *([cell.ljust(max(map(len, c))) for cell in c] for c in columns), strict=True
        ):
            print("  ".join(line).rstrip())
        for file in files:
            print(file)


def expand_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Return `function` with each dataclass parameter replaced by an option for each field."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @wraps(function)
    def run_command(**values: Any) -> None:
        instances = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        function(**instances, **values)

    set_parameters(run_command, parameters)
    return run_command


def set_parameters(function: Any, parameters: Iterable[inspect.Parameter]) -> None:
    """Declare `parameters` as the keyword-only signature of `function`, which typer reads."""
    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    function.__signature__ = inspect.Signature(keywords)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in keywords}


def _format_cell(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.5g}"
    text = "" if value is None else " ".join(str(value).split())
    return "".join(character if character.isprintable() else "?" for character in text)

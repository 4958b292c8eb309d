"""The table of map tools. Python, `instrument analyze` and the desktop app all read it."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import numpy as np

from instrument.analysis.bands import AnalysisError
from instrument.analysis.library import convert_reference, read_library
from instrument.analysis.maps import AnalysisMap
from instrument.analysis.traces import RegionCollection, compute_region_spectra
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum

BUILT_IN_TOOLS = (
    "band",
    "std",
    "index",
    "angle",
    "classify",
    "unmix",
    "pca",
    "kmeans",
    "absorbance",
    "lab",
    "delta_e",
)
"""Modules of `instrument.analysis.tools`. Each defines `TOOL`."""

ENTRY_POINT_GROUP = "instrument.analysis_tools"
"""Other packages register a `MapTool` here."""


@dataclass(frozen=True)
class ToolParameter:
    """A keyword of a tool: an option on the command line, and a field in the desktop app.

    `value_type` is int, float or str. `example` fills the field of a required parameter.
    """

    name: str
    label: str
    description: str
    value_type: type
    default: Any = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    choices: tuple[str, ...] = ()
    is_required: bool = False
    example: Any = None

    def validate_value(self, value: Any) -> Any:
        """Return `value`, or the default for None. Raises `AnalysisError` if it is not allowed."""
        if value is None:
            if self.is_required:
                raise AnalysisError(f"`{self.name}` is required. {self.description}")
            return self.default
        if self.choices:
            if matches := [text for text in self.choices if text.lower() == str(value).lower()]:
                return matches[0]
            expected = f"one of {', '.join(self.choices)}"
        elif self.value_type is str:
            if isinstance(value, str):
                return value
            expected = "text"
        else:
            low, high = self.limits
            is_number = isinstance(value, int | float | np.integer | np.floating)
            if is_number and low <= value <= high and self.value_type(value) == value:
                return self.value_type(value)
            kind = "an integer" if self.value_type is int else "a number"
            expected = f"{kind} from {low:g} to {high:g}"
        raise AnalysisError(f"`{self.name}` must be {expected}, got {value!r}.")


WAVELENGTH_PARAMETER = ToolParameter(
    "wavelength_nm", "Wavelength", "Only the band nearest to this. Default: every band.", float,
    limits=(1, 1e6),
)  # fmt: skip
"""The desktop app sets this parameter from its band slider."""


@dataclass(frozen=True)
class MapTool:
    """A map type. `compute(cube, **parameters)` returns its `AnalysisMap`.

    If `reference_mode` is "one", `compute` also gets `reference`, and if it is "all", `references`:
    spectra of regions or of a library, on the cube's bands.
    """

    name: str
    label: str
    summary: str
    compute: Callable[..., AnalysisMap]
    parameters: tuple[ToolParameter, ...] = ()
    reference_mode: Literal["none", "one", "all"] = "none"


@cache
def get_map_tools() -> dict[str, MapTool]:
    """Return the built-in tools and those of installed plug-ins, by name."""
    tools = [import_module(f"instrument.analysis.tools.{name}").TOOL for name in BUILT_IN_TOOLS]
    tools += [entry.load() for entry in entry_points(group=ENTRY_POINT_GROUP)]
    return {tool.name: tool for tool in tools}


def compute_map(
    tool_name: str,
    cube: Cube,
    regions: RegionCollection = (),
    library: str | Path | Iterable[RegionSpectrum] = (),
    **parameters: Any,
) -> AnalysisMap:
    """Run the tool `tool_name` on `cube`.

    Its references are the mean spectra of `regions`, followed by the spectra of `library`; a tool
    that takes one reference uses the first. Raises `AnalysisError` for an unknown tool or
    parameter, and if the cube or the references do not suit the tool.
    """
    if (tool := get_map_tools().get(tool_name)) is None:
        raise AnalysisError(
            f"There is no map tool {tool_name!r}. Choose from {', '.join(get_map_tools())}."
        )
    values = _validate_parameters(tool, parameters)
    references: list[RegionSpectrum] = []
    keywords = dict(values)
    if tool.reference_mode != "none":
        spectra = read_library(library) if isinstance(library, str | Path) else library
        candidates = [*compute_region_spectra(cube, regions), *spectra]
        if not candidates:
            raise AnalysisError(f"{tool.label} needs a reference: a region or a library spectrum.")
        candidates = candidates[: 1 if tool.reference_mode == "one" else None]
        references = [convert_reference(spectrum, cube) for spectrum in candidates]
        is_single = tool.reference_mode == "one"
        keywords |= {"reference": references[0]} if is_single else {"references": references}
    with np.errstate(all="ignore"):
        result = tool.compute(cube, **keywords)
    return replace(result, tool=tool.name, parameters=values, references=tuple(references))


def _validate_parameters(tool: MapTool, values: Mapping[str, Any]) -> dict[str, Any]:
    names = [parameter.name for parameter in tool.parameters]
    if unknown := values.keys() - set(names):
        raise AnalysisError(
            f"The tool {tool.name!r} has no parameter {min(unknown)!r}. "
            f"It takes {', '.join(names) or 'none'}."
        )
    return {
        parameter.name: parameter.validate_value(values.get(parameter.name))
        for parameter in tool.parameters
    }

"""Maps, spectral libraries, time series and figures computed from cubes."""

from instrument.analysis.catalog import RecordingEntry, list_recordings
from instrument.analysis.figure import FigureOptions, save_figure
from instrument.analysis.library import (
    LibraryMatch,
    match_spectrum,
    read_library,
    write_library,
)
from instrument.analysis.maps import AnalysisMap, MapClass, MapLayer, RegionValue
from instrument.analysis.registry import MapTool, ToolParameter, compute_map, get_map_tools
from instrument.analysis.sources import open_sources
from instrument.analysis.time_series import TimeSeries, compute_time_series
from instrument.analysis.traces import save_curves
from instrument.core.region import Region, parse_region, read_regions, write_regions
from instrument.core.spectrum import compare_regions
from instrument.formats.spectra.curves import RegionSpectrum, compute_region_spectrum

__all__ = [
    "AnalysisMap",
    "FigureOptions",
    "LibraryMatch",
    "MapClass",
    "MapLayer",
    "MapTool",
    "RecordingEntry",
    "Region",
    "RegionSpectrum",
    "RegionValue",
    "TimeSeries",
    "ToolParameter",
    "compare_regions",
    "compute_map",
    "compute_region_spectrum",
    "compute_time_series",
    "get_map_tools",
    "list_recordings",
    "match_spectrum",
    "open_sources",
    "parse_region",
    "read_library",
    "read_regions",
    "save_curves",
    "save_figure",
    "write_library",
    "write_regions",
]

"""The regions, library and analysis settings that all screens share and that outlive a restart."""

import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from PyQt6.QtCore import QObject, QTimer, pyqtSignal

from gui.controllers.session import Session
from instrument.analysis import FigureOptions, RegionSpectrum, read_library, write_library
from instrument.analysis.library import add_spectra, choose_unique_name
from instrument.analysis.maps import ValueRange
from instrument.core.error_formatting import EXPECTED_ERRORS
from instrument.core.region import Region, read_regions, write_regions
from instrument.reports.colour import get_palette_colour
from instrument.system import get_config_directory

logger = logging.getLogger("gui")

Item = TypeVar("Item")
Settings = TypeVar("Settings", "MapSettings", FigureOptions)
_SAVE_DELAY_MS = 500


@dataclass(frozen=True)
class MapSettings:
    """The displayed map. `parameters` holds the keywords of each tool, by the tool's name.

    A tool with one reference uses `reference_name`, and one with several `reference_source`.
    """

    tool: str = "band"
    parameters: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    reference_name: str = ""
    reference_source: Literal["regions", "library", "both"] = "regions"
    layer_index: int = 0
    band_nm: float = 550.0


class Workspace(QObject):
    """Each region has the `image_shape` of the cube that it was drawn on, and shows only on such.

    `figure_options` also holds the shading, colour map and contrast of the screen.
    """

    regions_changed = pyqtSignal()
    library_changed = pyqtSignal()
    settings_changed = pyqtSignal()

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self._regions_path = get_config_directory() / "regions.json"
        self._library_path = get_config_directory() / "library.json"
        self._regions = self._read_file(read_regions, self._regions_path)
        self.library = self._read_file(read_library, self._library_path)
        self.map_settings = self._read_settings("analysis/map", MapSettings())
        default_options = FigureOptions(panels=("image", "spectra", "series"))
        self.figure_options = self._read_settings("analysis/figure", default_options)
        self._save_timer = QTimer(self)
        self._save_timer.setSingleShot(True)
        self._save_timer.timeout.connect(self._save_regions)

    def get_regions(self, shape: Sequence[int]) -> list[Region]:
        """Return the regions for a cube of `shape` (H, W, ...)."""
        return [region for region in self._regions if region.image_shape == tuple(shape[:2])]

    def set_regions(self, shape: Sequence[int], regions: Iterable[Region]) -> None:
        """Replace the regions for `shape`, making names unique and filling in colours.

        Raises `RegionError`, and changes nothing, if one is empty or does not fit `shape`.
        """
        image_shape, regions = (shape[0], shape[1]), list(regions)
        colours = [region.colour for region in regions]
        accepted: dict[str, Region] = {}
        for region in regions:
            name = choose_unique_name(region.name, accepted)
            colours.append(colour := region.colour or choose_unused_colour(colours))
            accepted[name] = Region(name, region.geometry, colour, image_shape)
            accepted[name].to_index(image_shape)
        if list(accepted.values()) != self.get_regions(shape):
            others = [region for region in self._regions if region.image_shape != image_shape]
            self._regions = [*others, *accepted.values()]
            self._save_timer.start(_SAVE_DELAY_MS)
            self.regions_changed.emit()

    def update_map_settings(self, **changes: Any) -> None:
        """Change fields of `map_settings`. Another tool or layer resets the contrast."""
        previous, self.map_settings = self.map_settings, replace(self.map_settings, **changes)
        if self.map_settings.tool != previous.tool:
            self.map_settings = replace(self.map_settings, layer_index=0)
        if (self.map_settings.tool, self.map_settings.layer_index) != (
            previous.tool,
            previous.layer_index,
        ):
            automatic: ValueRange = (None, None)
            self.figure_options = replace(self.figure_options, value_range=automatic)
        self._save_settings()

    def set_tool_parameter(self, name: str, value: Any) -> None:
        """Set one keyword of the displayed tool."""
        tool, parameters = self.map_settings.tool, self.map_settings.parameters
        self.update_map_settings(
            parameters={**parameters, tool: {**parameters.get(tool, {}), name: value}}
        )

    def update_figure_options(self, **changes: Any) -> None:
        """Change fields of `figure_options`. Raises `InstrumentError` for an invalid value."""
        self.figure_options = replace(self.figure_options, **changes)
        self._save_settings()

    def add_to_library(self, spectra: Iterable[RegionSpectrum]) -> None:
        """Append `spectra` to the library. A name that is taken gets a number."""
        self._set_library(add_spectra(self.library, spectra))

    def remove_from_library(self, name: str) -> None:
        """Remove the spectrum `name` from the library."""
        self._set_library([spectrum for spectrum in self.library if spectrum.name != name])

    def import_library(self, paths: Sequence[Path]) -> None:
        """Add every spectrum of the library or spectrometer files at `paths`."""
        self._session.files.submit_task(
            lambda: [spectrum for path in paths for spectrum in read_library(path)],
            self.add_to_library,
        )

    def export_library(self, path: Path, overwrite: bool) -> None:
        """Write the library as .json or ENVI."""
        self._session.files.submit_task(
            partial(write_library, path, self.library, overwrite),
            lambda _: self._session.show_message(f"Saved {path}."),
        )

    def flush_changes(self) -> None:
        """Queue any delayed write now. Call it before the session closes."""
        if self._save_timer.isActive():
            self._save_timer.stop()
            self._save_regions()

    def _set_library(self, spectra: list[RegionSpectrum]) -> None:
        self.library = spectra
        self._session.files.submit_task(partial(write_library, self._library_path, spectra, True))
        self.library_changed.emit()

    def _save_regions(self) -> None:
        write = partial(write_regions, self._regions_path, self._regions, True)
        self._session.files.submit_task(write, key=(self, "regions"))

    def _save_settings(self) -> None:
        preferences = self._session.preferences
        preferences.setValue("analysis/map", json.dumps(asdict(self.map_settings)))
        preferences.setValue("analysis/figure", json.dumps(asdict(self.figure_options)))
        self.settings_changed.emit()

    def _read_settings(self, key: str, default: Settings) -> Settings:
        try:
            stored = json.loads(self._session.preferences.get_text(key, "{}"))
            fields: dict[str, Any] = {
                k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()
            }
            return replace(default, **fields)
        except (*EXPECTED_ERRORS, ValueError, TypeError, AttributeError) as error:
            logger.warning("The setting %s is invalid, so its default is used: %s", key, error)
            return default

    def _read_file(self, read: Callable[[Path], list[Item]], path: Path) -> list[Item]:
        """Return the content of `path`, or []. An unreadable file is renamed, never replaced."""
        try:
            return read(path) if path.exists() else []
        except EXPECTED_ERRORS as error:
            name = choose_unique_name(
                f"{path.name}.bad", (file.name for file in path.parent.iterdir())
            )
            path.rename(path.with_name(name))
            message = f"{self._session.format_error(error)} It is kept as {name}."
            self._session.dispatcher.post_call(partial(self._session.show_message, message, True))
            return []


def get_workspace(session: Session) -> Workspace:
    """Return the workspace of `session`, which the first call creates."""
    return session.findChild(Workspace) or Workspace(session)


def choose_unused_colour(used_colours: Sequence[str]) -> str:
    """Return the first colour of the palette that is not among `used_colours`."""
    candidates = [get_palette_colour(index) for index in range(len(used_colours) + 1)]
    return next((colour for colour in candidates if colour not in used_colours), candidates[-1])

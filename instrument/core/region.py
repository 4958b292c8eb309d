"""Named regions of a cube's image: their geometry, their text form and their file.

Coordinates are (row, column), count from 0 and lie on pixel edges, as slice bounds do. A pixel
belongs to an ellipse or a polygon if its centre does.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from instrument.core.documents import DocumentFormat
from instrument.errors import InstrumentError
from instrument.storage import write_file

MAX_COORDINATE = 16_384
MAX_VERTEX_COUNT = 1_000

_RANGE = r"\s*([0-9]{1,9})(?:\s*:\s*([0-9]{1,9}))?\s*"
_BOX = re.compile(f"{_RANGE},{_RANGE}")
_VERTEX = re.compile(r"\s*([0-9]{1,9})\s*,\s*([0-9]{1,9})\s*")
_COLOUR = re.compile(r"(#[0-9a-fA-F]{6})?")
_SYNTAX = (
    "Write NAME=ROW,COLUMN for a pixel, NAME=TOP:BOTTOM,LEFT:RIGHT for a rectangle, "
    "NAME=ellipse:TOP:BOTTOM,LEFT:RIGHT, or NAME=polygon:ROW,COLUMN/ROW,COLUMN/ROW,COLUMN."
)


class RegionError(InstrumentError):
    """A region is malformed, or does not fit the image that it is applied to."""


_FILE_FORMAT = DocumentFormat("cassi-regions", 1, "regions", "a region file", 2**22, RegionError)


@dataclass(frozen=True)
class _BoxGeometry:
    top: int
    left: int
    height: int
    width: int

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bounding box as (top, left, height, width)."""
        return self.top, self.left, self.height, self.width

    def move_to(self, top: int, left: int) -> Self:
        """Return a copy whose bounding box starts at (`top`, `left`)."""
        return replace(self, top=top, left=left)

    def _format_box(self) -> str:
        return f"{self.top}:{self.top + self.height},{self.left}:{self.left + self.width}"


@dataclass(frozen=True)
class Rectangle(_BoxGeometry):
    """The pixels `[top : top + height, left : left + width]`."""

    def rasterize_box(self) -> np.ndarray:
        """Return the (height, width) boolean mask of the pixels inside the bounding box."""
        return np.ones((self.height, self.width), bool)

    def format_text(self) -> str:
        """Return the text that `parse_geometry` reads."""
        return self._format_box()


@dataclass(frozen=True)
class Ellipse(_BoxGeometry):
    """The ellipse inscribed in the rectangle with the same fields."""

    def rasterize_box(self) -> np.ndarray:
        """Return the (height, width) boolean mask of the pixels inside the bounding box."""
        y, x = ((2 * np.arange(size) + 1) / size - 1 for size in (self.height, self.width))
        return x**2 <= (1 - y**2)[:, None]

    def format_text(self) -> str:
        """Return the text that `parse_geometry` reads."""
        return f"ellipse:{self._format_box()}"


@dataclass(frozen=True)
class Polygon:
    """A closed polygon of (row, column) vertices, filled by the even-odd rule."""

    vertices: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if not 3 <= len(self.vertices) <= MAX_VERTEX_COUNT:
            raise RegionError(
                f"A polygon needs 3 to {MAX_VERTEX_COUNT} vertices, got {len(self.vertices)}."
            )
        vertices = tuple((int(row), int(column)) for row, column in self.vertices)
        object.__setattr__(self, "vertices", vertices)

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bounding box as (top, left, height, width)."""
        rows, columns = zip(*self.vertices, strict=True)
        return min(rows), min(columns), max(rows) - min(rows), max(columns) - min(columns)

    def move_to(self, top: int, left: int) -> "Polygon":
        """Return a copy whose bounding box starts at (`top`, `left`)."""
        down, right = top - self.box[0], left - self.box[1]
        return Polygon(tuple((row + down, column + right) for row, column in self.vertices))

    def rasterize_box(self) -> np.ndarray:
        """Return the (height, width) boolean mask of the pixels inside the bounding box."""
        top, left, height, width = self.box
        vertices = np.subtract(self.vertices, (top, left))
        toggles = np.zeros((height, width + 1), bool)
        for (y0, x0), (y1, x1) in zip(vertices, np.roll(vertices, 1, axis=0), strict=True):
            if y0 != y1:
                rows = np.arange(min(y0, y1), max(y0, y1))
                crossings = x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0)
                toggles[rows, np.ceil(crossings - 0.5).astype(int)] ^= True
        return np.logical_xor.accumulate(toggles[:, :-1], axis=1)

    def format_text(self) -> str:
        """Return the text that `parse_geometry` reads."""
        return "polygon:" + "/".join(f"{row},{column}" for row, column in self.vertices)


Geometry = Rectangle | Ellipse | Polygon


@dataclass(frozen=True)
class Region:
    """A named geometry. `colour` is "#rrggbb", or empty for a default.

    `image_shape` is the (H, W) of the image that it was drawn on, if known. On an image of another
    shape the same coordinates mean other objects, so such an image is refused.
    """

    name: str
    geometry: Geometry
    colour: str = ""
    image_shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        top, left, height, width = self.geometry.box
        if min(height, width) < 1:
            raise RegionError(f"Region {self.name!r} ({self.format_geometry()}) is empty.")
        if min(top, left) < 0 or max(top + height, left + width) > MAX_COORDINATE:
            raise RegionError(
                f"Region {self.name!r} ({self.format_geometry()}) must have coordinates from 0 to "
                f"{MAX_COORDINATE}."
            )

    @property
    def pixel_count(self) -> int:
        """The number of pixels inside."""
        return int(np.count_nonzero(self.geometry.rasterize_box()))

    @property
    def bounds(self) -> tuple[slice, slice]:
        """The rows and columns of the bounding box."""
        top, left, height, width = self.geometry.box
        return slice(top, top + height), slice(left, left + width)

    def format_geometry(self) -> str:
        """Return the geometry as the command line takes it, such as "40:60,100:130"."""
        return self.geometry.format_text()

    def require_inside(self, shape: Sequence[int]) -> None:
        """Raise `RegionError` unless the region applies to an image of `shape` (H, W, ...)."""
        height, width = shape[:2]
        if self.image_shape not in (None, (height, width)):
            raise RegionError(
                "Region {!r} was drawn on an image of {} x {} pixels, and this cube has {} x {}. "
                "Draw it again, or give its coordinates.".format(
                    self.name, *self.image_shape or (), height, width
                )
            )
        rows, columns = self.bounds
        if rows.stop > height or columns.stop > width:
            raise RegionError(
                f"Region {self.name!r} ({self.format_geometry()}) is no region of this cube: it "
                f"must lie within 0:{height},0:{width}."
            )

    def to_mask(self, shape: Sequence[int]) -> np.ndarray:
        """Return the boolean (H, W) mask for an image of `shape` (H, W, ...).

        Raises `RegionError` if the region does not fit that image or contains no pixel.
        """
        self.require_inside(shape)
        inside = self.geometry.rasterize_box()
        if not inside.any():
            raise RegionError(f"Region {self.name!r} ({self.format_geometry()}) is empty.")
        mask = np.zeros(tuple(shape[:2]), bool)
        mask[self.bounds] = inside
        return mask

    def to_index(self, shape: Sequence[int]) -> tuple[slice, slice] | np.ndarray:
        """Return a NumPy index: two slices for a rectangle, else `to_mask(shape)`."""
        if not isinstance(self.geometry, Rectangle):
            return self.to_mask(shape)
        self.require_inside(shape)
        return self.bounds


RegionLike = Region | str | tuple[slice | int, slice | int] | np.ndarray
"""A `Region`, its text, an index such as `np.s_[40:60, 100:130]`, or a boolean (H, W) image."""


def to_region_mask(region: RegionLike, shape: Sequence[int]) -> np.ndarray:
    """Return the boolean (H, W) mask of `region` for an image of `shape` (H, W, ...).

    Raises `RegionError` if the region is empty or reaches beyond the image. NumPy would clip it.
    """
    if isinstance(region, str):
        region = parse_region(region)
    if isinstance(region, Region):
        return region.to_mask(shape)
    image_shape = tuple(shape[:2])
    if isinstance(region, np.ndarray):
        if region.dtype != bool or region.shape != image_shape:
            raise RegionError(
                f"A region image must be boolean with shape {image_shape}, got {region.dtype} "
                f"with shape {region.shape}."
            )
        mask = region
    elif isinstance(region, tuple) and len(region) == 2:
        for index, size in zip(region, image_shape, strict=True):
            _require_index(index, size, image_shape)
        mask = np.zeros(image_shape, bool)
        mask[region] = True
    else:
        raise RegionError(
            f"A region must be a Region, (rows, columns) or a boolean image, got {region!r}."
        )
    if not mask.any():
        raise RegionError("The region is empty: it selects no pixel.")
    return mask


def _require_index(index: object, size: int, image_shape: tuple[int, ...]) -> None:
    if isinstance(index, slice):
        is_valid = all(end is None or abs(end) <= size for end in (index.start, index.stop))
    else:
        is_valid = isinstance(index, int | np.integer) and -size <= int(index) < size
    if not is_valid:
        raise RegionError(f"Index {index!r} does not lie within an image of shape {image_shape}.")


def parse_geometry(text: str) -> Geometry:
    """Parse "40:60,100:130", "12,200", "ellipse:40:60,100:130" or "polygon:1,1/1,9/9,5".

    Raises `RegionError` for any other text.
    """
    kind, _, coordinates = text.partition(":")
    kind = kind.strip().lower()
    if kind == "polygon":
        matches = [_VERTEX.fullmatch(vertex) for vertex in coordinates.split("/")]
        if all(matches):
            return Polygon(tuple((int(match[1]), int(match[2])) for match in matches if match))
    elif match := _BOX.fullmatch(coordinates if kind == "ellipse" else text):
        top, left = int(match[1]), int(match[3])
        bottom, right = int(match[2] or top + 1), int(match[4] or left + 1)
        geometry_type = Ellipse if kind == "ellipse" else Rectangle
        return geometry_type(top, left, bottom - top, right - left)
    raise RegionError(f"{text[:80]!r} is no region. {_SYNTAX}")


def parse_region(text: str) -> Region:
    """Parse "NAME=GEOMETRY". Without a name, the region is named after its coordinates.

    Raises `RegionError` if the geometry is malformed or empty.
    """
    name, _, geometry_text = text.rpartition("=")
    geometry = parse_geometry(geometry_text)
    if not name and isinstance(geometry, Rectangle):
        name = "rows {} columns {}".format(*geometry.format_text().split(","))
    return Region(name or geometry.format_text(), geometry)


def resolve_regions(texts: Iterable[str] | None, path: Path | str | None = None) -> list[Region]:
    """Return the regions of the file at `path`, followed by those that `texts` describe.

    Raises `RegionError` if one is malformed or two share a name.
    """
    regions = [*(read_regions(path) if path else ()), *map(parse_region, texts or ())]
    require_unique_names(regions)
    return regions


def require_unique_names(regions: Iterable[Region]) -> None:
    """Raise `RegionError` if two of `regions` share a name."""
    for name, count in Counter(region.name for region in regions).items():
        if count > 1:
            raise RegionError(f"{count} regions are named {name!r}. Give each its own name.")


def serialize_regions(regions: Iterable[Region]) -> str:
    """Return the JSON text of a region file."""
    entries = [
        {
            "name": region.name,
            "geometry": region.format_geometry(),
            "colour": region.colour,
            "image_shape": region.image_shape,
        }
        for region in regions
    ]
    return json.dumps(_FILE_FORMAT.wrap_entries(entries), indent=2) + "\n"


def write_regions(path: Path | str, regions: Iterable[Region], overwrite: bool = False) -> None:
    """Write a region file. Raises `StorageError` if `path` exists and `overwrite` is false."""
    write_file(Path(path), serialize_regions(regions), overwrite=overwrite)


def read_regions(path: Path | str) -> list[Region]:
    """Read a region file. Raises `RegionError` if it is not one, and `OSError` if unreadable."""
    return _FILE_FORMAT.read_entries(Path(path), _parse_entry)


def _parse_entry(
    name: str, geometry: str, colour: str = "", image_shape: Sequence[int] | None = None
) -> Region:
    if not (isinstance(name, str) and name and isinstance(geometry, str)):
        raise ValueError(f"name and geometry must be text, got {name!r} and {geometry!r}")
    if not _COLOUR.fullmatch(colour):
        raise ValueError(f'colour must be "#rrggbb" or empty, got {colour!r}')
    if image_shape is None:
        return Region(name, parse_geometry(geometry), colour)
    height, width = image_shape
    return Region(name, parse_geometry(geometry), colour, (height, width))

"""The result of a map tool: layers of per-pixel values, and their values for a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from instrument.analysis.bands import compute_interpolation_matrix
from instrument.core.cube import Cube
from instrument.formats.spectra.curves import RegionSpectrum
from recon.uncertainty.error_model import COVERAGE_FACTOR

if TYPE_CHECKING:
    from instrument.analysis.figure import FigureOptions

COLOUR_MAPS = ("cividis", "viridis", "viridis_r", "inferno", "turbo", "coolwarm", "gray")

ValueRange = tuple[float | None, float | None]


@dataclass(frozen=True)
class MapClass:
    """One class of a categorical layer. Its index in `MapLayer.classes` is its pixel value."""

    name: str
    colour: str
    pixel_count: int


@dataclass(frozen=True, eq=False)
class MapLayer:
    """An (H, W) image: float32 with NaN where undefined, or uint8 indices into `classes`.

    `std` is the standard uncertainty of each value. `value_range` and `colour_map` are defaults
    for display; an end that is None follows the data.
    """

    name: str
    values: np.ndarray
    unit: str = ""
    std: np.ndarray | None = None
    value_range: ValueRange = (None, None)
    colour_map: str = "viridis"
    classes: tuple[MapClass, ...] = ()

    @property
    def label(self) -> str:
        """The name, followed by the unit in parentheses."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def create_std_layer(self) -> "MapLayer | None":
        """Return `std` as a layer of its own, or None if there is none."""
        if self.std is None:
            return None
        return MapLayer(f"Std of {self.name}", self.std, self.unit, None, (0, None), "inferno")

    def resolve_range(self, requested: ValueRange = (None, None)) -> tuple[float, float]:
        """Return (low, high) for display: `requested`, else `value_range`, else percentiles."""
        low, high = (
            a if a is not None else b for a, b in zip(requested, self.value_range, strict=True)
        )
        if low is None or high is None:
            stride = max(1, round(self.values.size**0.5 / 85))
            sample = self.values[::stride, ::stride]
            sample = sample[np.isfinite(sample)]
            limits = np.percentile(sample, (0.5, 99.5)) if sample.size else (0.0, 1.0)
            if sample.size and limits[0] == limits[1]:  # a small object on a constant background
                limits = sample.min(), sample.max()
            low, high = limits[0] if low is None else low, limits[1] if high is None else high
        return float(low), float(high if high > low else low + (abs(low) or 1.0))


@dataclass(frozen=True)
class RegionValue:
    """The value of one layer for one region. `std_error` is NaN without an uncertainty."""

    region: str
    quantity: str
    value: float
    std_error: float
    unit: str = ""

    @property
    def interval(self) -> tuple[float, float]:
        """The 95 % interval, as (low, high)."""
        half_width = COVERAGE_FACTOR * self.std_error
        return self.value - half_width, self.value + half_width


@dataclass(frozen=True, eq=False)
class AnalysisMap:
    """The `layers` that a tool computed from `cube`.

    `transform` maps spectra (n, bands) to the layers' values (n, layer_count); it gives regions
    their values and uncertainties. `auxiliary_layers` holds diagnostics by file name, such as
    "residual". `details` holds JSON values. `compute_map` fills in the last three fields.
    """

    cube: Cube
    layers: tuple[MapLayer, ...]
    transform: Callable[[np.ndarray], np.ndarray] | None = None
    auxiliary_layers: Mapping[str, MapLayer] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    summary_text: str = ""
    tool: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    references: tuple[RegionSpectrum, ...] = ()

    @property
    def values(self) -> np.ndarray:
        """The values: (H, W) for one layer, else (H, W, layer_count)."""
        return _stack_layers([layer.values for layer in self.layers])

    @property
    def std(self) -> np.ndarray | None:
        """The standard uncertainty of `values`, or None if the tool or the cube gives none."""
        images = [layer.std for layer in self.layers if layer.std is not None]
        return _stack_layers(images) if len(images) == len(self.layers) else None

    @property
    def classes(self) -> tuple[MapClass, ...]:
        """The legend and areas of a categorical map. Empty for other maps."""
        return self.layers[0].classes

    def evaluate_spectrum(self, spectrum: RegionSpectrum) -> list[RegionValue]:
        """Return each layer's value for `spectrum`, with the error that its covariance implies.

        The result is empty for a map without a `transform`. A spectrum on other bands is
        interpolated to the map's.
        """
        if self.transform is None:
            return []
        points = _create_sigma_points(spectrum)
        source_nm, target_nm = spectrum.wavelengths_nm, self.cube.wavelengths_nm
        if not np.array_equal(source_nm, target_nm):
            weights = compute_interpolation_matrix(source_nm, target_nm).T
            margin_nm = np.diff(source_nm).max(initial=0) / 2
            is_missing = np.isnan(points[0]) @ (weights > 0)
            is_missing |= np.abs(target_nm - target_nm.clip(*source_nm[[0, -1]])) > margin_nm
            points = np.where(is_missing, np.nan, np.nan_to_num(points) @ weights)
        with np.errstate(all="ignore"):
            values = np.asarray(self.transform(points), float)
            errors = np.sqrt(((values[1:] - values[0]) ** 2).sum(axis=0) / 2)
        if len(points) == 1:
            errors[:] = np.nan
        return [
            RegionValue(spectrum.name, layer.name, float(value), float(error), layer.unit)
            for layer, value, error in zip(self.layers, values[0], errors, strict=True)
        ]

    def save(
        self, path: str | Path, *, overwrite: bool = False, options: "FigureOptions | None" = None
    ) -> list[Path]:
        """Write values (.tif, .hdr) or a figure (.pdf, .svg, .png), and return every file written.

        Raises `InstrumentError` for another suffix, or if a file exists and not `overwrite`.
        """
        from instrument.analysis.map_files import save_map

        return save_map(self, Path(path), overwrite=overwrite, options=options)


def _stack_layers(images: list[np.ndarray]) -> np.ndarray:
    return images[0] if len(images) == 1 else np.stack(images, axis=-1)


def _create_sigma_points(spectrum: RegionSpectrum) -> np.ndarray:
    """Return the mean, then the mean plus and minus each principal axis of its covariance.

    Half the summed squared deviations of a function over these points is its variance: exactly for
    a linear function, and as the mean squared error for a distance, which has no gradient at 0.
    """
    mean = np.asarray(spectrum.mean, float)
    if spectrum.estimate is None or spectrum.std_error is None:
        return mean[None]
    variances, axes = np.linalg.eigh(np.nan_to_num(spectrum.estimate.covariance))
    offsets = (axes * np.sqrt(variances.clip(0))).T
    return np.vstack([mean, mean + offsets, mean - offsets])


def create_class_layer(name: str, labels: np.ndarray, legend: list[tuple[str, str]]) -> MapLayer:
    """Create a categorical layer from (H, W) `labels` and the (name, colour) of labels 1, 2, ...

    Label 0 is "Unclassified", in black.
    """
    entries = [("Unclassified", "#000000"), *legend]
    counts = np.bincount(labels.ravel(), minlength=len(entries))
    classes = (MapClass(*entry, int(count)) for entry, count in zip(entries, counts, strict=True))
    return MapLayer(name, labels.astype(np.uint8, copy=False), classes=tuple(classes))

"""A measurement in the normalised form that the solvers take."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from recon.estimation.optics import OpticsEstimate, fit_optics
from recon.physics.forward import measure
from recon.validation import validate_illuminant, validate_side_image


@dataclass(frozen=True)
class NormalizedMeasurement:
    """Frames without their pedestal, divided by a `unit` that gives the cube a mean near 1."""

    frames: np.ndarray
    masks: np.ndarray
    """(shots, H, W), with the estimated row spread applied; the mean of any `band_masks`."""
    optics: OpticsEstimate
    step: int
    unit: float
    """0 if all readings are 0."""
    band_masks: np.ndarray | None = None
    """(shots, H, W, bands), if a mask was measured for each band."""
    side_image: np.ndarray | None = None
    """(H, W, channels), in its own unit."""
    lamp_structure: np.ndarray | None = None
    """(bands,) the illuminant's peaks and dips: divided by its exponential trend, with mean 1."""

    @classmethod
    def from_arrays(
        cls,
        frames: np.ndarray,
        masks: np.ndarray,
        step: int,
        side_image: ArrayLike | None = None,
        illuminant: ArrayLike | None = None,
    ) -> Self:
        """Normalise `frames` and `masks` as `validate_measurement` returns them.

        Raises `ReconError` for an invalid `side_image` or `illuminant`.
        """
        band_count = (frames.shape[2] - masks.shape[2]) // step + 1
        image = None if side_image is None else validate_side_image(side_image, masks.shape[1:3])
        lamp = None if illuminant is None else validate_illuminant(illuminant, band_count)
        band_masks = None
        if masks.ndim == 4:  # Stored band by band, as the operators read them.
            planes = np.ascontiguousarray(masks.transpose(0, 3, 1, 2))
            band_masks, masks = planes.transpose(0, 2, 3, 1), planes.mean(1)
        magnitudes = np.abs(frames)
        if np.isnan(mean_signal := magnitudes.mean(dtype=np.float64)):
            mean_signal = np.nanmean(magnitudes, dtype=np.float64)
        unit = float(mean_signal * frames.size / (band_count * masks.sum(dtype=np.float64)))
        frames = frames / (unit or 1)
        optics = fit_optics(frames, masks if band_masks is None else band_masks, step, lamp)
        frames -= optics.pedestal
        if band_masks is not None:
            scale = float(masks.mean() / np.mean(optics.spectrum * planes.mean((0, 2, 3))))
            frames, unit = frames / scale, unit * scale
        masks = optics.apply_row_spread(masks)
        structure = None if lamp is None else _remove_trend(lamp)
        return cls(frames, masks, optics, step, unit, band_masks, image, structure)

    def get_mask_planes(self) -> np.ndarray:
        """Return the masks of the forward model as a view of shape (shots, 1 or bands, H, W)."""
        if self.band_masks is None:
            return self.masks[:, None]
        return self.band_masks.transpose(0, 3, 1, 2)

    def predict_frames(self, cube: np.ndarray) -> np.ndarray:
        """Return the noiseless frames (shots, H, W') of `cube` (H, W, bands), both normalised."""
        frames = measure(
            cube, self.masks if self.band_masks is None else self.band_masks, self.step
        )
        return ndimage.convolve1d(frames, self.optics.line_spread, mode="constant")

    def select_rows(self, rows: slice) -> Self:
        """Return a view of the measurement that is restricted to `rows`."""
        side_image = None if self.side_image is None else self.side_image[rows]
        return replace(self._index_shots(np.s_[:, rows]), side_image=side_image)

    def select_shots(self, shots: slice) -> Self:
        """Return a view of the measurement that is restricted to `shots`."""
        return self._index_shots((shots,))

    def _index_shots(self, index: tuple[slice, ...]) -> Self:
        band_masks = None if self.band_masks is None else self.band_masks[index]
        return replace(
            self, frames=self.frames[index], masks=self.masks[index], band_masks=band_masks
        )


def _remove_trend(spectrum: np.ndarray) -> np.ndarray:
    positions, logarithm = np.arange(len(spectrum)) - (len(spectrum) - 1) / 2, np.log(spectrum)
    slope = positions @ logarithm / max(positions @ positions, 1e-9)
    structure = spectrum * np.exp(-slope * positions)
    return structure / structure.mean()

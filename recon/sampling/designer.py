"""The public interface for choosing masks."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from recon.errors import ReconError
from recon.sampling.designs import DESIGNS, MaskRequest, get_design
from recon.validation import validate_measurement, validate_positive_int, validate_wavelengths

__all__ = ["DESIGNS", "MaskDesigner"]


class MaskDesigner:
    """Generates the masks of a measurement. Equal arguments give equal masks.

    A single shot is half open for every design. A scan sets its own number of `shots`. `weights`
    is a file that replaces a trained design's shipped weights. Raises `ReconError` for an unknown
    `design` or an invalid argument.
    """

    def __init__(
        self,
        design: str,
        *,
        wavelengths_nm: ArrayLike,
        step: int,
        shape: Sequence[int],
        shots: int = 2,
        seed: int = 0,
        weights: str | PathLike[str] | None = None,
    ) -> None:
        entry = get_design(design)
        if len(shape) != 2:
            raise ReconError(f"`shape` must be (rows, columns), got {shape!r}.")
        self.design = design
        self.wavelengths_nm = validate_wavelengths(wavelengths_nm)
        self.step = validate_positive_int(step, "step")
        height, width = (validate_positive_int(length, "shape") for length in shape)
        self.shape = height, width
        shots = validate_positive_int(shots, "shots")
        weights_path = None if weights is None else Path(weights)
        self._source = entry.create_source(
            MaskRequest(self.shape, shots, len(self.wavelengths_nm), self.step, seed, weights_path)
        )
        self.shots = len(self._source.initial_masks) if entry.is_direct else shots
        self.adaptive = self._source.predictor is not None
        """Whether a mask depends on the preceding frames."""

    def masks(self) -> np.ndarray:
        """Return the masks (count, H, W) that need no frames: all, or the first if `adaptive`."""
        return self._source.initial_masks.astype(np.float32)

    def next_mask(self, frames: Sequence[ArrayLike], masks: Sequence[ArrayLike]) -> np.ndarray:
        """Return the binary float32 mask (H, W) that follows `masks` and their `frames`.

        Raises `ReconError` if the lengths or shapes disagree, or if all shots are already taken.
        """
        if len(frames) != len(masks):
            raise ReconError(
                f"frames and masks must have the same length, got len(frames)={len(frames)} and "
                f"len(masks)={len(masks)}."
            )
        if len(masks) >= self.shots:
            raise ReconError(
                f"All {self.shots} shots are taken. Create the designer with a larger `shots`."
            )
        if len(masks) < len(self._source.initial_masks) or self._source.predictor is None:
            return self._source.initial_masks[len(masks)].astype(np.float32)
        previous_masks = np.asarray(masks, np.float32)
        if previous_masks.shape[1:] != self.shape:
            raise ReconError(
                f"Each mask must have the designer's shape {self.shape}, got "
                f"{previous_masks.shape[1:]}."
            )
        readings, valid_frames = np.asarray(frames), None
        if np.isfinite(readings).any():  # A fully saturated frame still needs a next mask.
            band_count = len(self.wavelengths_nm)
            valid_frames = validate_measurement(readings, previous_masks, band_count, self.step)[0]
        return self._source.predictor.predict_mask(previous_masks, valid_frames).astype(np.float32)

"""Mapping from a mask on the cube's grid to the aperture's mirrors."""

import numpy as np
from numpy.typing import NDArray

from calibration.errors import CalibrationError
from calibration.geometry import CubeGrid, Geometry
from calibration.polynomial import Polynomial2D, make_lattice


class CellMap:
    """Look-up table from each mirror to the cell that contains its centre."""

    def __init__(self, geometry: Geometry, grid: CubeGrid, mirror_shape: tuple[int, int]) -> None:
        self._grid, self._mirror_shape = grid, mirror_shape
        self._cell_shape = rows, columns = grid.shape[0] // grid.cell, grid.shape[1] // grid.cell
        pixels = make_lattice((-0.5, -0.5), np.subtract(grid.shape, 0.5), 12)
        mirrors = geometry.flat_to_mirror(np.stack(grid.to_flat_axes(*pixels.T), axis=-1))
        low = np.maximum(np.floor(mirrors.min(axis=0)).astype(int), 0)
        high = np.minimum(np.ceil(mirrors.max(axis=0)).astype(int) + 1, mirror_shape)
        self._mirror_region = slice(low[0], high[0]), slice(low[1], high[1])
        to_cells = Polynomial2D.fit(mirrors, (pixels + 0.5) / grid.cell, degree=3)
        cells = np.floor(to_cells.evaluate_lattice(*map(np.arange, low, high))).astype(np.intp)
        row, column = np.clip(cells[0], -1, rows) + 1, np.clip(cells[1], -1, columns) + 1
        self._cell_indices = row * (columns + 2) + column

    def expand_to_mirrors(self, mask: NDArray) -> NDArray[np.bool_]:
        """Return the open mirrors for a 0/1 `mask`. Mirrors outside the field are closed.

        `mask` has one value per cell, or per cube pixel, in which case the first pixel of each cell
        is used. Raises `CalibrationError` for any other shape.
        """
        if mask.shape == self._grid.shape:
            mask = mask[:: self._grid.cell, :: self._grid.cell]
        if mask.shape != self._cell_shape:
            raise CalibrationError(
                f"A mask of shape {mask.shape} does not fit this calibration: expected "
                f"{self._cell_shape} (cells) or {self._grid.shape} (cube pixels)."
            )
        mirrors = np.zeros(self._mirror_shape, bool)
        mirrors[self._mirror_region] = np.pad(mask > 0.5, 1).take(self._cell_indices)
        return mirrors

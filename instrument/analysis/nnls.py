"""Non-negative least squares for many spectra at once.

SciPy solves one spectrum per call, which takes about a second for a 256 x 256 cube. This module
runs block principal pivoting on all pixels together, and gives SciPy only those that cycle.
"""

import numpy as np

_MAX_ITERATION_COUNT = 30
_BLOCK_EXCHANGE_COUNT = 6
"""After this many iterations one variable is exchanged at a time, which is slower but finite."""
_MIN_BATCH_SIZE = 16
_RELATIVE_TOLERANCE = 1e-6


class NonnegativeSolver:
    """Fits spectra as non-negative sums of `endmembers` (k, bands): independent, with k <= 16."""

    def __init__(self, endmembers: np.ndarray) -> None:
        self._norms = np.linalg.norm(endmembers, axis=1)
        self._basis, self._triangle = np.linalg.qr((endmembers / self._norms[:, None]).T)
        self._operators: dict[int, np.ndarray] = {}

    def solve_spectra(self, spectra: np.ndarray) -> np.ndarray:
        """Return the abundances (k, n) for `spectra` (n, bands). A spectrum with NaN gives NaN."""
        count, dtype = len(self._norms), spectra.dtype
        coordinates = spectra @ self._basis.astype(dtype)  # minimise |triangle @ x - coordinates|
        solution = coordinates @ np.linalg.inv(self._triangle).T.astype(dtype)
        levels = np.abs(coordinates[:: 1 + len(coordinates) // 256, 0])
        levels = levels[np.isfinite(levels)]
        tolerance = dtype.type(_RELATIVE_TOLERANCE * (levels.mean() if levels.size else 0))
        bit_weights = 2 ** np.arange(count, dtype=np.float32)
        row_type = np.dtype((np.void, count * dtype.itemsize))  # whole rows copy faster

        def find_violations(values: np.ndarray) -> np.ndarray:
            return ((values < -tolerance).astype(np.float32) @ bit_weights).astype(np.uint16)

        # Bit j of a pixel's entry in `active_sets` is set while its abundance j is held at zero.
        active_sets = find_violations(solution)
        pending = np.flatnonzero(active_sets)
        for iteration in range(_MAX_ITERATION_COUNT):
            if len(pending) < _MIN_BATCH_SIZE:
                break
            pending = pending.take(np.argsort(active_sets.take(pending), kind="stable"))
            sets, inputs = active_sets.take(pending), coordinates.take(pending, axis=0)
            starts = [0, *(np.flatnonzero(sets[1:] != sets[:-1]) + 1).tolist()]
            operators, values = self._get_operators(sets[starts].tolist()), np.empty_like(inputs)
            for operator, start, stop in zip(operators, starts, [*starts[1:], None], strict=True):
                np.dot(inputs[start:stop], operator.astype(dtype), out=values[start:stop])
            solution.view(row_type).put(pending, values.view(row_type))
            violations = find_violations(values)
            if iteration >= _BLOCK_EXCHANGE_COUNT:
                violations &= -violations
            active_sets[pending] = sets ^ violations
            pending = pending.compress(violations > 0)

        abundances = np.maximum(solution.T, 0, order="C")
        for index, row in enumerate(abundances):
            row *= (active_sets & (1 << index)) == 0
        for pixel in pending[np.isfinite(coordinates[pending]).all(axis=1)]:
            from scipy.optimize import nnls

            abundances[:, pixel] = nnls(self._triangle, coordinates[pixel])[0]
        abundances /= self._norms[:, None].astype(dtype)
        return abundances

    def _get_operators(self, active_sets: list[int]) -> list[np.ndarray]:
        """Return a (k, k) matrix for each active set, to be applied to a row of coordinates.

        The product holds the solution at the free variables, and the gradient at the active ones.
        The set is optimal if none of them is negative.
        """
        if new_sets := [key for key in active_sets if key not in self._operators]:
            triangle, count = self._triangle, len(self._triangle)
            is_active = (np.array(new_sets)[:, None] >> np.arange(count)) & 1 == 1
            # gram @ x - gradient = triangle.T @ coordinates, where x or gradient is zero.
            systems = np.where(is_active[:, None, :], -np.eye(count), triangle.T @ triangle)
            operators = np.linalg.solve(systems, triangle.T[None]).transpose(0, 2, 1)
            self._operators.update(zip(new_sets, operators.copy(), strict=True))
        return [self._operators[key] for key in active_sets]

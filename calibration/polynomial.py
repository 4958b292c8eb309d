"""Polynomials of two variables. A point is (row, column), with pixel centres at integers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial.polynomial import polyvander, polyvander2d
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveFloat

_NEWTON_ITERATION_COUNT = 6
_MAX_DEGREE = 10


@dataclass(frozen=True)
class Polynomial2D:
    """A vector-valued polynomial: component k = sum of coefficients[k][m][n] v^m u^n.

    (v, u) is (point - centre) / scale. A map between two planes has two components.
    """

    centre: tuple[float, float]
    scale: PositiveFloat
    coefficients: list[list[list[float]]]

    def __post_init__(self) -> None:
        shape = np.shape(self.coefficients)
        if len(shape) != 3 or shape[1] != shape[2] or 0 in shape:
            raise ValueError("coefficients must hold one square table for each component")
        if shape[1] > _MAX_DEGREE + 1:
            raise ValueError(f"the degree is {shape[1] - 1}, above the limit of {_MAX_DEGREE}")

    @classmethod
    def from_constant(cls, value: float) -> Self:
        """Return the polynomial that equals `value` everywhere."""
        return cls((0.0, 0.0), 1.0, [[[float(value)]]])

    @classmethod
    def create_identity(cls) -> Self:
        """Return the map that sends each point to itself."""
        return cls((0.0, 0.0), 1.0, [[[0.0, 0.0], [1.0, 0.0]], [[0.0, 1.0], [0.0, 0.0]]])

    @classmethod
    def fit(cls, points: NDArray, values: NDArray, degree: int) -> Self:
        """Fit `values` (N, k) or (N,) at `points` (N, 2) by least squares."""
        low, high = points.min(axis=0), points.max(axis=0)
        centre, scale = (low + high) / 2, float((high - low).max() / 2)
        values = values.reshape(len(points), -1)
        is_used = _select_terms(degree)
        coefficients = np.zeros((values.shape[1], *is_used.shape))
        terms = compute_monomials((points - centre) / scale, degree)
        coefficients[:, is_used] = np.linalg.lstsq(terms, values.astype(float))[0].T
        return cls(tuple(centre.tolist()), scale, coefficients.tolist())

    def __call__(self, points: ArrayLike) -> NDArray[np.float64]:
        """Evaluate at points (..., 2), giving (..., k)."""
        table = np.array(self.coefficients)
        scaled = (np.asarray(points, float) - self.centre) / self.scale
        terms = _compute_powers(scaled.reshape(-1, 2), table.shape[1] - 1)
        return (terms @ table.reshape(len(table), -1).T).reshape(*scaled.shape[:-1], len(table))

    def evaluate_lattice(self, rows: ArrayLike, columns: ArrayLike) -> NDArray[np.float32]:
        """Evaluate at every pair of `rows` and `columns`, giving (k, rows, columns)."""
        table = np.array(self.coefficients)
        row_powers, column_powers = (
            polyvander((np.asarray(axis, float) - centre) / self.scale, table.shape[1] - 1)
            for axis, centre in zip((rows, columns), self.centre, strict=True)
        )
        return (row_powers @ table).astype(np.float32) @ column_powers.T.astype(np.float32)

    def compose(self, inner: "Polynomial2D", rows: NDArray, columns: NDArray) -> "Polynomial2D":
        """Return a fit to self(inner(point)), valid over the span of `rows` and `columns`."""
        points = make_lattice((rows[0], columns[0]), (rows[-1], columns[-1]), 13)
        return Polynomial2D.fit(points, self(inner(points)), degree=6)

    def compute_jacobian(self, points: ArrayLike) -> NDArray[np.float64]:
        """Return d value / d point at points (..., 2), shaped (..., k, 2)."""
        positions = np.asarray(points, float)
        return np.stack(
            [
                self(positions + half_step) - self(positions - half_step)
                for half_step in np.eye(2) / 2
            ],
            axis=-1,
        )

    def invert(self, values: ArrayLike) -> NDArray[np.float64]:
        """Return the points that this map sends to `values` (..., 2). It must be near affine."""
        targets = np.asarray(values, float)
        points = np.broadcast_to(np.array(self.centre), targets.shape)
        for _ in range(_NEWTON_ITERATION_COUNT):
            residuals = targets - self(points)
            points = (
                points
                + np.linalg.solve(self.compute_jacobian(points), residuals[..., None])[..., 0]
            )
        return points


def compute_monomials(points: NDArray, degree: int) -> NDArray[np.float64]:
    """Return every v^m u^n with m + n <= degree at points (N, 2); the constant comes first."""
    return _compute_powers(points, degree)[:, _select_terms(degree).ravel()]


def make_lattice(low: ArrayLike, high: ArrayLike, count: int) -> NDArray[np.float64]:
    """Return count x count points, shaped (N, 2), that span the box from `low` to `high`."""
    axes = np.linspace(np.asarray(low), np.asarray(high), count).T
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)


def _compute_powers(points: NDArray, degree: int) -> NDArray:
    return polyvander2d(points[:, 0], points[:, 1], [degree, degree])


def _select_terms(degree: int) -> NDArray[np.bool_]:
    powers = np.arange(degree + 1)
    return powers[:, None] + powers <= degree

"""Resampling as a sparse matrix, so that the geometry is computed once for all frames."""

import numpy as np
from scipy.sparse import csr_array

from instrument.simulator.light import FloatArray


def build_interpolation_matrix(
    points: FloatArray, shape: tuple[int, ...], footprint: float = 1.0
) -> csr_array:
    """Build the matrix that maps a flattened image of `shape` to its values at `points` (..., 2).

    Each value is the mean of the image's square pixels over a box `footprint` pixels wide, which
    at 1 is bilinear interpolation. The image is zero beyond its edges.
    """
    axis_indices, axis_weights = [], []
    for axis, size in enumerate(shape):
        position = points[..., axis].ravel().astype(np.float32)
        floor = np.floor(position)
        upper_weight = ((position - floor - 0.5) / min(footprint, 1.0) + 0.5).clip(0, 1)
        lower_index = floor.astype(np.int32)
        neighbours = (lower_index, lower_index + 1)
        axis_indices.append([index.clip(0, size - 1) for index in neighbours])
        axis_weights.append(
            [
                weight * ((index >= 0) & (index < size))
                for weight, index in zip((1 - upper_weight, upper_weight), neighbours, strict=True)
            ]
        )
    rows, columns = axis_indices
    indices = np.stack([row * shape[1] + column for row in rows for column in columns], 1)
    weights = np.stack([row * column for row in axis_weights[0] for column in axis_weights[1]], 1)
    row_pointers = np.arange(0, indices.size + 1, 4, dtype=np.int32)
    return csr_array(
        (weights.ravel(), indices.ravel(), row_pointers), shape=(len(indices), shape[0] * shape[1])
    )

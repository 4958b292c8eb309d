"""Estimation of a spatially uniform spectrum from one coded frame."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

_EDGE_ROWS = 4
"""Rows excluded at the mask's border, whose brightness step is not modelled."""


def estimate_shift_spectrum(frame: NDArray, mask: NDArray) -> tuple[NDArray[np.float64], float]:
    """Fit `frame` (H, W) as a weighted sum of shifted copies of `mask` (H, W + n - 1).

    Returns the n weights and the explained fraction of the variance. Weight k belongs to the mask
    shifted k columns to the right of its last W columns. Only differences between rows are fitted,
    so leakage and uneven illumination cancel. NaN marks invalid pixels in either image.
    """
    frame_gradient, mask_gradient = np.diff(frame, axis=0), np.diff(mask, axis=0)
    valid_count = np.sum(~np.isnan(mask_gradient), axis=1)
    inner = ndimage.binary_erosion(valid_count > valid_count.max() / 2, iterations=_EDGE_ROWS)
    used = ~np.isnan(frame_gradient) & inner[:, None]
    copies = np.lib.stride_tricks.sliding_window_view(
        np.nan_to_num(mask_gradient), frame.shape[1], axis=1
    )
    design, frame_gradient = np.moveaxis(copies, 1, 0)[::-1][:, used], frame_gradient[used]
    gram = (design @ design.T).astype(float)
    gram += np.eye(len(gram)) * (1e-3 * gram.diagonal().max() + 1e-12)
    weights = np.linalg.solve(gram, design @ frame_gradient)
    residuals = frame_gradient - weights.astype(np.float32) @ design
    return weights, float(1 - residuals @ residuals / max(np.sum(frame_gradient**2), 1e-12))

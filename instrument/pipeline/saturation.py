"""Detection of saturated readings in frames whose saturation level is unknown.

Saturated readings accumulate at one level. Dark subtraction widens that peak of the histogram,
and flat-field correction turns the level into a smooth surface. A uniform bright object also
gives a peak, but its readings still follow the mask.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.legendre import legvander2d
from numpy.typing import NDArray

from recon.estimation.optics import fit_optics
from recon.physics.forward import measure

_MIN_CLIPPED_COUNT = 10
_FULL_SCALES = [2**bit_depth - 1 for bit_depth in (8, 10, 12, 14, 16)]

_MAX_SAMPLE_COUNT = 100_000
_MIN_PEAK_COUNT = 32
_MAX_PEAK_WIDTH = 0.08
"""The 10 to 90 % width of a saturation peak, as a fraction of its height above the minimum."""
_MIN_DENSITY_RATIO = 2.0
_MIN_SIGMAS = 5.0
_TILE_SIZE = 16
_MIN_TILE_COUNT = 4
_MAX_TILE_GAP = 0.05
_SURFACE_DEGREE = 4
_MAX_MASK_CORRELATION = 0.35
_MIN_RESPONSE_VARIATION = 0.3


def estimate_saturation_level(frames: NDArray[np.float32]) -> float | None:
    """Return the maximum of `frames` if many readings equal it exactly, and None otherwise."""
    maximum = float(np.fmax.reduce(frames, axis=None))
    bright = frames[frames > 0.9 * maximum]
    clipped_count = np.count_nonzero(bright == maximum)
    unclipped_count = len(bright) - clipped_count
    has_peak = (
        clipped_count > 0.15 * unclipped_count if unclipped_count else maximum in _FULL_SCALES
    )
    return maximum if clipped_count >= _MIN_CLIPPED_COUNT and has_peak else None


def find_clipped_readings(
    frames: NDArray[np.float32], masks: NDArray[np.float32], step: int
) -> NDArray[np.bool_] | None:
    """Return which readings saturated before a dark or flat-field correction, or None.

    `frames` is (shots, H, W') with the dispersion running right, and `masks` is (shots, H, W).
    """
    if min(masks.shape[1:]) < 2 * _TILE_SIZE:
        return None
    candidates = []
    for surface in (np.float32(1), _fit_level_surface(frames)):
        if surface is not None and (peak := _find_histogram_peak(frames / surface)):
            candidates.append((peak[0], frames >= peak[1] * surface))
    for _, clipped in sorted(candidates, key=lambda candidate: -candidate[0]):
        if _ignores_mask(frames, masks, step, clipped):
            return clipped
    return None


def _find_histogram_peak(frames: NDArray[np.float32]) -> tuple[float, float] | None:
    """Return the significance and the lower edge of a narrow peak at the top of the histogram."""
    samples = frames.ravel()[:: 1 + frames.size // _MAX_SAMPLE_COUNT]
    values = np.sort(samples[~np.isnan(samples)])
    if len(values) < 4 * _MIN_PEAK_COUNT:
        return None
    counts = np.geomspace(_MIN_PEAK_COUNT, 0.95 * len(values), 60).astype(int)
    upper, middle, lower = (values[-1 - (q * counts).astype(int)] for q in (0.1, 0.5, 0.9))
    heights = middle - values[len(values) // 200]
    widths = np.maximum(upper - lower, 1e-3 * heights)
    # The background is the mean count per width over three widths below the peak.
    edges = middle - widths
    backgrounds = (np.searchsorted(values, edges) - np.searchsorted(values, edges - 3 * widths)) / 3
    sigmas = (0.8 * counts - backgrounds) / np.sqrt(0.8 * counts + backgrounds)
    is_peak = (
        (widths < _MAX_PEAK_WIDTH * heights)
        & (0.8 * counts > _MIN_DENSITY_RATIO * backgrounds)
        & (sigmas > _MIN_SIGMAS)
    )
    if not is_peak.any():
        return None
    best = np.where(is_peak, sigmas, 0).argmax()
    return float(sigmas[best]), float(edges[best])


def _fit_level_surface(frames: NDArray[np.float32]) -> NDArray[np.float32] | None:
    """Fit a smooth upper envelope (H, W') through the tiles whose top readings are nearly equal."""
    brightest = np.nan_to_num(max(frames, key=np.nansum))
    stride = _TILE_SIZE * (1 + min(brightest.shape) // 768)
    tiles = sliding_window_view(brightest, (_TILE_SIZE, _TILE_SIZE))[::stride, ::stride]
    ordered = np.sort(tiles.reshape(-1, _TILE_SIZE**2))
    lower, upper = (ordered[:, int(q * _TILE_SIZE**2)] for q in (0.72, 0.94))
    is_bright = upper > 0.4 * upper.max()
    if upper.max() <= 0 or is_bright.sum() < _MIN_TILE_COUNT:
        return None
    gaps, levels = 1 - lower[is_bright] / upper[is_bright], (lower + upper)[is_bright] / 2
    is_flat = gaps < min(_MAX_TILE_GAP, 0.35 * np.quantile(gaps, 0.9))
    if is_flat.sum() < _MIN_TILE_COUNT:
        return None
    centres = np.argwhere(is_bright.reshape(tiles.shape[:2])) * stride + (_TILE_SIZE - 1) / 2
    degrees = np.arange(_SURFACE_DEGREE + 1)
    coordinates = 2 * centres / np.subtract(brightest.shape, 1) - 1
    design = legvander2d(coordinates[:, 0], coordinates[:, 1], [_SURFACE_DEGREE] * 2)
    orders = np.add.outer(degrees, degrees).ravel()
    ridge = np.diag(1e-3 * np.where(orders > 2, 20.0 * orders**2, orders) + 1e-9)
    weights, targets = is_flat.astype(float), np.log(np.maximum(levels, 1e-30))
    for _ in range(8):
        normal_matrix = (design.T * weights) @ design + ridge
        coefficients = np.linalg.solve(normal_matrix, design.T @ (weights * targets))
        residuals = targets - design @ coefficients
        # No tile lies above the level, and a flat tile far below it is a uniform object.
        weights = np.where(residuals > 0, 1, is_flat / (1 + (residuals / 0.02) ** 4))
    row_basis, column_basis = (
        np.polynomial.legendre.legvander(np.linspace(-1, 1, size), _SURFACE_DEGREE)
        for size in brightest.shape
    )
    log_surface = row_basis @ coefficients.reshape(len(degrees), -1) @ column_basis.T
    return np.exp(log_surface).astype(np.float32)


def _ignores_mask(
    frames: NDArray[np.float32], masks: NDArray[np.float32], step: int, selected: NDArray[np.bool_]
) -> bool:
    """Return whether the `selected` readings stay constant where the mask should change them."""
    spectrum = fit_optics(frames / np.nanmax(frames), masks, step).spectrum.astype(np.float32)
    response = measure(np.broadcast_to(spectrum, (*masks.shape[1:], len(spectrum))), masks, step)
    # Rows two apart, because a mask cell often covers two rows.
    response_changes, frame_changes = (
        images[:, 2:] - images[:, :-2] for images in (response, frames)
    )
    pairs = selected[:, 2:] & selected[:, :-2]
    if np.count_nonzero(pairs) < _MIN_CLIPPED_COUNT:
        return False
    expected, observed = response_changes[pairs], frame_changes[pairs]
    correlation = (
        expected @ observed / (np.linalg.norm(expected) * np.linalg.norm(observed) + 1e-30)
    )
    return bool(
        correlation < _MAX_MASK_CORRELATION
        and expected.std() > _MIN_RESPONSE_VARIATION * response_changes.std()
    )

"""Clusters of similar spectra, by k-means."""

import numpy as np

from instrument.analysis.bands import AnalysisError, get_pixels, sample_pixels, select_valid_bands
from instrument.analysis.maps import AnalysisMap, create_class_layer
from instrument.analysis.registry import MapTool, ToolParameter
from instrument.analysis.tools.classify import find_maxima
from instrument.core.cube import Cube
from instrument.reports.colour import get_palette_colour

_SAMPLE_SIZE = 2048


def compute_cluster_map(cube: Cube, cluster_count: int) -> AnalysisMap:
    """Label each pixel with its nearest cluster, numbered from 1 in order of brightness.

    The centres are fitted to a fixed sample of the pixels, so a cube always gives the same map.
    Label 0 marks pixels with NaN. A cube with fewer distinct spectra gives fewer clusters.
    """
    from sklearn.cluster import KMeans

    bands, warnings = select_valid_bands(cube)
    pixels = get_pixels(cube.values, bands)
    sample = sample_pixels(pixels, _SAMPLE_SIZE)
    sample = sample[np.isfinite(sample).all(axis=1)]
    if not len(sample):
        raise AnalysisError("k-means needs pixels with a value in every band, and found none.")
    signatures = np.einsum("nb,b->n", sample, np.sqrt(np.arange(1.0, 1 + sample.shape[1])))
    cluster_count = min(cluster_count, len(np.unique(signatures)))
    centres = (
        KMeans(cluster_count, n_init=1, max_iter=40, random_state=0).fit(sample).cluster_centers_
    )
    centres = centres[np.argsort(centres.sum(axis=1))].astype(pixels.dtype)
    scores = centres @ pixels.T
    scores -= (centres**2).sum(axis=1, keepdims=True) / 2
    labels, maxima = find_maxima(scores)
    image = ((labels + 1) * np.isfinite(maxima)).reshape(cube.values.shape[:2])
    legend = [(f"Cluster {index + 1}", get_palette_colour(index)) for index in range(cluster_count)]
    details = {
        "centres": centres.tolist(),
        "centre_wavelengths_nm": cube.wavelengths_nm[bands].tolist(),
    }
    layer = create_class_layer("Cluster", image, legend)
    return AnalysisMap(cube, (layer,), warnings=warnings, details=details)


TOOL = MapTool(
    "kmeans",
    "k-means",
    "Clusters of similar spectra, found without references.",
    compute_cluster_map,
    (ToolParameter("cluster_count", "Clusters", "The number of clusters.", int, 6, (2, 64)),),
)

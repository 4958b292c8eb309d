import numpy as np
import pytest
from scipy import ndimage

from instrument.acquisition.alignment import create_alignment_pattern
from instrument.analysis.frame_quality import (
    compute_focus_score,
    compute_frame_quality,
    sample_line_profile,
)


def create_frame(blur_px, counts=2000):
    signal = ndimage.gaussian_filter(
        create_alignment_pattern("Checkerboard", (240, 240)) * 1.0, blur_px
    )
    return np.random.default_rng(0).poisson(30 + counts * signal).astype(np.uint16)


def test_focus_falls_with_blur_and_ignores_exposure_and_noise():
    scores = [compute_focus_score(create_frame(blur_px)) for blur_px in (0.5, 0.7, 1, 2, 4)]
    assert scores == sorted(scores, reverse=True)
    assert compute_focus_score(create_frame(1, counts=60)) == pytest.approx(scores[2], rel=0.05)
    assert compute_focus_score(create_frame(1, counts=0)) == 0


def test_saturation_and_histogram():
    quality = compute_frame_quality(np.array([[0, 255], [128, 255]], np.uint16), 8)
    assert quality.saturated_fraction == 0.5
    assert list(np.flatnonzero(quality.histogram)) == [0, 64, 127]


def test_a_profile_is_nan_beyond_the_frame():
    profile = sample_line_profile(
        np.arange(12, dtype=np.uint16).reshape(3, 4), (1.5, -0.5), (1.5, 4.5)
    )
    assert profile == pytest.approx([np.nan, 4, 5, 6, 7, np.nan], nan_ok=True)

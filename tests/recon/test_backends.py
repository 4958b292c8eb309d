from dataclasses import replace

import numpy as np
import pytest

from recon import BACKENDS, ReconError, Reconstructor, Unsupported
from recon.backends import BUILT_IN_BACKENDS, get_backend, require_support
from recon.model_registry import MODELS, get_shipped_weights_path
from recon.physics.forward import measure
from tests.support.backend_plugin import install_toy_backend
from tests.support.cubes import make_half_open_masks, make_wavelengths

MASKS = make_half_open_masks(2, 24, 40)
FRAMES = measure(np.full((24, 40, 9), 300, np.float32), MASKS, 2)


@pytest.fixture
def plugins(tmp_path):
    invalid_entry_points = {
        "broken": "no_such_package:BACKEND",
        "mistyped": "cassi_toy_backend:create_solver",
        "ann": "cassi_toy_backend:BACKEND",
    }
    with install_toy_backend(tmp_path, invalid_entry_points):
        yield


def create_reconstructor(backend, **options):
    return Reconstructor(backend, wavelengths_nm=make_wavelengths(9), step=2, **options)


def test_every_model_has_shipped_weights_and_labels_are_unique():
    assert all(get_shipped_weights_path(name).is_file() for name in MODELS)
    assert len({backend.label for backend in BUILT_IN_BACKENDS.values()}) == len(BUILT_IN_BACKENDS)


def test_plugin_returns_a_cube_in_the_unit_of_the_frames(plugins):
    frames = FRAMES.copy()
    frames[0, 5, 20] = np.nan
    cube = create_reconstructor("toy", smoothing_px=1)(frames, MASKS)
    assert cube.dtype == np.float32
    np.testing.assert_allclose(cube, np.full((24, 40, 9), 300), rtol=1e-3)


def test_plugin_weights_are_identified_by_content(plugins, tmp_path):
    (tmp_path / "lab.onnx").write_bytes(b"abc")
    reconstructor = create_reconstructor("toy", weights=tmp_path / "lab.onnx")
    assert reconstructor.weights_id == "lab-ba7816bf8f01"
    with pytest.raises(ReconError, match=r"absent\.onnx"):
        create_reconstructor("toy", weights=tmp_path / "absent.onnx")


def test_unsupported_error_lists_the_backends_that_apply(plugins):
    with pytest.raises(Unsupported, match=r"at most 8 shots, got 9.*: ann, .*tv\.$"):
        require_support("toy", 28, 2, 9)
    with pytest.raises(Unsupported, match=r"one shot, got 2.*rnd, tv, toy\.$"):
        require_support("sswr", 28, 2, 2)


def test_invalid_plugin_affects_only_callers_that_select_it(plugins):
    assert BACKENDS["ann"] is BUILT_IN_BACKENDS["ann"]
    assert get_backend("toy").label == "Toy back-projection"
    with pytest.raises(ReconError, match=r"'broken'.*no_such_package"):
        create_reconstructor("broken")
    with pytest.raises(ReconError, match=r"expected a recon\.Backend, got function"):
        create_reconstructor("mistyped")
    BACKENDS["moved"] = replace(BACKENDS["toy"], solver="cassi_toy_backend:absent")
    with pytest.raises(ReconError, match=r"'moved'.*cannot be imported"):
        create_reconstructor("moved")


@pytest.mark.parametrize(
    ("cube", "expected_message"),
    [(np.ones((9, 24, 40)), r"expected \(24, 40, 9\)"), (np.full((24, 40, 9), np.nan), "finite")],
)
def test_invalid_plugin_output_is_rejected(plugins, monkeypatch, cube, expected_message):
    monkeypatch.setattr("cassi_toy_backend.create_solver", lambda **_: lambda frames, masks: cube)
    with pytest.raises(ReconError, match=expected_message):
        create_reconstructor("toy")(FRAMES, MASKS)

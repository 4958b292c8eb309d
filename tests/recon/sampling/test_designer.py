import numpy as np
import pytest

from recon import DESIGNS, MaskDesigner, ReconError
from recon.model_registry import MODELS
from recon.physics.forward import measure
from recon.sampling.designs import is_adaptive_design, is_direct_design
from tests.support.cubes import make_blob_cube, make_wavelengths

CODED_DESIGNS = [design for design in DESIGNS if not DESIGNS[design].is_direct]


def create_designer(design, shape=(45, 83), **options):
    return MaskDesigner(design, wavelengths_nm=make_wavelengths(12), step=2, shape=shape, **options)


def acquire_masks(designer, scene_seed=0, gain=1.0):
    cube, frames, masks = make_blob_cube(*designer.shape, 12, scene_seed), [], []
    for _ in range(designer.shots):
        masks.append(designer.next_mask(frames, masks))
        frames.append(gain * measure(cube, masks[-1][None], 2)[0])
    return np.stack(masks)


@pytest.mark.parametrize("design", CODED_DESIGNS)
@pytest.mark.parametrize("shots", [2, 3, 8])
def test_masks_are_binary_distinct_and_repeatable(design, shots):
    masks = acquire_masks(create_designer(design, shots=shots))
    assert masks.shape == (shots, 45, 83)
    assert set(np.unique(masks)) == {0, 1}
    assert len(np.unique(masks, axis=0)) == shots
    assert np.array_equal(masks, acquire_masks(create_designer(design, shots=shots)))
    assert not np.array_equal(masks, acquire_masks(create_designer(design, shots=shots, seed=1)))


@pytest.mark.parametrize("design", CODED_DESIGNS)
def test_a_single_shot_is_half_open(design):
    assert acquire_masks(create_designer(design, shots=1)).mean() == pytest.approx(0.5, abs=0.03)


def test_complementary_masks_open_each_cell_once():
    assert (acquire_masks(create_designer("complementary", shots=5)).sum(0) == 1).all()


@pytest.mark.parametrize("design", CODED_DESIGNS)
def test_only_adaptive_masks_depend_on_the_scene_and_none_on_its_unit(design):
    designer = create_designer(design)
    masks, other_scene = acquire_masks(designer), acquire_masks(designer, scene_seed=1)
    assert np.array_equal(masks[0], other_scene[0])
    depends_on_scene = not np.array_equal(masks[1], other_scene[1])
    assert depends_on_scene == designer.adaptive == DESIGNS[design].is_adaptive
    assert np.array_equal(masks, acquire_masks(designer, gain=1024))


@pytest.mark.parametrize("design", ["learned", "adaptive"])
@pytest.mark.parametrize("shots", [2, 4, 8])
def test_later_trained_masks_transmit_no_more_than_the_first(design, shots):
    first, *later = acquire_masks(create_designer(design, (128, 160), shots=shots)).mean((1, 2))
    assert first == pytest.approx(0.5, abs=0.02)
    assert all(0.3 < open_fraction < first + 0.02 for open_fraction in later)


@pytest.mark.parametrize("gain", [0, np.nan])
def test_a_dark_or_saturated_frame_still_gets_a_next_mask(gain):
    assert 0.1 < acquire_masks(create_designer("adaptive"), gain=gain)[1].mean() < 0.9


def test_invalid_arguments_are_rejected():
    with pytest.raises(ReconError, match="Choose one of: random"):
        create_designer("hadamard")
    designer = create_designer("adaptive")
    mask, frame = designer.next_mask([], []), np.ones((45, 105))
    for frames, masks, expected_message in [
        ([], [mask], "same length"),
        ([frame] * 2, [mask] * 2, "All 2 shots"),
        ([frame[:, 1:]], [mask], "do not fit"),
    ]:
        with pytest.raises(ReconError, match=expected_message):
            designer.next_mask(frames, masks)


@pytest.mark.parametrize(("name", "design"), DESIGNS.items())
def test_registry_flags_match_behaviour(name, design):
    designer = create_designer(name, shots=3)
    assert designer.adaptive == design.is_adaptive == is_adaptive_design(name)
    assert (designer.shots != 3) == design.is_direct == is_direct_design(name)
    assert (name in MODELS) == design.is_trained
    other = MaskDesigner(name, wavelengths_nm=[450, 650], step=1, shape=designer.shape, shots=3)
    assert np.array_equal(other.masks(), designer.masks()) != design.needs_calibration


@pytest.mark.parametrize("name", [None, "fixed"])
def test_unregistered_designs_have_no_flags(name):
    assert not is_direct_design(name) and not is_adaptive_design(name)

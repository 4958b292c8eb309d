import numpy as np
import pytest
import torch
from scipy import ndimage

from recon.networks.unfolded import Unfolded
from recon.physics.forward import measure
from recon.training.apertures import CalibratedBenchParameters, MeasuredMask
from recon.training.blur import apply_gaussian_blur, compute_line_spread
from recon.training.geometry import BatchGeometry, draw_geometry
from recon.training.measurement_simulation import draw_batch
from recon.training.photographs import lift_photograph
from recon.training.scenes import SceneDataset
from recon.training.spectral_augmentation import GRID_NM, create_resampling_matrix
from tests.support.cubes import make_blob_cube, make_half_open_masks, make_wavelengths

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def scenes():
    return SceneDataset([make_blob_cube(40, 56, len(GRID_NM))], None, 0, CPU)


@pytest.mark.parametrize("fixed_mask", [None, make_half_open_masks(1, 50, 70)[0]])
@pytest.mark.parametrize("seed", range(5))
def test_simulated_frames_approximate_the_forward_model(scenes, seed, fixed_mask):
    bench = CalibratedBenchParameters(make_wavelengths(11), 3, 2, 0.9, 0.02, 0.001, fixed_mask)
    rng, bench = np.random.default_rng(seed), bench if seed % 2 else None
    geometry = draw_geometry(rng, Unfolded.limits, Unfolded.crop_shapes, bench)
    batch = draw_batch(rng, scenes, 9, geometry, bench)
    errors = []
    for cube, frames, masks, spectrum, line, _ in zip(
        batch.cubes, *batch.measurements, strict=True
    ):
        ideal = ndimage.convolve1d(measure(cube.numpy(), masks.numpy(), batch.step), line)
        errors.append(np.nanmean(abs(frames.numpy() - ideal)) / ideal.mean())
        assert 0 <= masks.min() <= masks.max() < 1.0001
        assert spectrum.mean() == pytest.approx(1, 1e-5)
    assert np.median(errors) < 0.12


def test_a_measured_mask_is_used_by_its_fraction_of_single_shots(scenes):
    mask = MeasuredMask(np.full((40, 70), 0.37, np.float32), 0.6)
    for shot_count, expected in ((1, 0.6), (2, 0)):
        geometry = BatchGeometry(28, 2, shot_count, (16, 32))
        batch = draw_batch(np.random.default_rng(0), scenes, 150, geometry, None, mask)
        is_measured = ((batch.measurements.masks[:, 0, :8, :16] - 0.37).abs() < 1e-4).all((1, 2))
        assert is_measured.float().mean() == pytest.approx(expected, abs=0.1)


def test_a_lifted_photograph_keeps_its_colours():
    rng = np.random.default_rng(0)
    image = np.array([[[0.4, 0.4, 0.4], [0.6, 0.1, 0.1], [0.1, 0.1, 0.6]]])
    grey, red, blue = lift_photograph(rng, image, rng.uniform(0.5, 1, (90, 31)), CPU)[0].numpy()
    assert grey == pytest.approx(0.4, abs=0.06)
    assert red[GRID_NM == 620] > 3 * red[GRID_NM == 450]
    assert blue[GRID_NM == 450] > 3 * blue[GRID_NM == 620]


def test_crops_are_contiguous_and_cover_all_orientations():
    rows, columns = np.mgrid[:256, :384].astype(np.float32)
    ramp = ((rows + 3 * columns) / 1500)[..., None].repeat(len(GRID_NM), 2)
    crops = SceneDataset([ramp], None, 0, CPU).draw_crops(
        np.random.default_rng(0), 150, (16, 192), 4
    )
    orientations = set()
    for image in crops.cubes.sum(3).numpy():
        row_slope, column_slope = image[-1, 0] - image[0, 0], image[0, -1] - image[0, 0]
        plane = (
            image[0, 0]
            + row_slope * np.linspace(0, 1, 16)[:, None]
            + column_slope * np.linspace(0, 1, 192)
        )
        if np.allclose(image, plane, atol=0.003 * image.max()):  # False for collages.
            orientations.add(
                (row_slope > 0, column_slope > 0, abs(row_slope / 15) > abs(column_slope / 191))
            )
    assert len(orientations) == 8


def test_each_image_gets_its_own_blur():
    images, sigmas = (
        torch.from_numpy(make_half_open_masks(6, 20, 30)).view(3, 2, 20, 30),
        [0, 0.5, 1.3],
    )
    blurred = apply_gaussian_blur(images, torch.tensor(sigmas).view(3, 1, 1, 1))
    for image, sigma, actual in zip(images, sigmas, blurred, strict=True):
        expected = ndimage.gaussian_filter(image, sigma, mode="nearest", axes=(1, 2))
        assert np.allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("step", "weights"), [(1, [1]), (2, [1 / 4, 1 / 2, 1 / 4]), (3, [1 / 3, 1 / 3, 1 / 3])]
)
def test_line_spread_spans_one_column_or_one_step(step, weights):
    sharp, uniform = compute_line_spread(step, torch.tensor([[0.0], [1.0]]))
    assert sharp[step // 2] == sharp.sum() == 1
    assert uniform.tolist() == pytest.approx(weights)


def test_resampling_interpolates_and_holds_the_ends():
    from_nm, values = np.array([400, 450, 600, 610.0]), np.array([3, 1, 4, 2.0])
    to_nm = np.random.default_rng(0).uniform(380, 640, (2, 30))
    assert np.allclose(
        values @ create_resampling_matrix(from_nm, to_nm), np.interp(to_nm, from_nm, values)
    )

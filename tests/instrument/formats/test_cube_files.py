from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import spectral
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import loadmat, savemat

from instrument.core.cube import Cube, Provenance, find_missing_voxels
from instrument.errors import InstrumentError
from instrument.formats.cubes.readers import read_cube, read_provenance
from instrument.formats.cubes.writers import CUBE_SUFFIXES, write_cube
from instrument.formats.limits import FormatError
from instrument.storage import StorageError

WAVELENGTHS_NM = np.array([450.5, 500, 560.25, 650])
VALUES = np.random.default_rng(0).random((4, 6, 4), np.float32)  # as many rows as bands
PROVENANCE = Provenance(
    source="C:\\new\\run 1",
    calibration="c1",
    backend="ann",
    weights="w1",
    simulated=True,
    sample="Blätter {1}, 5 µm\nbands = 3",
    notes="}\r\nwavelength = {1, 2}",
    warnings=("One, two", "Three"),
    details={"shots": 2, "exposure_us": 1500.0},
    camera_model="acA1920-155um",
    camera_serial="40012345",
)
METADATA = {"temperature_c": 21.5, "bands": "ünï {x}", "cube": 2**70, "1 a": [1, None], "shots": 9}
CUBE = Cube(
    VALUES,
    WAVELENGTHS_NM,
    "counts/ms",
    PROVENANCE,
    missing=VALUES > 0.9,
    std=VALUES / 7,
    fwhm_nm=np.array([5, 6, 7.5, 9]),
    metadata=METADATA,
    error_model={"lengths_px": [1.5, 8.0]},
)


@pytest.mark.parametrize("suffix", [*CUBE_SUFFIXES, ".NPZ"])
def test_cube_round_trips(tmp_path, suffix):
    path = tmp_path / f"cube{suffix}"
    assert CUBE.save(str(path)) == path
    loaded = read_cube(path)
    np.testing.assert_array_equal(loaded.values, VALUES)
    np.testing.assert_array_equal(loaded.wavelengths_nm, WAVELENGTHS_NM)
    np.testing.assert_array_equal(loaded.missing, CUBE.missing)
    np.testing.assert_array_equal(loaded.std, CUBE.std)
    np.testing.assert_array_equal(loaded.fwhm_nm, CUBE.fwhm_nm)
    assert (loaded.metadata, loaded.error_model) == (METADATA, CUBE.error_model)
    assert (loaded.unit, loaded.provenance) == (CUBE.unit, PROVENANCE)

    with pytest.raises(StorageError, match="overwrite=True"):
        write_cube(replace(CUBE, values=VALUES + 1), path)
    np.testing.assert_array_equal(read_cube(path).values, VALUES)
    write_cube(replace(CUBE, missing=None, std=None), path, overwrite=True)
    assert read_cube(path).missing is read_cube(path).std is None
    assert not list(tmp_path.glob("cube.*.*"))


@pytest.mark.parametrize("suffix", [".hdr", ".mat", ".npz", ".tif"])
@pytest.mark.parametrize("index", [np.s_[:1], np.s_[:, :1], np.s_[:1, :1], np.s_[:, :, :1]])
def test_axes_of_length_one_round_trip(tmp_path, suffix, index):
    values = VALUES[index]
    cube = Cube(values, WAVELENGTHS_NM[: values.shape[2]], "", std=values / 2)
    loaded = read_cube(cube.save(tmp_path / f"cube{suffix}"))
    np.testing.assert_array_equal(loaded.values, values, strict=True)
    np.testing.assert_array_equal(loaded.std, values / 2, strict=True)


@pytest.mark.parametrize("suffix", [".hdr", ".mat", ".npz", ".tif"])
def test_format_1_fixture_loads(suffix):
    cube = read_cube(Path(__file__).parents[2] / f"fixtures/cubes-format-1/cube{suffix}")
    expected = np.arange(96).reshape(4, 6, 4) / 8
    np.testing.assert_array_equal(cube.values, expected)
    np.testing.assert_array_equal(cube.missing, expected > 11)
    np.testing.assert_array_equal(cube.wavelengths_nm, WAVELENGTHS_NM)
    assert (cube.unit, cube.std, cube.metadata) == ("counts/ms", None, {})
    assert (cube.provenance.sample, cube.provenance.simulated) == ("Blätter {1}", True)
    assert (cube.provenance.warnings, cube.provenance.details) == (("One, two",), {"shots": 2})


def test_absent_companion_file_is_a_warning(tmp_path):
    CUBE.save(tmp_path / "cube.hdr")
    (tmp_path / "cube.hdr.std.tif").unlink()
    cube = read_cube(tmp_path / "cube.hdr")
    assert cube.std is None
    assert "cube.hdr.std.tif was not found" in cube.provenance.warnings[-1]


def test_save_rejects_unknown_suffix(tmp_path):
    with pytest.raises(InstrumentError, match=r"\.hdr, \.mat"):
        CUBE.save(tmp_path / "cube.jpg")


def test_xarray_selection_keeps_labels():
    array = CUBE.to_xarray()
    assert array.dims == ("y", "x", "wavelength")
    assert (array.units, array.temperature_c, array.camera_serial) == (
        "counts/ms",
        21.5,
        "40012345",
    )
    band = array.sel(wavelength=555, method="nearest")
    np.testing.assert_array_equal(band, VALUES[..., 2])
    np.testing.assert_array_equal(band.uncertainty, CUBE.std[..., 2])
    assert band.fwhm == 7.5


def test_cube_is_selected_by_wavelength_count_or_key(tmp_path):
    variables = {"rad": np.ones((6, 7, 5)), "rgb": np.zeros((6, 7, 3)), "bands": np.arange(5) + 450}
    savemat(tmp_path / "a.mat", variables)
    assert read_cube(tmp_path / "a.mat").values.shape == (6, 7, 5)
    savemat(tmp_path / "a.mat", variables | {"reflectance": np.full((6, 7, 5), 0.5)})
    with pytest.raises(FormatError, match="`key`"):
        read_cube(tmp_path / "a.mat")
    assert read_cube(tmp_path / "a.mat", key="reflectance").values.max() == 0.5


@pytest.mark.parametrize(
    ("wavelengths", "expected_nm"),
    [
        ("400:100:700", [400, 500, 600, 700]),
        ("4000:1000:7000A", [400, 500, 600, 700]),
        ([410, 420, 430, 450], [410, 420, 430, 450]),
        ("400:700", np.linspace(400**-2, 700**-2, 4) ** -0.5),
    ],
)
def test_wavelengths_label_a_bare_array(tmp_path, wavelengths, expected_nm):
    values = np.random.default_rng(0).random((9, 8, 4), np.float32)
    np.save(tmp_path / "a.npy", values)
    tifffile.imwrite(tmp_path / "a.tif", values.transpose(2, 0, 1), photometric="minisblack")
    for name in ("a.npy", "a.tif"):
        cube = read_cube(tmp_path / name, wavelengths)
        np.testing.assert_array_equal(cube.values, values)
        np.testing.assert_allclose(cube.wavelengths_nm, expected_nm)


def test_third_party_readers_open_exports(tmp_path):
    for suffix in (".hdr", ".mat", ".npz", ".tif"):
        write_cube(CUBE, tmp_path / f"cube{suffix}")
    image = spectral.open_image(str(tmp_path / "cube.hdr"))
    np.testing.assert_array_equal(image.read_bands(range(4)), VALUES)
    assert image.bands.centers == WAVELENGTHS_NM.tolist()
    assert image.bands.bandwidths == CUBE.fwhm_nm.tolist()
    with tifffile.TiffFile(tmp_path / "cube.tif") as file:
        properties = file.imagej_metadata["Properties"]
    for fields in (image.metadata, properties):
        names = ("temperature_c", "exposure_us", "camera_serial", "shots", "metadata_shots")
        assert [fields[name] for name in names] == ["21.5", "1500.0", "40012345", "2", "9"]
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "cube.tif"), VALUES.transpose(2, 0, 1))
    with np.load(tmp_path / "cube.npz") as archive:
        for variables in (archive, loadmat(tmp_path / "cube.mat")):
            np.testing.assert_array_equal(variables["cube"], VALUES)
            np.testing.assert_array_equal(variables["std"], CUBE.std)
            assert variables["temperature_c"].item() == 21.5
            assert variables["camera_model"].item() == "acA1920-155um"
            assert variables["wavelengths_nm"].ravel().tolist() == WAVELENGTHS_NM.tolist()


@given(text=st.text(st.sampled_from("{}\n\r=;,\\ \"'éλ\0\x85ax1")))
def test_envi_header_escapes_any_text(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "text.hdr"
    write_cube(
        Cube(VALUES, WAVELENGTHS_NM, "", Provenance(sample=text, notes="end")), path, overwrite=True
    )
    assert read_provenance(path) == Provenance(sample=text.strip(" "), notes="end")


def test_envi_data_file_is_replaced_only_if_identical(tmp_path):
    write_cube(CUBE, tmp_path / "cube.hdr")
    (tmp_path / "cube.hdr").unlink()
    with pytest.raises(StorageError, match=r"cube\.img"):
        write_cube(replace(CUBE, values=VALUES + 1), tmp_path / "cube.hdr")
    write_cube(CUBE, tmp_path / "cube.hdr")
    np.testing.assert_array_equal(read_cube(tmp_path / "cube.hdr").values, VALUES)


def test_external_envi_cube_is_scaled_and_sorted(tmp_path):
    header = {
        "wavelength": WAVELENGTHS_NM[::-1] / 1000,
        "wavelength units": "Micrometers",
        "reflectance scale factor": 10000,
    }
    stored = np.round(10000 * VALUES[..., ::-1]).astype(np.uint16)
    spectral.envi.save_image(str(tmp_path / "a.hdr"), stored, interleave="bil", metadata=header)
    cube = read_cube(tmp_path / "a.hdr")
    np.testing.assert_allclose(cube.wavelengths_nm, WAVELENGTHS_NM)
    np.testing.assert_allclose(cube.values, VALUES, atol=1e-4)


def test_only_conventional_band_counts_have_default_wavelengths(tmp_path):
    savemat(tmp_path / "kaist.mat", {"img": np.ones((5, 6, 28))})
    cube = read_cube(tmp_path / "kaist.mat")
    assert cube.wavelengths_nm[[0, -1]].tolist() == [453.3, 648.1]
    assert "convention" in cube.provenance.assumptions[0]
    np.save(tmp_path / "bare.npy", VALUES)
    with pytest.raises(FormatError, match="one wavelength for each"):
        read_cube(tmp_path / "bare.npy")


def test_cave_directory_reads_as_reflectance(tmp_path):
    for band in range(31):
        plane = np.full((3, 4), band * 257, np.uint16)
        Image.fromarray(plane).save(tmp_path / f"toy_ms_{band + 1:02d}.png")
    Image.new("RGBA", (4, 3), (30, 30, 30, 255)).save(tmp_path / "toy_ms_31.png")
    cube = read_cube(tmp_path)
    np.testing.assert_allclose(cube.values[1, 2], np.arange(31) / 255, rtol=1e-6)
    assert cube.wavelengths_nm[[0, -1]].tolist() == [400, 700]


def test_missing_reading_marks_one_voxel_per_band():
    frames = np.zeros((2, 3, 12))
    assert find_missing_voxels(frames, 3, 2) is None
    frames[1, 2, 5] = np.nan
    assert np.argwhere(find_missing_voxels(frames, 3, 2)).tolist() == [
        [2, 1, 2],
        [2, 3, 1],
        [2, 5, 0],
    ]

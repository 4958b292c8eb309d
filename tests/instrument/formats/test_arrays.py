import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from scipy.sparse import csc_array

from instrument.formats.arrays import list_arrays
from instrument.formats.limits import FormatError, require_size_within_limit
from tests.support.external_frames import STACK_KINDS, WRITERS, save_array

VALUES = np.random.default_rng(0).integers(0, 255, (5, 6, 7), np.uint8)
OVERSIZED_SHAPE = (100_000, 100_000)


def load_images(path):
    return [array.load() for array in list_arrays(path) if len(array.shape) > 1]


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_round_trips(tmp_path, kind):
    for values in [VALUES[0], VALUES] if kind in STACK_KINDS else [VALUES[0]]:
        (loaded,) = load_images(save_array(tmp_path, values.ndim, values, kind))
        np.testing.assert_array_equal(loaded, values)


def write_oversized_npy(file):
    header = {"descr": "<f4", "fortran_order": False, "shape": OVERSIZED_SHAPE}
    np.lib.format.write_array_header_1_0(file, header)


def write_oversized_header(path):
    """Write a small file whose header declares an oversized image."""
    match path.name:
        case "a.npy":
            with path.open("wb") as file:
                write_oversized_npy(file)
        case "a.npz":
            with zipfile.ZipFile(path, "w") as archive, archive.open("a.npy", "w") as file:
                write_oversized_npy(file)
        case "v5.mat":
            savemat(path, {"a": VALUES[0]})
            path.write_bytes(
                path.read_bytes().replace(
                    struct.pack("<ii", 6, 7), struct.pack("<ii", *OVERSIZED_SHAPE)
                )
            )
        case "v73.mat":
            with h5py.File(path, "w", userblock_size=512) as file:
                file.create_dataset("a", OVERSIZED_SHAPE, "f4", chunks=(64, 64))
        case "a.tif":
            tifffile.imwrite(path, VALUES[0], metadata=None)
            with tifffile.TiffFile(path, mode="r+b") as file:
                for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
                    file.pages.first.tags[tag].overwrite(OVERSIZED_SHAPE[0])
        case "a.png":
            Image.fromarray(VALUES[0]).save(path)
            png = path.read_bytes()
            header = b"IHDR" + struct.pack(">ii", *OVERSIZED_SHAPE) + png[24:29]
            path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        case "a.hdr":
            path.write_text("ENVI\nsamples = 100000\nlines = 100000\nbands = 1\n")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "v5.mat", "v73.mat", "a.tif", "a.png", "a.hdr"])
def test_oversized_header_is_rejected_before_allocation(tmp_path, name):
    write_oversized_header(tmp_path / name)
    with pytest.raises(FormatError, match="size limit"):
        load_images(tmp_path / name)


def test_size_limit_accepts_large_sensors():
    for shape in [(24, 5120, 5120), (2048, 2448, 200), (1000, 660, 714), (8192, 8192)]:
        require_size_within_limit(shape, "This")
    with pytest.raises(FormatError, match="8193 x 8192"):
        require_size_within_limit((8193, 8192), "This")


def test_pickles_and_external_datasets_are_ignored(tmp_path):
    np.savez(tmp_path / "a.npz", objects=np.array([[{}, {}], [{}, {}]]))
    (tmp_path / "other").write_bytes(bytes(4))
    with h5py.File(tmp_path / "a.mat", "w") as file:
        file.create_dataset("a", (2, 2), "u1", external=[(tmp_path / "other", 0, 4)])
    assert list_arrays(tmp_path / "a.npz") == list_arrays(tmp_path / "a.mat") == []


def test_unusable_file_error_names_the_cause(tmp_path):
    Image.fromarray(VALUES[..., :3]).save(tmp_path / "colour.png")
    savemat(tmp_path / "complex.mat", {"a": VALUES * 1j})
    (tmp_path / "a.jpg").touch()
    (tmp_path / "empty.mat").touch()
    save_array(tmp_path, "lone", VALUES, "bsq.hdr").with_suffix(".img").unlink()
    save_array(tmp_path, "short", VALUES, "bsq.hdr").with_suffix(".img").write_bytes(b"12")
    for name, expected_message in {
        "colour.png": "colour image",
        "complex.mat": "real numbers",
        "a.jpg": "Use one of",
        "empty.mat": "damaged",
        "absent.npy": "does not exist",
        "lone-bsq.hdr": "no data file",
        "short-bsq.hdr": "shorter than",
    }.items():
        with pytest.raises(FormatError, match=expected_message):
            load_images(tmp_path / name)


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("data_type", [0, 8, 14, 200])
def test_invalid_matlab_data_type_is_an_error_and_not_a_crash(tmp_path, is_compressed, data_type):
    path = tmp_path / "a.mat"
    savemat(path, {"a": VALUES[0]})
    header, element = path.read_bytes()[:128], path.read_bytes()[128:]
    element = element.replace(struct.pack("<II", 2, 42), struct.pack("<II", data_type, 42))
    if is_compressed:
        element = struct.pack("<II", 15, len(zlib.compress(element))) + zlib.compress(element)
    path.write_bytes(header + element)
    with pytest.raises(FormatError, match=r"a\.mat.*invalid data type"):
        load_images(path)


def test_sparse_mask_loads_unless_its_indices_are_damaged(tmp_path):
    path = tmp_path / "a.mat"
    savemat(path, {"a": csc_array(np.eye(4))})
    np.testing.assert_array_equal(load_images(path)[0], np.eye(4))
    pointers, damaged = (np.array(p, "<i4").tobytes() for p in (range(5), [0, 2**30, 0, 0, 0]))
    path.write_bytes(path.read_bytes().replace(pointers, damaged))
    with pytest.raises(FormatError, match="damaged"):
        load_images(path)


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("samples")
    paths = [save_array(directory, "a", VALUES[0], kind) for kind in WRITERS]
    return [(path, path.read_bytes()) for path in paths]


@given(fraction=st.floats(0, 1, exclude_max=True))
def test_truncated_file_never_returns_wrong_values(sample_files, fraction):
    for path, content in sample_files:
        path.write_bytes(content[: int(fraction * len(content))])
        try:
            loaded = load_images(path)
        except FormatError as error:
            assert path.stem in str(error)
        else:
            assert all(np.array_equal(values, VALUES[0]) for values in loaded), path

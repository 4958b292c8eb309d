"""A small external bench, and its files as other programs write them."""

import h5py
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from scipy.io import savemat
from spectral.io import envi

from recon.physics.forward import measure

SHAPE, BAND_COUNT, STEP = (96, 104), 6, 2
WAVELENGTHS_NM = np.array([460.0, 490, 520, 560, 600, 640])


def make_scene(seed=0, shape=SHAPE):
    """Return a smooth cube that is brighter in the red, so that reversed bands are detected."""
    smooth = ndimage.gaussian_filter(
        np.random.default_rng(seed).random((*shape, BAND_COUNT)), (8, 8, 2)
    )
    return (smooth - smooth.min()) / np.ptp(smooth) * np.linspace(0.3, 1, BAND_COUNT)


def make_random_masks(shot_count=1, seed=0, shape=SHAPE):
    return (np.random.default_rng(seed).random((shot_count, *shape)) < 0.5).astype(np.uint8)


def render_frames(cube, masks):
    """Return frames of integers below 255, which every format stores exactly."""
    frames = measure(cube.astype(np.float32), masks.astype(np.float32), STEP)
    return np.round(60 * frames).astype(np.uint8)


def make_shifted_layers(mask, band_count=BAND_COUNT, step=STEP):
    """Return `mask` in the layout of the published `mask_3d_shift`."""
    padded = np.pad(mask, ((0, 0), (0, step * (band_count - 1))))
    return np.stack([np.roll(padded, step * band, axis=1) for band in range(band_count)], axis=2)


def _write_mat73(path, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["data"] = values.T
        file["data"].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def _write_pages(path, values):
    for page in values.reshape(-1, *values.shape[-2:]):
        tifffile.imwrite(path, page, append=True)


def _write_envi(path, values, **options):
    envi.save_image(str(path), np.atleast_3d(values), **options)


WRITERS = {
    "v5.mat": lambda path, a: savemat(path, {"data": a.astype(float), "gain": 2, "note": "text"}),
    "zipped.MAT": lambda path, a: savemat(path, {"data": a}, False, do_compression=True),
    "v73.mat": lambda path, a: _write_mat73(path, a.astype(float)),
    "plain.npy": lambda path, a: np.save(path, np.asfortranarray(a, ">f4")),
    "named.npz": lambda path, a: np.savez_compressed(path, data=a, steps=np.arange(3)),
    "8bit.tif": lambda path, a: tifffile.imwrite(path, a, photometric="minisblack"),
    "16bit.tiff": lambda path, a: _write_pages(path, a.astype(np.uint16)),
    "float.tif": lambda path, a: tifffile.imwrite(path, a.astype("f4"), photometric="minisblack"),
    "bsq.hdr": lambda path, a: _write_envi(path, a.astype(np.int16), interleave="bsq", byteorder=1),
    "bil.hdr": lambda path, a: _write_envi(
        path, a.astype(np.float32), interleave="bil", ext=".raw"
    ),
    "lzw.tif": lambda path, a: Image.fromarray(a).save(path, compression="tiff_lzw"),
    "rgb.tif": lambda path, a: Image.fromarray(a).convert("RGB").save(path),
    "8bit.png": lambda path, a: Image.fromarray(a).save(path),
    "16bit.png": lambda path, a: Image.fromarray(a.astype(np.uint16)).save(path),
    "rgba.png": lambda path, a: Image.fromarray(a).convert("RGBA").save(path),
    "palette.bmp": lambda path, a: Image.fromarray(a).convert("P").save(path),
}
STACK_KINDS = list(WRITERS)[:10]


def save_array(directory, name, values, kind="plain.npy"):
    path = directory / f"{name}-{kind}"
    WRITERS[kind](path, values)
    return path

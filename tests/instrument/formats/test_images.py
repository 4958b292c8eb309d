"""Image files must read exactly, or raise an error that names the cause."""

import struct

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from instrument.formats.arrays import list_arrays
from instrument.formats.external.gamma import load_linear_image
from instrument.formats.limits import FormatError
from instrument.formats.raw import open_raw_frame

RNG = np.random.default_rng(0)
STACK = RNG.integers(0, 4096, (7, 10, 12), np.uint16)
IMAGE = STACK[0]
OPAQUE = np.full_like(IMAGE, 65535)


def load_image(path, **keywords):
    (array,) = list_arrays(path)
    return array.load(**keywords)


@pytest.mark.parametrize("channels", [[IMAGE] * 3, [IMAGE, OPAQUE], [IMAGE] * 3 + [OPAQUE]])
def test_16_bit_multichannel_image_keeps_low_byte(tmp_path, channels):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.dstack(channels)))
    np.testing.assert_array_equal(load_image(tmp_path / "a.png"), IMAGE)
    options = {"photometric": "rgb" if len(channels) > 2 else "minisblack", "compression": "lzw"}
    options["extrasamples"] = ["unassalpha"] * (len(channels) != 3)
    tifffile.imwrite(tmp_path / "a.tif", np.dstack(channels), planarconfig="contig", **options)
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif"), IMAGE)


@pytest.mark.parametrize("planar_config", ["contig", "separate"])
def test_colour_tiff_is_not_three_frames(tmp_path, planar_config):
    rgb = STACK[:3].transpose(1, 2, 0)
    stored = rgb if planar_config == "contig" else STACK[:3]
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig=planar_config)
    with pytest.raises(FormatError, match="colour image"):
        load_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif", allow_colour=True), rgb)


@pytest.mark.parametrize("options", [{"imagej": True}, {"metadata": None, "compression": "zlib"}])
@pytest.mark.parametrize("fraction", [0.25, 0.5, 0.7])
def test_truncated_stack_is_rejected(tmp_path, options, fraction):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, STACK, **options)
    path.write_bytes(path.read_bytes()[: int(fraction * STACK.nbytes) + 300])
    with pytest.raises(FormatError, match="truncated"):
        load_image(path)


def test_imagej_stack_with_one_directory_reads_every_page(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, imagej=True, truncate=True)
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif"), STACK)


def test_imagej_signed_offset_is_applied(tmp_path):
    signed = IMAGE.astype(int) - 300
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    stored = (signed + 32768).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=metadata)
    np.testing.assert_array_equal(load_image(tmp_path / "a.tif"), signed)
    tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, metadata=metadata | {"cf": 4})
    with pytest.raises(FormatError, match="non-linear ImageJ calibration"):
        load_image(tmp_path / "a.tif")


def test_inverted_and_palette_tiffs_give_intensities(tmp_path):
    grey, path = (IMAGE >> 4).astype(np.uint8), tmp_path / "a.tif"
    tifffile.imwrite(path, 255 - grey, photometric="miniswhite", metadata=None)
    np.testing.assert_array_equal(load_image(path), grey)
    palette = np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))
    tifffile.imwrite(path, 255 - grey, colormap=palette)
    np.testing.assert_array_equal(load_image(path), grey)
    tifffile.imwrite(path, grey > 99)
    np.testing.assert_array_equal(load_image(path), grey > 99)


@pytest.mark.parametrize(
    ("chunk", "content", "gamma"),
    [(b"gAMA", struct.pack(">I", 50000), "2"), (b"sRGB", b"\0", "srgb")],
)
def test_declared_gamma_must_be_confirmed(tmp_path, chunk, content, gamma):
    linear = (IMAGE + 300.0) / 4400
    encoded = linear**0.5 if gamma == "2" else 1.055 * linear ** (1 / 2.4) - 0.055
    stored, info = np.round(65535 * encoded).astype(np.uint16), PngImagePlugin.PngInfo()
    info.add(chunk, content)
    Image.fromarray(stored).save(tmp_path / "a.png", pnginfo=info)
    (array,) = list_arrays(tmp_path / "a.png")
    with pytest.raises(FormatError, match=r"declares (gamma 2|sRGB).*`gamma`"):
        load_linear_image(array, None)
    np.testing.assert_allclose(load_linear_image(array, gamma), 65535 * linear, atol=2)
    np.testing.assert_array_equal(load_linear_image(array, "1"), stored)
    Image.fromarray(255 * (IMAGE > 2000).astype(np.uint8)).save(tmp_path / "a.png", pnginfo=info)
    assert load_linear_image(list_arrays(tmp_path / "a.png")[0], None).max() == 255


@pytest.mark.parametrize(
    ("pixel_format", "bit_depth"),
    [("Mono8", 8), ("Mono12", 12), ("Mono10p", 10), ("Mono12p", 12), ("Mono12Packed", 12)],
)
def test_raw_formats_agree_with_pylon(tmp_path, pixel_format, bit_depth):
    from instrument.devices.basler.binding import pylon

    pixel_type = getattr(pylon, f"PixelType_{pixel_format.replace('Packed', 'packed')}")
    content = RNG.integers(0, 256, 10 * 12 * pylon.BitPerPixel(pixel_type) // 8, np.uint8)
    if pixel_format == "Mono12":
        content[1::2] &= 0x0F
    (tmp_path / "a.raw").write_bytes(content.tobytes())
    image, converter = pylon.PylonImage(), pylon.ImageFormatConverter()
    image.AttachMemoryView(content.data, pixel_type, 12, 10, 0)
    converter.OutputPixelFormat = pylon.PixelType_Mono16
    converter.OutputBitAlignment.Value = "MsbAligned"
    expected = converter.Convert(image).GetArray() >> (16 - bit_depth)
    is_ambiguous = pixel_format in ("Mono12p", "Mono12Packed")
    frame = open_raw_frame(tmp_path / "a.raw", (10, 12), pixel_format if is_ambiguous else None)
    np.testing.assert_array_equal(frame.load(), expected)


@pytest.mark.parametrize(
    ("shape", "pixel_format", "expected_message"),
    [
        (None, None, "`raw_shape`"),
        ((10, 12), None, "Mono12p or Mono12Packed"),
        ((10, 13), None, "11.08 bits"),
        ((10, 12), "Mono8", "not Mono8"),
    ],
)
def test_ambiguous_raw_file_is_rejected(tmp_path, shape, pixel_format, expected_message):
    (tmp_path / "a.raw").write_bytes(bytes(180))
    with pytest.raises(FormatError, match=expected_message):
        open_raw_frame(tmp_path / "a.raw", shape, pixel_format)

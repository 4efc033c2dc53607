import io
import os
import struct
import warnings
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from handrot import ImageError
from handrot._opencv import cv2
from handrot.images import as_tensor, find_images, to_rgb

RGB = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
GREY = RGB[..., 0]
RGBA = np.dstack([RGB, GREY])


def encoded(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, kind, **options
    )
    return file.getvalue()


def png_header(width, height):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT")


COLOUR_FORMS = {
    "rgba": RGBA,
    "uint16": RGB.astype(np.uint16) * 257,
    "big-endian uint16": (RGB.astype(np.uint16) * 257).astype(">u2"),
    "float16": (RGB / 255).astype(np.float16),
    "float64": RGB / 255,
    "fortran order": np.asfortranarray(RGB),
    "flipped": RGB[::-1, ::-1].copy()[::-1, ::-1],
    "reversed channels": RGB[..., ::-1].copy()[..., ::-1],
    "strided": RGB.repeat(2, 1)[:, ::2],
    "tensor": torch.from_numpy(RGB).permute(2, 0, 1),
    "planar tensor": torch.from_numpy(RGBA).permute(2, 0, 1).contiguous(),
    "tensor with a gradient": (torch.from_numpy(RGB).permute(2, 0, 1) / 255).requires_grad_(),
    "pil": Image.fromarray(RGB),
    "png with alpha": encoded(RGBA, "PNG"),
    "16-bit png": cv2.imencode(".png", RGB[..., ::-1].astype(np.uint16) * 257)[1].tobytes(),
    "webp": encoded(RGB, "WEBP", lossless=True),
    "tiff": encoded(RGB, "TIFF", compression="tiff_lzw"),
    "bmp": bytearray(encoded(RGB, "BMP")),
    "open file": io.BytesIO(encoded(RGB, "PNG")),
}
GREY_FORMS = {
    "array": GREY,
    "one channel": GREY[..., None],
    "broadcast": np.broadcast_to(GREY[..., None], RGB.shape),
    "tensor": torch.from_numpy(GREY.copy())[None],
    "16-bit png": encoded(GREY.astype(np.uint16) * 257, "PNG"),
    "png with alpha": encoded(RGBA[..., ::3].copy(), "PNG"),
    "float tiff": encoded(GREY / np.float32(255), "TIFF"),
}


@pytest.mark.parametrize("form", COLOUR_FORMS)
def test_every_colour_form_gives_the_same_pixels(form):
    rgb = to_rgb(COLOUR_FORMS[form])
    assert rgb.dtype == np.uint8 and rgb.flags.c_contiguous
    np.testing.assert_array_equal(rgb, RGB)


@pytest.mark.parametrize("form", GREY_FORMS)
def test_every_grey_form_gives_the_same_pixels(form):
    np.testing.assert_array_equal(to_rgb(GREY_FORMS[form]), np.dstack([GREY] * 3))


def test_bgr_applies_to_arrays_and_not_to_files():
    for image in (
        RGB[..., ::-1],
        RGB[..., ::-1].copy(),
        RGBA[..., [2, 1, 0, 3]],
        encoded(RGB, "PNG"),
    ):
        np.testing.assert_array_equal(to_rgb(image, "bgr"), RGB)


def test_palette_with_transparency():
    palette = Image.fromarray(RGB).quantize(16)
    data = encoded(palette, "PNG", transparency=bytes(range(16)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(to_rgb(data), palette.convert("RGB"))


@pytest.mark.parametrize("mode, progressive", [("RGB", False), ("RGB", True), ("CMYK", False)])
def test_jpeg_equals_pillow(scene, mode, progressive):
    data = encoded(Image.fromarray(scene).convert(mode), "JPEG", progressive=progressive)
    np.testing.assert_array_equal(to_rgb(data), to_rgb(Image.open(io.BytesIO(data))))
    assert np.abs(to_rgb(data) - scene.astype(int)).mean() < 2


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(RGB, kind, exif=exif)
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert shown.shape == ((34, 21, 3) if orientation > 4 else RGB.shape)
    np.testing.assert_array_equal(to_rgb(data), shown)
    np.testing.assert_array_equal(to_rgb(Image.open(io.BytesIO(data))), shown)


def test_any_file_name(tmp_path):
    names = ["a.PNG", "sub/mislabelled.Jpg", "手 é [1].png"]
    for name in [*names, "no suffix", "._a.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encoded(RGB, "PNG"))
        np.testing.assert_array_equal(to_rgb(str(tmp_path / name)), RGB)
    assert find_images(tmp_path) == [tmp_path / name for name in names]


@pytest.mark.parametrize(
    "image, cause",
    [
        (b"", "empty"),
        (np.zeros((0, 5, 3), np.uint8), "empty"),
        (b"hello, this is text", "not a JPEG"),
        (np.full((4, 4, 3), np.nan), "NaN"),
        (RGB.astype(np.float32), "divide by 255"),
        (RGB / 128 - 1, "0 to 1"),
        (RGB.astype(np.int64), "int64"),
        (RGB.astype(np.uint16), "no value over 255"),
        (RGB.transpose(2, 0, 1), "channels-first"),
        (torch.from_numpy(RGB), "channels-last"),
        (RGB[None], "detect_many"),
        (RGB[..., :2], r"\(21, 34, 2\)"),
        (RGB.ravel(), "shape"),
        (png_header(20000, 20000), "limit of 300 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(image, cause):
    with pytest.raises(ImageError, match=cause):
        to_rgb(image)


def test_a_200_megapixel_photo_is_within_the_limit():
    with pytest.raises(ImageError, match="truncated"):
        to_rgb(png_header(16320, 12240))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP"])
@settings(max_examples=25, derandomize=True, deadline=None)
@given(share=st.floats(0.01, 0.9))
def test_a_truncated_file_is_an_error(kind, share):
    data = encoded(RGB, kind)
    with warnings.catch_warnings(), pytest.raises(ImageError):
        warnings.simplefilter("ignore")
        to_rgb(data[: int(len(data) * share)])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF"])
def test_a_damaged_file_gives_pixels_or_an_image_error(kind):
    data, rng, errors = encoded(RGB, kind), np.random.default_rng(0), 0
    for start in [*range(0, 64, 8), *rng.integers(0, len(data), 40)]:
        damaged = data[:start] + bytes(len(data[start : start + 40])) + data[start + 40 :]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                assert to_rgb(damaged).ndim == 3
        except ImageError:
            errors += 1
    assert errors


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_a_fifo_is_refused_without_waiting_for_a_writer(tmp_path):
    os.mkfifo(tmp_path / "a.jpg")
    with pytest.raises(OSError, match=r"pipe.*a\.jpg"):
        to_rgb(tmp_path / "a.jpg")


def test_read_only_arrays_are_viewed_without_a_copy_or_a_warning(scene):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert as_tensor(scene).data_ptr() == scene.ctypes.data

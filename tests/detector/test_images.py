import io
import os
import struct
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from handrot import ImageError
from handrot._opencv import cv2
from handrot.images import as_tensor, find_images, image_size, to_rgb, write_image

RGB = np.random.default_rng(0).integers(0, 256, (21, 34, 3), np.uint8)
GREY = RGB[..., 0]
RGBA = np.dstack([RGB, GREY])
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])
BACKDROP = 115


def encoded(image, kind, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, kind, **options
    )
    return file.getvalue()


def deep(pixels, suffix=".png"):
    """Pillow cannot write 16-bit colour."""
    return cv2.imencode(suffix, pixels[..., [2, 1, 0, 3][: pixels.shape[2]]])[1].tobytes()


def both_ways(data):
    return to_rgb(data), to_rgb(Image.open(io.BytesIO(data)))


def chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def png_header(width, height):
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
    "png with alpha": encoded(OPAQUE, "PNG"),
    "16-bit png with alpha": deep(OPAQUE.astype(np.uint16) * 257),
    "16-bit png": deep(RGB.astype(np.uint16) * 257),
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
    "png with alpha": encoded(OPAQUE[..., ::3].copy(), "PNG"),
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


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_camera_data_in_the_low_bits_of_uint16(bits):
    noise = np.random.default_rng(1).integers(0, 1 << (bits - 8), RGB.shape, np.uint16)
    data = RGB.astype(np.uint16) << (bits - 8) | noise
    tensor = torch.from_numpy(data).permute(2, 0, 1)
    for rgb in (
        to_rgb(data),
        to_rgb(tensor),
        *both_ways(deep(data)),
        *both_ways(deep(data, ".tif")),
    ):
        np.testing.assert_array_equal(rgb, RGB)
    for kind in ("PNG", "TIFF"):
        for rgb in both_ways(encoded(data[..., 0], kind)):
            np.testing.assert_array_equal(rgb[..., 0], GREY)


def test_a_dark_16_bit_picture_is_never_clipped_or_darkened():
    for step in (256, 257):
        np.testing.assert_array_equal(to_rgb((RGB // 20).astype(np.uint16) * step), RGB // 20)
    assert not to_rgb(np.zeros((4, 4), np.uint16)).any()
    for largest in (3, 255, 256, 1023, 1024, 4096, 16384):
        ramp = np.arange(largest + 1, dtype=np.uint16)[None]
        shown = to_rgb(ramp)[0, :, 0].astype(int)
        assert set(np.diff(shown)) == ({0, 1} if largest > 255 else {1})
        assert (shown >= ramp[0] >> 8).all()


def test_partly_transparent_pixels_are_blended_with_grey():
    share = GREY[..., None] / 255
    files = [encoded(RGBA, "PNG"), encoded(RGBA, "TIFF"), encoded(RGBA, "WEBP", lossless=True)]
    for data in [*files, deep(RGBA.astype(np.uint16) * 257)]:
        for rgb in both_ways(data):
            np.testing.assert_allclose(rgb, RGB * share + BACKDROP * (1 - share), atol=1)


@pytest.mark.parametrize("form", ["palette png", "palette gif", "grey", "16-bit grey", "colour"])
def test_one_transparent_colour_is_hidden(form):
    picture = {
        "grey": Image.fromarray(GREY),
        "16-bit grey": Image.fromarray(GREY.astype(np.uint16) * 257),
        "colour": Image.fromarray(RGB),
    }.get(form) or Image.fromarray(RGB).quantize(16)
    key, expected = picture.getpixel((0, 0)), to_rgb(picture).copy()
    expected[(np.atleast_3d(picture) == key).all(2)] = BACKDROP
    data = encoded(picture, "GIF" if "gif" in form else "PNG", transparency=key)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(both_ways(data), [expected] * 2)


def test_palette_with_transparency():
    palette = Image.fromarray(RGB).quantize(16)
    data = encoded(palette, "PNG", transparency=bytes([0] + [255] * 15))
    expected = np.where(np.atleast_3d(palette) == 0, BACKDROP, palette.convert("RGB"))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        np.testing.assert_array_equal(to_rgb(data), expected)


@pytest.mark.parametrize("mode, progressive", [("RGB", False), ("RGB", True), ("CMYK", False)])
def test_jpeg_equals_pillow(scene, mode, progressive):
    data = encoded(Image.fromarray(scene).convert(mode), "JPEG", progressive=progressive)
    np.testing.assert_array_equal(to_rgb(data), to_rgb(Image.open(io.BytesIO(data))))
    assert np.abs(to_rgb(data) - scene.astype(int)).mean() < 2


def assert_shown(data, shown, folder):
    np.testing.assert_array_equal(both_ways(data), [shown] * 2)
    (folder / "picture").write_bytes(data)
    assert image_size(folder / "picture") == shown.shape[1::-1]


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(kind, orientation, tmp_path):
    data = encoded(RGB, kind, exif=turned(orientation))
    shown = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert shown.shape == ((34, 21, 3) if orientation > 4 else RGB.shape)
    assert_shown(data, shown, tmp_path)


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_xmp_orientation_counts_unless_exif_has_one(kind, tmp_path):
    stored, xmp = to_rgb(encoded(RGB, kind)), b'<rdf:Description tiff:Orientation="6"/>'
    assert_shown(encoded(RGB, kind, xmp=xmp), np.rot90(stored, -1), tmp_path)
    assert_shown(encoded(RGB, kind, xmp=xmp, exif=turned(1)), stored, tmp_path)


@pytest.mark.parametrize("data", [encoded(RGB, "PNG"), deep(RGB.astype(np.uint16) * 4)], ids=len)
def test_an_orientation_after_the_pixels_of_a_png(data, tmp_path):
    xmp = b"iTXtXML:com.adobe.xmp\0\0\0\0\0<tiff:Orientation>6</tiff:Orientation>"
    for body in (xmp, b"eXIf" + turned(6).tobytes()[6:]):
        assert_shown(data[:-12] + chunk(body) + data[-12:], np.rot90(RGB, -1), tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_damaged_exif_is_ignored(tmp_path):
    for exif in (b"Exif\0\0not a directory", turned(6).tobytes()[:20], turned(9)):
        assert_shown(encoded(RGB, "JPEG", exif=exif), to_rgb(encoded(RGB, "JPEG")), tmp_path)


def test_a_heic_photo_is_turned_once(tmp_path):
    """Stored as 96x64 with a red top left quarter on blue, and turned as an iPhone does it."""
    path = Path(__file__).with_name("turned.heic")
    rgb = to_rgb(path)
    assert rgb.shape == (96, 64, 3) and image_size(path) == (64, 96)
    np.testing.assert_allclose(rgb[24, [16, 48]], [[0, 0, 255], [255, 0, 0]], atol=8)
    assert find_images(path.parent) == [path]
    with pytest.raises(ImageError, match="damaged"):
        to_rgb(path.read_bytes()[:-40])


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_jpeg_past_the_limit_of_pillow_is_read(mode, tmp_path, monkeypatch):
    path = tmp_path / "large.jpg"
    Image.fromarray(RGB).convert(mode).save(path, exif=turned(6))
    expected = to_rgb(path)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    np.testing.assert_array_equal(to_rgb(path), expected)
    assert image_size(path) == (21, 34)


def test_the_size_of_a_huge_jpeg_is_read_or_refused_from_its_header(tmp_path):
    data, path = bytearray(encoded(RGB, "JPEG")), tmp_path / "huge.jpg"
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 12240, 16320)
    path.write_bytes(data)
    assert image_size(path) == (16320, 12240)
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 20000, 20000)
    path.write_bytes(data)
    for read in (image_size, to_rgb):
        with pytest.raises(ImageError, match="limit of 300 megapixels"):
            read(path)


def test_a_picture_that_does_not_fit_on_the_disk_is_an_error(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError):
            write_image(tmp_path / "a.jpg", RGB)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not any(tmp_path.iterdir())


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
        (encoded(GREY.astype(np.int32) - 9, "TIFF"), "0 to 65535"),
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

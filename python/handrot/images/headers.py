"""What an encoded image says before its pixels: the format, the size and the orientation."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from PIL import ExifTags, Image, JpegImagePlugin

from handrot.images.checks import ImageError, check_size

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PNG_ORIENTATION_CHUNKS = (b"eXIf", b"XML:com.adobe.xmp", b"Raw profile type exif")


@contextmanager
def decoder_errors(name: str) -> Iterator[None]:
    """Whatever goes wrong in the block is an ImageError that names the picture."""
    try:
        yield
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from None
    except (Image.DecompressionBombError, MemoryError) as error:
        raise ImageError(f"{name}: too large to decode ({str(error) or 'no memory'})") from error
    except Exception as error:  # each decoder has errors of its own
        raise ImageError(f"{name}: cannot be decoded, truncated or damaged ({error})") from error


def open_picture(file: IO[bytes]) -> Image.Image:
    """Read the header only. Image.open would refuse the photos of a 200-megapixel phone."""
    signature = file.read(16)
    if not signature:
        raise ImageError("the data is empty")
    file.seek(0)
    if signature[4:8] == b"ftyp" and not _is_avif(file):
        import pi_heif

        if pi_heif.is_supported(signature):
            return pi_heif.HeifImageFile(file)
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.preinit()
        if name not in Image.OPEN:
            Image.init()
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(signature) is True:
            try:
                return reader(file, "")
            except Image.DecompressionBombError:
                if name != "JPEG":
                    raise
                return _open_large_jpeg(file)
    raise ImageError("not a JPEG, PNG, HEIC, WebP, TIFF, BMP, GIF or AVIF image")


def orientation(picture: Any) -> int:
    """EXIF's number, 1 to 8, taken from XMP if EXIF has none. Viewers ignore a damaged one."""
    # Asking a PNG would decode it.
    if (
        picture.format == "PNG"
        and getattr(picture, "tile", None)
        and not _png_has_metadata(picture.fp)
    ):
        return 1
    try:
        number = picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, TypeError, struct.error):
        return 1
    return int(number) if number in range(1, 9) else 1


def shown_size(file: IO[bytes], name: str) -> tuple[int, int]:
    """The width and height of what `decode` would return."""
    with decoder_errors(name):
        picture = open_picture(file)
        width, height = picture.size
        check_size(width, height)
        if tags := getattr(picture, "tag_v2", None):  # Pillow may have turned a TIFF's size
            width, height = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]
        return (height, width) if orientation(picture) > 4 else (width, height)


def _is_avif(file: IO[bytes]) -> bool:
    """HEIC and AVIF may both begin with the brand "mif1", and list their own after it."""
    brands = file.read(64)
    file.seek(0)
    return b"avif" in brands or b"avis" in brands


def _open_large_jpeg(file: IO[bytes]) -> Image.Image:
    """Pillow's limit belongs to the whole program, so it is shown a header of one pixel instead.

    `check_size` still applies handrot's own limit.
    """
    file.seek(0)
    data, at = bytearray(file.read()), 2
    while data[at + 1] not in _JPEG_FRAME_MARKERS:
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    height, width = struct.unpack_from(">HH", data, at + 5)
    struct.pack_into(">HH", data, at + 5, 1, 1)
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    picture.fp, picture._size = file, (width, height)
    return picture


def _png_has_metadata(file: IO[bytes]) -> bool:
    """Whether a chunk, before or after the pixels, may hold an orientation."""
    file.seek(8)
    while len(start := file.read(32)) == 32:
        if any(mark in start[4:] for mark in _PNG_ORIENTATION_CHUNKS):
            return True
        file.seek(int.from_bytes(start[:4], "big") + 12 - 32, os.SEEK_CUR)
    return False

"""Encoded images and PIL images, decoded as a viewer shows them."""

from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from handrot._opencv import cv2
from handrot.images.checks import ImageError, check_size
from handrot.images.pixels import from_array

_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")


def decode(source: IO[bytes] | Image.Image, name: str) -> np.ndarray:
    try:
        picture = source if isinstance(source, Image.Image) else _open(source)
        check_size(*picture.size)
        if picture is not source and picture.format == "JPEG" and picture.mode == "RGB":
            return _decode_colour_jpeg(source)
        picture.load()
        if picture.getexif().get(ExifTags.Base.Orientation, 1) != 1:
            picture = ImageOps.exif_transpose(picture)
        if picture.mode == "I":
            picture = picture.convert("I;16")
        elif picture.mode not in ("RGB", "RGBA", "L", "F") and not picture.mode.startswith("I;16"):
            picture = picture.convert("RGBA")
        return from_array(np.asarray(picture), "rgb")
    except ImageError as error:
        raise ImageError(f"{name}: {error}") from None
    except Exception as error:  # each decoder has errors of its own
        raise ImageError(f"{name}: cannot be decoded, truncated or damaged ({error})") from error


def _open(file: IO[bytes]) -> Image.Image:
    """Read the header only. Image.open would refuse the photos of a 200-megapixel phone."""
    signature = file.read(16)
    if not signature:
        raise ImageError("the data is empty")
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.preinit()
        if name not in Image.OPEN:
            Image.init()
        reader, accepts = Image.OPEN[name]
        if accepts and accepts(signature) is True:
            file.seek(0)
            return reader(file, "")
    raise ImageError("not a JPEG, PNG, WebP, TIFF, BMP or AVIF image")


def _decode_colour_jpeg(file: Any) -> np.ndarray:
    """Pillow's pixels in half the time, without the copy that it makes while holding the GIL."""
    file.seek(0)
    rgb = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_COLOR_RGB)
    if rgb is None:
        raise OSError("the JPEG data is incomplete")
    return rgb

"""Encoded images and PIL images, decoded as a viewer shows them."""

from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from handrot._opencv import cv2
from handrot.images.checks import ImageError, check_size
from handrot.images.headers import decoder_errors, open_picture, orientation
from handrot.images.pixels import from_array

# What the networks see outside a picture. Both dark and light cut-outs stand out against it.
_BACKDROP = (115, 115, 115)
# The codes of cv2.flip for each EXIF orientation. From 5 on, a transposition comes first.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def decode(source: IO[bytes] | Image.Image, name: str) -> np.ndarray:
    with decoder_errors(name):
        picture = source if isinstance(source, Image.Image) else open_picture(source)
        check_size(*picture.size)
        if picture is not source and picture.format in ("JPEG", "MPO") and picture.mode == "RGB":
            # Pillow's pixels in half the time, without the copy that it makes holding the GIL.
            rgb = _decode_with_opencv(picture, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        elif _is_unread_deep_colour(picture):
            rgb = _decode_deep_colour(picture)
        else:
            rgb = _decode_with_pillow(picture)
        if ExifTags.Base.Orientation in getattr(picture, "tag_v2", ()):
            return rgb  # both decoders turn a TIFF themselves
        return _upright(rgb, orientation(picture))


def _decode_with_opencv(picture: Any, flags: int) -> np.ndarray:
    picture.fp.seek(0)
    pixels = cv2.imdecode(np.frombuffer(picture.fp.read(), np.uint8), flags)
    if pixels is None:
        raise OSError(f"the {picture.format} data is incomplete")
    return pixels


def _is_unread_deep_colour(picture: Any) -> bool:
    """Pillow keeps only the high byte of 16-bit colour, which leaves nothing of 10-bit data."""
    if picture.format not in ("PNG", "TIFF") or picture.mode not in ("RGB", "RGBA"):
        return False
    tiles = getattr(picture, "tile", None)
    if not tiles or picture.tell() or ";16" not in str(tiles[0].args):
        return False
    # OpenCV misreads a TIFF that stores each channel apart.
    return getattr(picture, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration, 1) == 1


def _decode_deep_colour(picture: Image.Image) -> np.ndarray:
    pixels = _decode_with_opencv(picture, cv2.IMREAD_UNCHANGED)
    rgb = from_array(pixels, "bgr")
    if picture.has_transparency_data and pixels.shape[2:] == (4,):
        return _over_backdrop(rgb, (pixels[..., 3] >> 8).astype(np.uint8))
    return rgb


def _decode_with_pillow(picture: Image.Image) -> np.ndarray:
    picture.load()
    if picture.mode == "F" or picture.mode.startswith("I"):
        return _from_deep_grey(np.asarray(picture), picture.info.get("transparency"))
    if picture.has_transparency_data:
        rgba = np.asarray(picture if picture.mode == "RGBA" else picture.convert("RGBA"))
        return _over_backdrop(from_array(rgba, "rgb"), cv2.extractChannel(rgba, 3))
    plain = picture if picture.mode in ("RGB", "L") else picture.convert("RGB")
    return from_array(np.asarray(plain), "rgb")


def _from_deep_grey(grey: np.ndarray, transparent_value: int | None) -> np.ndarray:
    if grey.dtype.kind == "i":
        if grey.min() < 0 or grey.max() > 65535:
            raise ImageError(
                f"an integer image runs from 0 to 65535, got {grey.min()} to {grey.max()}"
            )
        grey = grey.astype(np.uint16)
    rgb = from_array(grey, "rgb")
    if transparent_value is not None:
        rgb[grey == transparent_value] = _BACKDROP
    return rgb


def _over_backdrop(rgb: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    if alpha.min() == 255:
        return rgb
    shown = Image.new("RGB", alpha.shape[::-1], _BACKDROP)
    shown.paste(Image.fromarray(rgb), mask=Image.fromarray(alpha))
    return np.asarray(shown)


def _upright(rgb: np.ndarray, turn: int) -> np.ndarray:
    if turn > 4:
        rgb = cv2.transpose(rgb)
    return cv2.flip(rgb, _FLIPS[turn]) if turn in _FLIPS else rgb

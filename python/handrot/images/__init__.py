"""Pixels in and out."""

from handrot.images.checks import MAX_PIXELS, Color, ImageError
from handrot.images.files import (
    IMAGE_SUFFIXES,
    WRITABLE_SUFFIXES,
    find_images,
    image_size,
    write_image,
)
from handrot.images.inputs import ImageLike, check_is_many, detached, to_rgb
from handrot.images.pixels import as_tensor

__all__ = [
    "IMAGE_SUFFIXES",
    "MAX_PIXELS",
    "WRITABLE_SUFFIXES",
    "Color",
    "ImageError",
    "ImageLike",
    "as_tensor",
    "check_is_many",
    "detached",
    "find_images",
    "image_size",
    "to_rgb",
    "write_image",
]

"""Every accepted form of an image, turned into one: a contiguous (H, W, 3) uint8 RGB array."""

import io
import os

import numpy as np
import torch
from PIL import Image

from handrot.files import open_regular_file
from handrot.images.checks import Color, check_color
from handrot.images.decoding import decode
from handrot.images.pixels import from_array, tensor_as_array

type ImageLike = (
    str | os.PathLike | bytes | bytearray | io.IOBase | np.ndarray | Image.Image | torch.Tensor
)


def to_rgb(image: ImageLike, color: Color = "rgb") -> np.ndarray:
    """The picture as a viewer shows it. The result may share the input's memory.

    `color` is the channel order of an array or tensor; files and PIL images know their own.
    """
    check_color(color)
    if isinstance(image, np.ndarray):
        return from_array(image, color)
    if isinstance(image, torch.Tensor):
        return from_array(tensor_as_array(image), color)
    if isinstance(image, Image.Image):
        return decode(image, getattr(image, "filename", "") or "PIL image")
    if isinstance(image, bytes | bytearray | memoryview):
        return decode(io.BytesIO(image), "encoded image")
    if isinstance(image, str | os.PathLike):
        with open_regular_file(image) as file:
            return decode(file, os.fspath(image))
    if isinstance(image, io.IOBase) and not isinstance(image, io.TextIOBase):
        return decode(io.BytesIO(image.read()), str(getattr(image, "name", "encoded image")))
    hint = ""
    if image is None:
        hint = " (cv2.imread returns None for a file that it cannot read)"
    elif isinstance(image, list | tuple):
        hint = "; pass several to detect_many"
    raise TypeError(
        "an image is a path, encoded bytes, a numpy array, a PIL image or a torch tensor, "
        f"got {type(image).__name__}{hint}"
    )


def detached(image: ImageLike) -> ImageLike:
    """The picture as it is now, for reading later: a video loop may refill or close its frame."""
    if isinstance(image, np.ndarray):
        return image.copy("K")
    if isinstance(image, torch.Tensor):
        return image.detach().clone()
    if isinstance(image, Image.Image):
        return Image.fromarray(to_rgb(image))
    if isinstance(image, io.BufferedIOBase):
        return image.read()
    return bytes(image) if isinstance(image, bytearray | memoryview) else image


def check_is_many(images: object) -> None:
    """A path or an array can be iterated over too, which would give letters or rows."""
    is_one_array = isinstance(images, np.ndarray | torch.Tensor) and images.ndim < 4
    if is_one_array or isinstance(images, str | os.PathLike | bytes | bytearray | Image.Image):
        raise TypeError(
            "expected several images (a list, an iterator or a 4-dimensional batch), "
            f"got a single {type(images).__name__}"
        )

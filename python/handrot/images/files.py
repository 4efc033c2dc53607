"""Image files on disk: finding, measuring and writing them."""

import io
import os
from pathlib import Path

import numpy as np
from PIL import Image

from handrot.files import open_regular_file, walk, write_atomically
from handrot.images.headers import shown_size

WRITABLE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
IMAGE_SUFFIXES = WRITABLE_SUFFIXES | {".heic", ".heif", ".hif"}


def find_images(folder: str | os.PathLike) -> list[Path]:
    """The image files in a folder and its subfolders, by the rules of `files.walk`."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return list(map(Path, walk(folder, IMAGE_SUFFIXES)))


def image_size(path: str | os.PathLike) -> tuple[int, int]:
    """The width and height of `to_rgb(path)`, from the file's header."""
    with open_regular_file(path) as file:
        return shown_size(file, os.fspath(path))


def write_image(path: str | os.PathLike, rgb: np.ndarray) -> None:
    """Save an RGB array in the format that the suffix names, either whole or not at all."""
    # Writing to a file itself, Pillow takes a short write on a full disk for a whole one.
    encoded = io.BytesIO()
    encoded.name = os.fspath(path)
    Image.fromarray(rgb).save(encoded, quality=92, compress_level=1)
    write_atomically(path, encoded.getvalue())

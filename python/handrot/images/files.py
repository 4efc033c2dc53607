"""Image files on disk: finding them and writing them."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

from handrot.files import walk

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)


def find_images(folder: str | os.PathLike) -> list[Path]:
    """The image files in a folder and its subfolders, by the rules of `files.walk`."""
    if not Path(folder).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return list(map(Path, walk(folder, IMAGE_SUFFIXES)))


def write_image(path: str | os.PathLike, rgb: np.ndarray) -> None:
    """Save an RGB array in the format that the suffix names."""
    Image.fromarray(rgb).save(path, quality=92, compress_level=1)

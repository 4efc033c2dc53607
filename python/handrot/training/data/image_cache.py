"""The training pictures, decoded once as far as memory allows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from handrot._opencv import cv2
from handrot.images import to_rgb
from handrot.parallel import map_ahead, usable_cores
from handrot.training.ranks import ranks_on_this_machine

MAX_STORED_SIDE = 1280
MEMORY_SHARE = 0.25


class StoredImage(NamedTuple):
    rgb: np.ndarray
    scale: float
    """Stored pixels for each pixel of the file."""


def decode(path: Path) -> StoredImage:
    rgb = to_rgb(path)
    height, width = rgb.shape[:2]
    scale = MAX_STORED_SIDE / max(height, width)
    if scale >= 1:
        return StoredImage(rgb, 1.0)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return StoredImage(cv2.resize(rgb, size, interpolation=cv2.INTER_AREA), scale)


def spare_memory() -> int:
    """The bytes that one rank may fill with pictures."""
    import psutil

    return int(MEMORY_SHARE * psutil.virtual_memory().available / ranks_on_this_machine())


class ImageCache:
    """Forked workers share what is kept. Spawned ones start empty, and decode as they go."""

    def __init__(self) -> None:
        self._kept: dict[Path, StoredImage] = {}

    def load(self, paths: Sequence[Path], most_bytes: int, progress: bool = False) -> None:
        """Reads every file, so that a broken one stops the run now and not hours into it."""
        threads = usable_cores()
        decoded = map_ahead(decode, paths, threads, 4 * threads)
        bar = tqdm(decoded, "reading images", len(paths), leave=False, disable=not progress)
        for path, picture in zip(paths, bar, strict=True):
            most_bytes -= picture.rgb.nbytes
            if most_bytes >= 0:
                self._kept[path] = picture

    def __getitem__(self, path: Path) -> StoredImage:
        return self._kept.get(path) or decode(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageCache, ()

"""The pictures that a detector learns from: objects, and scenes without them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from handrot import geometry
from handrot._opencv import cv2
from handrot.formats import DatasetError, Sample, read_dataset
from handrot.images import IMAGE_SUFFIXES, ImageError, ImageLike, find_images
from handrot.sliding.pyramid import to_grey

Pictures = str | os.PathLike | Iterable[ImageLike]

# Objects and scenes are shrunk to these sizes as they are read, which bounds memory and time.
LARGEST_OBJECT_SIDE = 192
LARGEST_SCENE_PIXELS = 1_000_000
CONTEXT = 0.5

_LABEL_SUFFIXES = (".txt", ".mat", ".xml", ".json", ".csv")


@dataclass(frozen=True, eq=False)
class Positive:
    """Grey pixels, and the centre and size of the object in them."""

    pixels: np.ndarray
    center: np.ndarray
    size: np.ndarray


def is_annotated(path: Path) -> bool:
    """Whether this is a dataset with boxes, and not a folder of crops with a stray file in it."""
    if not path.is_dir():
        return path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES
    try:
        return any(len(sample.boxes) for sample in read_dataset(path, split="train"))
    except DatasetError:
        # A dataset with a broken label must fail as one: its photos are not crops.
        stems = {image.stem for image in find_images(path)}
        labels = [file for file in path.rglob("*") if file.suffix.lower() in _LABEL_SUFFIXES]
        if sum(file.stem in stems for file in labels) > len(stems) / 2:
            return True
        return any(
            file.suffix.lower() in (".json", ".csv") and _names_boxes(file) for file in labels
        )


def _names_boxes(file: Path) -> bool:
    return re.search(rb"bbox|x_?min", file.read_bytes(), re.IGNORECASE) is not None


def read_positives(source: Pictures | Iterable[Sample], progress: bool) -> list[Positive]:
    """Each picture is one object, and each box of a Sample is one."""
    if isinstance(source, str | os.PathLike) and is_annotated(Path(source)):
        source = read_dataset(source, split="train")
    positives = []
    for item, grey in _read(source, "positives", progress):
        if isinstance(item, Sample):
            envelopes = geometry.envelope(torch.from_numpy(item.boxes[~item.doubtful]))
            positives += [_cut_out(grey, xyxy) for xyxy in envelopes.numpy()]
        else:
            positives.append(_cut_out(grey, np.array([0, 0, *grey.shape[::-1]])))
    usable = [positive for positive in positives if positive is not None]
    if not usable:
        raise ValueError("the positives hold no box that lies inside its image")
    return usable


def read_scenes(source: Pictures, progress: bool) -> list[np.ndarray]:
    return [
        shrink(grey, (LARGEST_SCENE_PIXELS / grey.size) ** 0.5)
        for _, grey in _read(source, "negatives", progress)
    ]


def shrink(pixels: np.ndarray, factor: float) -> np.ndarray:
    """A smaller copy without aliasing, or the same pixels if `factor` is 1 or more."""
    if factor >= 1:
        return pixels
    size = [max(1, round(side * factor)) for side in pixels.shape[1::-1]]
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)


def _cut_out(grey: np.ndarray, xyxy: np.ndarray) -> Positive | None:
    center, size = (xyxy[:2] + xyxy[2:]) / 2, xyxy[2:] - xyxy[:2]
    if size.min() <= 0 or center.min() < 0 or (center >= grey.shape[::-1]).any():
        return None
    low = np.floor(center - size * (0.5 + CONTEXT)).astype(int).clip(0)
    high = np.ceil(center + size * (0.5 + CONTEXT)).astype(int)
    around = grey[low[1] : high[1], low[0] : high[0]].copy()
    pixels = shrink(around, LARGEST_OBJECT_SIDE / size.max())
    factor = np.divide(pixels.shape, around.shape)[::-1]
    return Positive(pixels, (center - low) * factor, size * factor)


def _read(
    source: Pictures | Iterable[Sample], role: str, progress: bool
) -> Iterator[tuple[ImageLike | Sample, np.ndarray]]:
    """Grey pictures. A file in a folder that does not decode is named and left out."""
    items: list[ImageLike | Sample]
    if isinstance(source, str | os.PathLike):
        folder, items = Path(source), list(find_images(source))
    else:
        folder, items = None, list(source)
    failures = []
    for item in tqdm(items, f"Reading {role}", unit="image", disable=not progress, leave=False):
        try:
            yield item, to_grey(item.image if isinstance(item, Sample) else item)
        except ImageError as error:
            if folder is None:
                raise
            failures.append(str(error))
    if len(failures) == len(items):
        raise ValueError(_nothing_usable(role, folder, failures))
    for failure in failures:
        warnings.warn(f"left out {failure}", stacklevel=2)


def _nothing_usable(role: str, folder: Path | None, failures: list[str]) -> str:
    if folder is None:
        return f"no {role} were given"
    causes = failures or [f"{path} is not an image" for path in sorted(folder.iterdir())]
    return (
        f"{folder} holds no usable image for the {role}: {causes[0] if causes else 'it is empty'}"
    )

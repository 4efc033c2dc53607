"""Reads a HOG detector's training images from folders, lists and datasets."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from handrot import geometry
from handrot.files import walk
from handrot.formats import DatasetError, Sample, read_dataset
from handrot.images import IMAGE_SUFFIXES, ImageError, ImageLike, find_images
from handrot.sliding.examples import LARGEST_SCENE_PIXELS, Positive, cut_out, shrink
from handrot.sliding.pyramid import to_grey

type Images = str | os.PathLike | Iterable[ImageLike]

_LABEL_SUFFIXES = (".txt", ".mat", ".xml", ".json", ".csv")


def is_annotated(path: Path) -> bool:
    """Whether this is a dataset with boxes, and not a folder of crops with a stray file in it."""
    if not path.is_dir():
        return path.is_file() and path.suffix.lower() not in IMAGE_SUFFIXES
    try:
        return any(len(sample.boxes) for sample in read_dataset(path, split="train"))
    except DatasetError:
        # A dataset with a broken label must fail as one: its photos are not crops.
        stems = {image.stem for image in find_images(path)}
        labels = list(map(Path, walk(path, _LABEL_SUFFIXES)))
        if sum(file.stem in stems for file in labels) > len(stems) / 2:
            return True
        return any(
            file.suffix.lower() in (".json", ".csv") and _names_boxes(file) for file in labels
        )


def _names_boxes(file: Path) -> bool:
    return re.search(rb"bbox|x_?min", file.read_bytes(), re.IGNORECASE) is not None


def read_positives(source: Images | Iterable[Sample], progress: bool) -> list[Positive]:
    """Each picture is one object, and each box of a Sample is one."""
    if isinstance(source, str | os.PathLike) and is_annotated(Path(source)):
        source = read_dataset(source, split="train")
    positives = []
    for item, grey in _read(source, "positives", progress):
        if isinstance(item, Sample):
            envelopes = geometry.envelope(item.boxes[~item.doubtful])
            positives += [cut_out(grey, xyxy) for xyxy in envelopes]
        else:
            positives.append(cut_out(grey, np.array([0, 0, *grey.shape[::-1]])))
    usable = [positive for positive in positives if positive is not None]
    if not usable:
        raise ValueError("the positives hold no box that lies inside its image")
    return usable


def read_scenes(source: Images, progress: bool) -> list[np.ndarray]:
    return [
        shrink(grey, (LARGEST_SCENE_PIXELS / grey.size) ** 0.5)
        for _, grey in _read(source, "negatives", progress)
    ]


def _read(
    source: Images | Iterable[Sample], role: str, progress: bool
) -> Iterator[tuple[ImageLike | Sample, np.ndarray]]:
    """Grey pictures. A file in a folder that cannot be read is named and left out."""
    items: list[ImageLike | Sample]
    if isinstance(source, str | os.PathLike):
        folder, items = Path(source), list(find_images(source))
    else:
        folder, items = None, list(source)
    failures = []
    for item in tqdm(items, f"Reading {role}", unit="image", disable=not progress, leave=False):
        try:
            yield item, to_grey(item.image if isinstance(item, Sample) else item)
        except (ImageError, OSError) as error:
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

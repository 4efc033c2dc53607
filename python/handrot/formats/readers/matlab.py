"""The Oxford Hand and EgoHands datasets, whose labels are MATLAB files."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from handrot.formats.readers.labels import Label, Labelled
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, to_numbers
from handrot.images import find_images


def read_oxford(path: Path) -> list[Label]:
    """`boxes` holds corners a to d as 1-based (y, x), with a-b at the wrist."""
    labels = []
    for number, box in enumerate(_load(path, "boxes"), 1):
        with located(f"{path}, box {number}"):
            corners = [to_numbers(getattr(box, corner), 2)[::-1] for corner in "dcba"]
            right = {"L": 0.0, "R": 1.0}.get(str(getattr(box, "handtype", "")))
            labels.append(Label((np.ravel(corners) - 0.5).tolist(), right=right))
    return labels


def read_egohands(path: Path) -> Iterator[Labelled]:
    """`polygons` holds up to four 1-based (x, y) outlines for each frame in the same folder."""
    frames = _load(path, "polygons")
    images = [image for image in find_images(path.parent) if image.parent == path.parent]
    if len(images) != len(frames):
        raise DatasetError(
            f"{path} labels {len(frames)} frames, in order, but its folder has {len(images)} images"
        )
    for number, (image, frame) in enumerate(zip(images, frames, strict=True), 1):
        with located(f"{path}, frame {number}"):
            labels = []
            for name in ("myleft", "myright", "yourleft", "yourright"):
                outline = np.array(to_numbers(np.ravel(getattr(frame, name)))).reshape(-1, 2) - 0.5
                if len(outline):
                    labels.append(Label.around(outline, name))
        yield image, labels


def _load(path: Path, variable: str) -> np.ndarray:
    from scipy.io import loadmat

    try:
        content = loadmat(path, squeeze_me=True, struct_as_record=False)
    except Exception as error:  # scipy raises many kinds on a damaged file
        raise DatasetError(f"{path} is not a readable MATLAB file: {error}") from error
    with located(path):
        return np.ravel(content[variable])

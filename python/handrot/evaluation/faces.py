"""Scores upright boxes by the protocol of the CMU+MIT face benchmark."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import torch

from handrot.evaluation.curves import Curve
from handrot.formats import DatasetError
from handrot.formats.readers.locate import ImageLocator
from handrot.formats.text import located, numbered_lines, to_numbers
from handrot.geometry import box_iou
from handrot.images import find_images
from handrot.sliding import Objects

MATCH_IOU = 0.3
BOX_LIST_NAME = "ground_truth_bboxes.txt"


def read_box_list(
    path: str | os.PathLike, images: str | os.PathLike | None = None
) -> dict[Path, np.ndarray]:
    """Each image's (N, 4) xyxy, from lines of `name left top right bottom`.

    The file counts pixels from 1 and includes the last. Every image under `images`, by default the
    file's folder, is part of the set: one that is not listed shows no object.
    """
    path = Path(path)
    locate = ImageLocator(path, Path(images or path.parent).absolute())
    boxes: dict[Path, list[list[float]]] = {image: [] for image in find_images(locate.root)}
    for place, line in numbered_lines(path):
        with located(place):
            name, *numbers = line.rsplit(maxsplit=4)
            left, top, right, bottom = to_numbers(numbers, 4)
            if right < left or bottom < top:
                raise ValueError("expected left, top, right, bottom, but the box is reversed")
            boxes.setdefault(locate(name), []).append([left - 1, top - 1, right, bottom])
    if not any(boxes.values()):
        raise DatasetError(f"{path} lists no boxes")
    return {image: np.reshape(rows, (-1, 4)) for image, rows in boxes.items()}


def evaluate_objects(
    truth: Mapping[Path, np.ndarray], detections: Iterable[Objects], match_iou: float = MATCH_IOU
) -> Curve:
    """Each detection goes to the box that it overlaps most, and is right if first there."""
    scores, hits = [], []
    for boxes, objects in zip(truth.values(), detections, strict=True):
        objects = objects[np.argsort(-objects.score, kind="stable")]
        right = np.zeros(len(objects), bool)
        if len(boxes):
            iou, nearest = box_iou(torch.tensor(objects.xyxy)[:, None], torch.tensor(boxes)).max(1)
            close = np.flatnonzero(iou.numpy() >= match_iou)
            right[close[np.unique(nearest.numpy()[close], return_index=True)[1]]] = True
        scores.append(objects.score)
        hits.append(right)
    total = sum(map(len, truth.values()))
    return Curve.from_hits(np.concatenate(scores), np.concatenate(hits), total)

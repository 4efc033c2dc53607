"""Label Studio's JSON export: rectangles, polygons and keypoints, in percent of the image."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from handrot import geometry
from handrot.formats.readers.classes import named_as_hands
from handrot.formats.readers.directions import Turn
from handrot.formats.readers.keypoints import landmark_index, landmark_indices
from handrot.formats.readers.labels import Label, Labelled
from handrot.formats.readers.locate import ImageLocator, check_stated_size
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, to_number, to_numbers
from handrot.images import IMAGE_SUFFIXES, image_size
from handrot.skeleton import LANDMARKS

_UPLOAD_PREFIX = re.compile(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)")
_MOSTLY = 0.9

type Region = dict[str, Any]

logger = logging.getLogger(__name__)


def read_label_studio(tasks: list[Any], path: Path, images: Path | None) -> Iterator[Labelled]:
    """A task that nobody has labelled is left out."""
    if not all(isinstance(task, dict) and "data" in task for task in tasks):
        raise DatasetError(
            f'{path} is neither COCO JSON, which has "images" and "annotations", nor '
            'Label Studio\'s full JSON export, whose tasks have "data"'
        )
    with located(path):
        regions = [_regions(task) for task in tasks]
        points = (r for own in regions for r in own or () if _is_keypoint(r))
        indices = _keypoint_indices(tuple(sorted({_name(point) for point in points})))
    locate = ImageLocator(path, images)
    for number, (task, own) in enumerate(zip(tasks, regions, strict=True), 1):
        if own is not None:
            with located(f"{path}, task {task.get('id', number)}"):
                name = _image_name(task["data"])
                labelled = _labelled(locate(name, _UPLOAD_PREFIX.sub("", name)), own, indices)
            yield labelled


def attach_keypoints(labelled: Labelled, landmarks: np.ndarray | None) -> None:
    """Give keypoints to the one box that holds them. With no box at all, they are the label."""
    image, labels = labelled
    if landmarks is None or np.isnan(landmarks).all():
        return
    if not labels:
        labels.append(replace(Label.around(landmarks), landmarks=landmarks))
        return
    holders = [i for i in _hands_among(labels) if labels[i].share_inside(landmarks) >= _MOSTLY]
    if len(holders) == 1:
        labels[holders[0]] = replace(labels[holders[0]], landmarks=landmarks)
    else:
        logger.warning("%s: left out keypoints that do not lie in exactly one hand's box", image)


def _hands_among(labels: list[Label]) -> list[int]:
    names = named_as_hands({label.name for label in labels})
    return [i for i, label in enumerate(labels) if label.name in names or not names]


def _regions(task: dict[str, Any]) -> list[Region] | None:
    """Those of the annotation that is marked as ground truth, or else of the latest."""
    finished = task.get("annotations") or task.get("completions") or ()
    if not (finished := [each for each in finished if not each.get("was_cancelled")]):
        return None
    chosen = max(reversed(finished), key=lambda each: bool(each.get("ground_truth")))
    by_id: dict[Any, Region] = {}
    for number, result in enumerate(chosen["result"]):
        if "value" in result:  # a region's shape and its label may be two results with one id
            region = by_id.setdefault(result.get("id", number), {"id": number, **result})
            region["value"] = region["value"] | result["value"]
    return list(by_id.values())


def _image_name(data: dict[str, Any]) -> str:
    for value in data.values():
        name = str(value).rpartition("?d=")[2].partition("?")[0]
        if Path(name).suffix.lower() in IMAGE_SUFFIXES:
            return name
    raise ValueError("its data names no image file")


def _is_keypoint(region: Region) -> bool:
    return "x" in region["value"] and not region["value"].keys() & {"height", "radiusX"}


def _name(region: Region) -> str:
    names = (value for key, value in region["value"].items() if key.endswith("labels"))
    return str(next(filter(None, names), ["hand"])[0])


def _keypoint_indices(names: tuple[str, ...]) -> dict[str, int]:
    indices = landmark_indices(names) or list(map(landmark_index, names))
    known = {name: index for name, index in zip(names, indices, strict=True) if index >= 0}
    if unknown := [name for name in names if name not in known]:
        logger.warning("left out keypoints that name no hand landmark: %s", ", ".join(unknown))
    return known


def _labelled(image: Path, regions: list[Region], indices: dict[str, int]) -> Labelled:
    scale = np.array(image_size(image)) / 100
    for region in regions:
        if "original_width" in region:
            check_stated_size(image, region["original_width"], region.get("original_height"))
            break
    shapes = {r["id"]: label for r in regions if (label := _shape(r, scale))}
    labels, places = list(shapes.values()), {key: place for place, key in enumerate(shapes)}
    hands: dict[int | None, np.ndarray] = defaultdict(lambda: np.full((LANDMARKS, 2), np.nan))
    for region in filter(_is_keypoint, regions):
        if (name := _name(region)) not in indices:
            continue
        point = to_numbers(region["value"][axis] for axis in "xy") * scale
        place = places.get(region.get("parentID"))
        if place is None and labels:
            place = _holder(labels, point, name)
        if not np.isnan(hands[place][indices[name], 0]):
            raise ValueError(f"a hand has two keypoints {name!r}: drag each under its hand's box")
        hands[place][indices[name]] = point
    for place, landmarks in hands.items():
        if place is None:
            attach_keypoints((image, labels), landmarks)
        else:
            labels[place] = replace(labels[place], landmarks=landmarks)
    return image, labels


def _holder(labels: list[Label], point: np.ndarray, name: str) -> int:
    hands = _hands_among(labels)
    holders = [i for i in hands if len(hands) == 1 or labels[i].share_inside(point[None])]
    if len(holders) != 1:
        raise ValueError(f"the keypoint {name!r} could be any hand's: drag it under its hand's box")
    return holders[0]


def _shape(region: Region, scale: np.ndarray) -> Label | None:
    value = region["value"]
    if "points" in value:
        outline = np.array([to_numbers(point, 2) for point in value["points"]])
        return Label.around(outline * scale, _name(region))
    if "height" not in value:
        return None
    corner, size = (
        np.reshape(to_numbers(value[key] for key in ("x", "y", "width", "height")), (2, 2)) * scale
    )
    degrees = to_number(value.get("rotation") or 0)  # about the top left corner
    center = corner + geometry.rotate(size / 2, geometry.direction_of(np.array(degrees)))
    return Label.turned([*center, *size, degrees], _name(region), False, Turn.HANDLE)

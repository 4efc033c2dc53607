"""COCO JSON: boxes, hand keypoints, COCO-WholeBody's hands, and rotated boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from handrot.formats.readers.directions import Turn
from handrot.formats.readers.keypoints import marked_points, to_landmarks
from handrot.formats.readers.label_studio import attach_keypoints
from handrot.formats.readers.labels import SIDES, Label, Labelled
from handrot.formats.readers.locate import ImageLocator, check_stated_size
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, to_number, to_numbers
from handrot.skeleton import LANDMARKS


def read_coco(content: Any, path: Path, images: Path | None) -> list[Labelled]:
    with located(path):
        if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
            raise DatasetError(f'{path} is not COCO JSON: it needs "images" and "annotations"')
        categories = {str(c["id"]): c for c in content.get("categories") or ()}
        # Roboflow adds a category, named after the project, that is only the others' parent.
        parents = {c.get("supercategory") for c in categories.values()}
        declared = frozenset(
            str(c["name"])
            for c in categories.values()
            if c["name"] not in parents or c["name"] == c.get("supercategory")
        )
        entries, annotations = list(content["images"]), list(content["annotations"])
    locate = ImageLocator(path, images)
    by_id: dict[str, Labelled] = {}
    for index, entry in enumerate(entries):
        with located(f"{path}, images[{index}]"):
            if str(entry["id"]) in by_id:
                raise ValueError(f"the id {entry['id']!r} is used twice")
            image = locate(entry["file_name"])
            check_stated_size(image, entry.get("width"), entry.get("height"))
            by_id[str(entry["id"])] = image, []
    loose = []
    for index, annotation in enumerate(annotations):
        with located(f"{path}, annotations[{index}]"):
            if (image_id := str(annotation["image_id"])) not in by_id:
                raise ValueError(f"no image has the id {image_id}")
            category_id = str(annotation.get("category_id", "hand"))
            category = categories.get(category_id, {"name": category_id})
            # Label Studio writes keypoints apart from their boxes, in a category of their own.
            is_loose = len(categories) > 1 and category["name"] == "default"
            for label in _labels(annotation, category):
                if is_loose and "keypoints" in category:
                    loose.append((by_id[image_id], label.landmarks))
                else:
                    by_id[image_id][1].append(replace(label, declared=declared))
    for labelled, landmarks in loose:
        attach_keypoints(labelled, landmarks)
    return list(by_id.values())


def _labels(annotation: dict[str, Any], category: dict[str, Any]) -> Iterator[Label]:
    doubtful = any(to_number(annotation.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    if "lefthand_box" in annotation:
        yield from _whole_body_hands(annotation, doubtful)
        return
    name = str(category["name"])
    landmarks = _landmarks(annotation.get("keypoints"), category.get("keypoints") or ())
    if "rotated_box" in annotation:
        label = Label.turned(to_numbers(annotation["rotated_box"], 5), name, doubtful, Turn.STATED)
    elif not annotation.get("bbox") and landmarks is not None and np.isfinite(landmarks).any():
        label = Label.around(landmarks, name, doubtful)
    elif "rotation" in (annotation.get("attributes") or {}):  # CVAT turns the box about its centre
        x, y, w, h = to_numbers(annotation["bbox"], 4)
        degrees = to_number(annotation["attributes"]["rotation"])
        label = Label.turned([x + w / 2, y + h / 2, w, h, degrees], name, doubtful, Turn.HANDLE)
    else:
        label = _upright(annotation["bbox"], name, doubtful)
    side = str(annotation.get("side") or annotation.get("hand_type")).lower()
    yield replace(label, landmarks=landmarks, right=SIDES.get(side))


def _whole_body_hands(person: dict[str, Any], doubtful: bool) -> Iterator[Label]:
    if doubtful:
        yield _upright(person["bbox"], "hand", doubtful)
    for side, right in SIDES.items():
        if any(box := person[f"{side}hand_box"]):
            label = _upright(box, "hand", doubtful or not person.get(f"{side}hand_valid", True))
            yield replace(label, landmarks=_landmarks(person.get(f"{side}hand_kpts")), right=right)


def _upright(xywh: Any, name: str, doubtful: bool) -> Label:
    x, y, w, h = to_numbers(xywh, 4)
    return Label.upright([x, y, x + w, y + h], name, doubtful)


def _landmarks(keypoints: Any, names: Sequence[Any] = ()) -> np.ndarray | None:
    """From a flat or a nested list of x, y and perhaps visibility. A null is a missing point."""
    if not keypoints:
        return None
    table = np.nan_to_num(np.array(keypoints, float), nan=0, posinf=0, neginf=0)
    if table.ndim != 2 or table.shape[1] not in (2, 3):
        count = len(names) or LANDMARKS
        if table.size not in (2 * count, 3 * count):
            if names:
                raise ValueError(f"expected {count} keypoints, got {table.size} numbers")
            return None
        table = table.reshape(count, -1)
    return to_landmarks(marked_points(table), list(map(str, names)))

"""COCO JSON: boxes, hand keypoints, COCO-WholeBody's hands, and rotated boxes."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from handrot.formats.readers.labels import Label, Labelled, marked_keypoints
from handrot.formats.readers.locate import ImageLocator, check_stated_size
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, read_text, to_number, to_numbers
from handrot.skeleton import LANDMARKS


def read_coco(path: Path, images: Path | None) -> list[Labelled]:
    with located(path):
        content = json.loads(read_text(path))
        if not isinstance(content, dict) or not {"images", "annotations"} <= content.keys():
            raise DatasetError(f'{path} is not COCO JSON: it needs "images" and "annotations"')
        names = {str(c["id"]): str(c["name"]) for c in content.get("categories") or ()}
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
    for index, annotation in enumerate(annotations):
        with located(f"{path}, annotations[{index}]"):
            if (image_id := str(annotation["image_id"])) not in by_id:
                raise ValueError(f"no image has the id {image_id}")
            category = str(annotation.get("category_id", "hand"))
            by_id[image_id][1].extend(_labels(annotation, names.get(category, category)))
    return list(by_id.values())


def _labels(annotation: dict[str, Any], name: str) -> Iterator[Label]:
    doubtful = any(to_number(annotation.get(flag) or 0) for flag in ("iscrowd", "ignore"))
    if "lefthand_box" in annotation:
        if doubtful:
            yield _upright(annotation["bbox"], None, "hand", doubtful)
        for side in ("lefthand", "righthand"):
            box = annotation[f"{side}_box"]
            if any(box):
                valid = annotation.get(f"{side}_valid", True)
                label = _upright(box, annotation.get(f"{side}_kpts"), "hand", doubtful or not valid)
                yield replace(label, right=float(side == "righthand"))
        return
    if "rotated_box" in annotation:
        label = Label.turned(to_numbers(annotation["rotated_box"], 5), name, doubtful)
    elif "rotation" in (annotation.get("attributes") or {}):  # CVAT turns the box about its centre
        x, y, w, h = to_numbers(annotation["bbox"], 4)
        degrees = to_number(annotation["attributes"]["rotation"])
        label = Label.turned([x + w / 2, y + h / 2, w, h, degrees], name, doubtful)
    else:
        label = _upright(annotation["bbox"], None, name, doubtful)
    # COCO-style hand sets and handrot's export name the side in the annotation.
    right = {"left": 0.0, "right": 1.0}.get(
        str(annotation.get("side") or annotation.get("hand_type"))
    )
    yield replace(label, landmarks=_landmarks(annotation.get("keypoints")), right=right)


def _upright(xywh: Any, keypoints: Any, name: str, doubtful: bool) -> Label:
    x, y, w, h = to_numbers(xywh, 4)
    return Label.upright([x, y, x + w, y + h], name, doubtful, _landmarks(keypoints))


def _landmarks(keypoints: Any) -> np.ndarray | None:
    of_a_hand = keypoints and len(keypoints) == 3 * LANDMARKS
    return marked_keypoints(to_numbers(keypoints)) if of_a_hand else None

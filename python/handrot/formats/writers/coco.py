"""COCO's two JSON files: a dataset, and the results that are scored against one."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from handrot.formats.pairing import hands_at_size, results_for
from handrot.formats.readers.classes import named_as_hands, right_by_name
from handrot.formats.readers.labels import SIDES
from handrot.formats.results import Result, rounded
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, read_json
from handrot.formats.writers.keypoints import keypoint_rows
from handrot.hands import FIELDS, Hands
from handrot.skeleton import BONES, LANDMARKS, NAMES

_UNDER_OTHER_NAMES = ("center", "size", "angle", "landmarks", "doubtful")


def coco_dataset(results: Sequence[Result]) -> dict[str, Any]:
    has_landmarks = any(result.hands.landmarks is not None for result in results)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, result in enumerate(results, 1):
        record, hands = result.to_record(), result.hands
        rows = record.pop("hands")
        name = record.pop("image").replace(os.sep, "/")  # which every system reads
        images.append({"id": image_id, "file_name": name, **record})
        outlines = rounded(hands.corners.reshape(-1, 8))
        for row, bbox, outline in zip(rows, _bboxes(hands), outlines, strict=True):
            annotation = {
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": 1,
                "iscrowd": int(row.get("doubtful", False)),
                "bbox": bbox,
                "area": round(row["size"][0] * row["size"][1], 2),
                "segmentation": [outline],
                "rotated_box": [*row["center"], *row["size"], row["angle"]],
                **{name: row[name] for name in FIELDS if name in row.keys() - _UNDER_OTHER_NAMES},
            }
            if has_landmarks:  # pycocotools wants keypoints on every annotation or on none
                landmarks = np.array(row.get("landmarks", [[None, None]] * LANDMARKS), float)
                points = keypoint_rows(landmarks, result).tolist()
                annotation["keypoints"] = [n for x, y, seen in points for n in (x, y, int(seen))]
                annotation["num_keypoints"] = sum(seen > 0 for *_, seen in points)
            annotations.append(annotation)
    category: dict[str, Any] = {"id": 1, "name": "hand", "supercategory": "hand"}
    if has_landmarks:
        category |= {"keypoints": NAMES, "skeleton": [[a + 1, b + 1] for a, b in BONES]}
    return {
        "info": {"description": "Hands found by handrot"},
        "licenses": [],
        "categories": [category],
        "images": images,
        "annotations": annotations,
    }


def coco_results(results: Sequence[Result], annotations: Path) -> list[dict[str, Any]]:
    """With the image ids, image sizes and category ids of the COCO file `annotations`."""
    content = read_json(annotations)
    with located(annotations):
        category_of = _category_chooser(content["categories"], annotations)
        entries = [
            (Path(e["file_name"]), e["id"], (int(e.get("width") or 0), int(e.get("height") or 0)))
            for e in content["images"]
        ]
    paired = results_for([name for name, *_ in entries], results, "the results file")
    rows = []
    for (_, image_id, size), result in zip(entries, paired, strict=True):
        hands = hands_at_size(result, size) if all(size) else result.hands
        for hand, bbox in zip(hands, _bboxes(hands), strict=True):
            row = {"image_id": image_id, "category_id": category_of(hand), "bbox": bbox}
            row["score"] = rounded(hand.score, 5)
            if hand.landmarks is not None:
                is_known = np.isfinite(hand.landmarks).all(1)
                points = np.column_stack([np.nan_to_num(hand.landmarks), is_known])
                row["keypoints"] = rounded(points.ravel())
            rows.append(row)
    return rows


def _bboxes(hands: Hands) -> list[list[float]]:
    bounds = hands.tight_xyxy
    return rounded(np.column_stack([bounds[:, :2], bounds[:, 2:] - bounds[:, :2]]))


def _category_chooser(categories: list[dict[str, Any]], source: Path) -> Callable[[Hands], Any]:
    # Roboflow adds a category that is only the others' parent.
    parents = {c.get("supercategory") for c in categories if c.get("supercategory") != c["name"]}
    ids = {str(c["name"]): c["id"] for c in categories if c["name"] not in parents}
    ids = ids or {str(c["name"]): c["id"] for c in categories[-1:]}
    names = sorted(named_as_hands(ids))
    if len(names) == 1:
        return lambda _: ids[names[0]]
    by_side = {s: ids[n] for s, right in SIDES.items() for n in names if right_by_name(n) == right}
    if len(names) != 2 or len(by_side) != 2:
        raise DatasetError(
            f"{source} needs one category of hands, or a left and a right one; "
            f"it has: {', '.join(ids)}"
        )

    def of_its_side(hand: Hands) -> Any:
        if not hand.side:
            raise ValueError(f"{source} tells left hands from right, and the results have no sides")
        return by_side[str(hand.side)]

    return of_its_side

"""Results as COCO JSON, YOLO-OBB, YOLO pose, DOTA and CSV."""

from __future__ import annotations

import csv
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from handrot.files import refuse_overwrite, replacing
from handrot.formats.results import Result, rounded
from handrot.hands import FIELDS
from handrot.images import write_image
from handrot.skeleton import BONES, NAMES
from handrot.video import VideoReader

_CSV_COLUMNS = (
    *("image", "width", "height", "frame", "seconds", "track_id", "score"),
    *("cx", "cy", "w", "h", "angle", "knuckle_angle", "xmin", "ymin", "xmax", "ymax"),
)
_BOX = ("center", "size", "angle")
_YOLO_SPLITS = "train: images\nval: images\n"
_YOLO_DESCRIPTIONS = {
    "yolo-obb": _YOLO_SPLITS + "names:\n  0: hand\n",
    # With no flip_idx, YOLO's trainer does not mirror images, which would make the sides wrong.
    "yolo-pose": _YOLO_SPLITS + "kpt_shape: [21, 3]\nnames:\n  0: left_hand\n  1: right_hand\n",
}

EXPORT_FORMATS = ("coco", "yolo-obb", "yolo-pose", "dota", "csv")


def export(
    results: Iterable[Result],
    format: str,
    path: str | os.PathLike[str],
    *,
    copy_images: bool = False,
    overwrite: bool = False,
) -> None:
    """Write results as a "coco" or "csv" file, or as a YOLO or "dota" folder.

    With `copy_images`, a folder also gets `images/`, which makes it a whole dataset. Nothing is
    written if a file is in the way, unless `overwrite` is set.
    """
    if format not in EXPORT_FORMATS:
        raise ValueError(f"format must be one of {', '.join(EXPORT_FORMATS)}, got {format!r}")
    results, path = list(results), Path(path)
    for result in results:
        if min(result.width, result.height) <= 0:
            raise ValueError(f"the result for {result.image} lacks the image's width and height")
    if format in _LABEL_LINES:
        _write_folder(results, path, format, copy_images, overwrite)
        return
    if copy_images:
        raise ValueError(f"{format} is one file, which names the images where they are")
    if path.is_dir():
        raise IsADirectoryError(f"{format} is one file, and {path} is a folder")
    if any(Path(result.image).resolve() == path.resolve() for result in results):
        raise FileExistsError(f"{path} is one of the images")
    refuse_overwrite([path], overwrite)
    with replacing(path) as draft:
        (_write_coco if format == "coco" else _write_csv)(results, draft)


def _write_coco(results: Sequence[Result], path: Path) -> None:
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for image_id, result in enumerate(results, 1):
        record, hands = result.to_record(), result.hands[:]
        rows = record.pop("hands")
        images.append({"id": image_id, "file_name": record.pop("image"), **record})
        bounds = hands.tight_xyxy.clip(0, [result.width, result.height] * 2)
        bounds[:, 2:] -= bounds[:, :2]
        outlines = rounded(hands.corners.reshape(-1, 8))
        for row, bbox, outline in zip(rows, rounded(bounds), outlines, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": 1,
                    "iscrowd": 0,
                    "bbox": bbox,
                    "area": round(row["size"][0] * row["size"][1], 2),
                    "segmentation": [outline],
                    "rotated_box": [*row["center"], *row["size"], row["angle"]],
                    **{name: row[name] for name in FIELDS if name in row and name not in _BOX},
                }
            )
            if "landmarks" in row:
                landmarks = np.array(annotations[-1].pop("landmarks"), float)
                points = _keypoints(landmarks, (result.width, result.height)).tolist()
                annotations[-1]["keypoints"] = [
                    n for x, y, seen in points for n in (x, y, int(seen))
                ]
                annotations[-1]["num_keypoints"] = sum(seen > 0 for *_, seen in points)
    category: dict[str, Any] = {"id": 1, "name": "hand", "supercategory": "hand"}
    if any("keypoints" in annotation for annotation in annotations):
        category |= {"keypoints": NAMES, "skeleton": [[a + 1, b + 1] for a, b in BONES]}
    content = {
        "info": {"description": "Hands found by handrot"},
        "licenses": [],
        "categories": [category],
        "images": images,
        "annotations": annotations,
    }
    path.write_text(json.dumps(content) + "\n")


def _write_csv(results: Sequence[Result], path: Path) -> None:
    """Fields with no column in `_CSV_COLUMNS` follow it, as `name` or `name_0`, `name_1`..."""
    present = {name for result in results for name in result.hands.per_hand()}
    further = [n for n in FIELDS if n in present and n not in (*_BOX, *_CSV_COLUMNS)]
    headings = {
        name: ["_".join([name, *map(str, index)]) for index in np.ndindex(FIELDS[name].shape)]
        for name in ("track_id", "score", "angle", "knuckle_angle", *further)
    }
    columns = [*_CSV_COLUMNS, *(heading for name in further for heading in headings[name])]
    headings |= {"center": ["cx", "cy"], "size": ["w", "h"], "xyxy": list(_CSV_COLUMNS[-4:])}
    # Excel reads UTF-8 only after a byte-order mark, which plain ASCII is better without.
    encoding = "ascii" if all(os.fspath(r.image).isascii() for r in results) else "utf-8-sig"
    with path.open("w", encoding=encoding, errors="surrogateescape", newline="") as file:
        writer = csv.DictWriter(file, columns, None, quoting=csv.QUOTE_NONNUMERIC)
        writer.writeheader()
        for result in results:
            record = result.to_record()
            record["image"] = _as_text(record["image"])
            for hand in record.pop("hands") or [{}]:
                cells = dict(record)
                for name, value in hand.items():
                    cells.update(zip(headings[name], np.array(value, object).flat, strict=True))
                writer.writerow(cells)


def _as_text(name: str) -> str:
    """The same path, spelled so that no spreadsheet takes it for a formula, number or date."""
    plain_start = name[:1].isalnum() or name.startswith((".", "_"))
    is_text = Path(name).is_absolute() or (plain_start and Path(name).suffix[1:2].isalpha())
    return name if is_text else f"./{name}"


def _yolo_lines(result: Result) -> list[str]:
    # YOLO drops an image with a corner outside it, and clipping corners would change the angle.
    hands, size = result.hands[:], np.array([result.width, result.height])
    envelope = hands.xyxy.reshape(-1, 2, 2)
    inside = envelope.clip(0, size)
    scale = (np.ptp(inside, axis=1) / np.maximum(np.ptp(envelope, axis=1), 1e-9)).min(axis=1)
    offsets = (hands.corners - hands.center[:, None]) * scale[:, None, None]
    corners = ((inside.mean(axis=1, keepdims=True) + offsets) / size).clip(0, 1)
    return ["0 " + " ".join(f"{v:.6f}" for v in box.ravel()) for box in corners[scale > 0]]


def _dota_lines(result: Result) -> list[str]:
    return [
        " ".join(f"{v:.2f}" for v in box.ravel()) + " hand 0" for box in result.hands[:].corners
    ]


def _yolo_pose_lines(result: Result) -> list[str]:
    hands, size, lines = result.hands[:], np.array([result.width, result.height]), []
    for hand, bounds in zip(hands, hands.tight_xyxy, strict=True):
        if hand.landmarks is None or not hand.side:
            raise ValueError(f"yolo-pose needs landmarks and sides, which {result.image} lacks")
        points = _keypoints(hand.landmarks, size)
        reach = np.concatenate([bounds.reshape(2, 2), points[points[:, 2] > 0, :2]]).clip(0, size)
        low, high = reach.min(0) / size, reach.max(0) / size
        if (high > low).all():
            box = " ".join(f"{v:.6f}" for v in (*(low + high) / 2, *high - low))
            marks = " ".join(f"{x:.6f} {y:.6f} {v:.0f}" for x, y, v in points / [*size, 1])
            lines.append(f"{int(hand.side == 'right')} {box} {marks}")
    return lines


def _keypoints(landmarks: np.ndarray, size: Sequence[int] | np.ndarray) -> np.ndarray:
    """(21, 3) x, y and visibility. Both formats write a point outside the image as zeros."""
    is_inside = ((landmarks >= 0) & (landmarks <= size)).all(1, keepdims=True)
    return np.where(is_inside, np.column_stack([landmarks, np.full(len(landmarks), 2)]), 0)


_LABEL_LINES = {"yolo-obb": _yolo_lines, "yolo-pose": _yolo_pose_lines, "dota": _dota_lines}


def _write_folder(
    results: Sequence[Result], folder: Path, format: str, copy_images: bool, overwrite: bool
) -> None:
    lines_of = _LABEL_LINES[format]
    labels = folder / ("labelTxt" if format == "dota" else "labels")
    names = _dataset_names(results, folder / "images")
    texts = {
        labels / name.with_suffix(".txt"): "".join(f"{line}\n" for line in lines_of(result))
        for name, result in zip(names, results, strict=True)
    }
    if len(texts) < len(results):
        raise ValueError("the results list the same image more than once")
    if format in _YOLO_DESCRIPTIONS and not (folder / "data.yaml").exists():
        texts[folder / "data.yaml"] = _YOLO_DESCRIPTIONS[format]
    copies = {
        target: result
        for name, result in zip(names, results, strict=True)
        if copy_images
        and (target := folder / "images" / name).resolve() != Path(result.image).resolve()
    }
    for result in copies.values():
        if not Path(result.image).is_file():
            raise FileNotFoundError(f"cannot copy {result.image}: no such file")
    refuse_overwrite([*texts, *copies], overwrite)
    for parent in {path.parent for path in [*texts, *copies]}:
        parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        path.write_text(text)
    _copy_images(copies)


def _dataset_names(results: Sequence[Result], image_folder: Path) -> list[Path]:
    """Each picture's path in the dataset. No two have the same stem, as labels go by stem."""
    paths = [Path(os.path.normpath(Path(result.image).absolute())) for result in results]
    root = Path(os.path.normpath(image_folder.absolute()))
    if not all(path.is_relative_to(root) for path in paths):
        root = Path(os.path.commonpath([path.parent for path in paths]))
    names = [
        path.relative_to(root)
        if (frame := result.hands.frame) is None
        else path.relative_to(root).with_name(f"{path.name}_{frame:06d}.jpg")
        for path, result in zip(paths, results, strict=True)
    ]
    stems = Counter(str(name.with_suffix("")).casefold() for name in names)
    return [
        name.with_name(name.name + name.suffix)
        if stems[str(name.with_suffix("")).casefold()] > 1
        else name
        for name in names
    ]


def _copy_images(copies: dict[Path, Result]) -> None:
    videos: dict[str, dict[int, Path]] = {}
    for target, result in copies.items():
        if result.hands.frame is None:
            shutil.copyfile(result.image, target)
        else:
            videos.setdefault(os.fspath(result.image), {})[result.hands.frame] = target
    for video, targets in videos.items():
        for frame in VideoReader(Path(video)):  # a Path is never taken for a URL
            if frame.number in targets:
                write_image(targets[frame.number], frame.rgb)

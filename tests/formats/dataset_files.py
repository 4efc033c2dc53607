"""Writes small datasets, with no help from the package."""

import json
import math

import numpy as np
from PIL import Image
from scipy.io import savemat

WIDTH, HEIGHT = 200, 100


def corners_of(box):
    cx, cy, w, h, degrees = box
    up = np.array([math.sin(math.radians(degrees)), -math.cos(math.radians(degrees))])
    right = np.array([-up[1], up[0]])
    signs = [(-1, 1), (1, 1), (1, -1), (-1, -1)]
    return np.array([(cx, cy) + x * w / 2 * right + y * h / 2 * up for x, y in signs])


def hand_keypoints(degrees):
    """A fan of fingers about (100, 50), whose middle one points at `degrees`."""
    turns = np.radians(degrees + np.repeat([-40, -15, 0, 15, 30], 4))
    reach = np.tile([20, 28, 34, 40], 5)[:, None]
    points = np.vstack([[0, 0], reach * np.column_stack([np.sin(turns), -np.cos(turns)])])
    return np.column_stack([points + np.array([100, 50]), np.full(21, 2)])


def blank_image(path, size=(WIDTH, HEIGHT), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)
    return path


def write(path, text, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode(encoding))
    return path


def joined(numbers, separator=" "):
    return separator.join(repr(float(number)) for number in np.ravel(numbers))


def oxford(root, images):
    (root / "annotations").mkdir(parents=True)
    for name, boxes in images.items():
        blank_image(root / "images" / f"{name}.jpg")
        cells = np.empty((1, len(boxes)), object)
        cells[0] = [dict(zip("dcba", corners_of(b)[:, ::-1] + 0.5, strict=True)) for b in boxes]
        savemat(root / "annotations" / f"{name}.mat", {"boxes": cells})
    return root


def _text_files(root, images, folder, line_of):
    for name, boxes in images.items():
        blank_image(root / "images" / f"{name}.jpg")
        write(root / folder / f"{name}.txt", "".join(line_of(corners_of(box)) for box in boxes))
    return root


def dota(root, images):
    return _text_files(root, images, "labelTxt", lambda corners: f"{joined(corners)} hand 0\n")


def yolo_obb(root, images):
    return _text_files(root, images, "labels", lambda xy: f"0 {joined(xy / (WIDTH, HEIGHT))}\n")


def rotated_csv(root, images):
    lines = ["image,cx,cy,w,h,angle"]
    for name, boxes in images.items():
        blank_image(root / f"{name}.jpg")
        lines += [f"{name}.jpg,{joined(box, ',')}" for box in boxes] or [f"{name}.jpg,,,,,"]
    return write(root / "labels.csv", "\n".join(lines))


def json_lines(root, images):
    lines = []
    for name, boxes in images.items():
        blank_image(root / f"{name}.jpg")
        hands = [{"center": b[:2], "size": b[2:4], "angle": b[4]} for b in map(list, boxes)]
        lines.append(json.dumps({"image": f"{name}.jpg", "hands": hands}))
    return write(root / "labels.jsonl", "\n".join(lines))


def coco(root, annotations, categories=("hand",)):
    blank_image(root / "images" / "a.jpg")
    content = {
        "images": [{"id": 7, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": i, "name": name} for i, name in enumerate(categories, 1)],
        "annotations": [{"image_id": 7, "category_id": 1, **fields} for fields in annotations],
    }
    return write(root / "annotations" / "hands.json", json.dumps(content, indent=1))

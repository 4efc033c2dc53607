"""Text files with one line a box and one file an image: DOTA, and YOLO's OBB, box and pose."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from handrot.formats.readers.labels import Label, Labelled, marked_keypoints
from handrot.formats.readers.locate import image_size
from handrot.formats.text import located, numbered_lines, to_number, to_numbers
from handrot.skeleton import LANDMARKS

_HEADERS = ("imagesource", "gsd", "acquisition", "#", "YOLO_OBB")
_YOLO_KINDS = {
    4: "YOLO box",
    5: "YOLO box",
    8: "YOLO-OBB",
    9: "YOLO-OBB",
    4 + 2 * LANDMARKS: "YOLO pose",
    4 + 3 * LANDMARKS: "YOLO pose",
}
# YOLO counts in image widths and heights, and a turned box may reach past the frame.
_LARGEST_FRACTION = 3


def read_text_labels(
    pairs: Iterable[tuple[Path, Path | None]], class_names: Mapping[int, str]
) -> Iterator[Labelled]:
    """An image with no label file, or an empty one, has no hands."""
    first_kind = None
    for image, path in pairs:
        labels, size = [], None
        for place, line in numbered_lines(path) if path else ():
            if line.startswith(_HEADERS):
                continue
            with located(place):
                fields = _split(line)
                kind = _kind(fields)
                first_kind = first_kind or kind
                if kind != first_kind:
                    raise ValueError(f"a {kind} line among {first_kind} lines")
                if kind == "DOTA":
                    labels.append(_dota(fields))
                else:
                    size = size or image_size(image)
                    labels.append(_yolo(fields, size, class_names))
        yield image, labels


def _split(line: str) -> list[str]:
    fields = line.split()
    return [field.rstrip(",") for field in fields] if len(fields) > 1 else line.split(",")


def _kind(fields: Sequence[str]) -> str:
    if len(fields) >= 9 and fields[8][:1].isalpha() and fields[8].lower() not in ("nan", "inf"):
        return "DOTA"
    numbers = to_numbers(fields)
    if len(numbers) - 1 in _YOLO_KINDS and max(map(abs, numbers[1:9])) <= _LARGEST_FRACTION:
        return _YOLO_KINDS[len(numbers) - 1]
    if len(numbers) == 8 and max(numbers[1:]) > _LARGEST_FRACTION:
        return "DOTA"
    if len(numbers) == 10 and numbers[9] in (0, 1, 2):
        return "DOTA"
    raise ValueError(
        "expected DOTA (8 pixel coordinates, then a class name) or YOLO (a class number, then "
        f"4 or 8 fractions of the image's size), got {' '.join(fields)[:120]!r}"
    )


def _dota(fields: Sequence[str]) -> Label:
    name, difficult = list(fields[8:]), False
    if len(name) > 1 and not name[-1][:1].isalpha():
        difficult = to_number(name.pop()) > 0
    return Label(to_numbers(fields[:8]), " ".join(name) or "hand", difficult)


def _yolo(fields: Sequence[str], size: tuple[int, int], class_names: Mapping[int, str]) -> Label:
    index, *values = to_numbers(fields)
    if index < 0 or not index.is_integer():
        raise ValueError(f"expected a class number first, got {fields[0]!r}")
    name = class_names.get(int(index), str(int(index)))
    kind = _YOLO_KINDS[len(values)]
    if kind == "YOLO-OBB":
        return Label((np.reshape(values[:8], (4, 2)) * size).ravel().tolist(), name)
    center, extent = np.reshape(values[:4], (2, 2)) * size
    keypoints = marked_keypoints(values[4:]) * size if kind == "YOLO pose" else None
    return Label.upright([*center - extent / 2, *center + extent / 2], name, keypoints=keypoints)

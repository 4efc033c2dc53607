"""Text files with one line a box and one file an image: DOTA, and YOLO's formats."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from handrot.formats.readers.directions import Turn
from handrot.formats.readers.labels import Label, Labelled
from handrot.formats.readers.yolo import YoloLine, yolo_label, yolo_layout
from handrot.formats.readers.yolo_description import Description
from handrot.formats.text import located, numbered_lines, to_number, to_numbers
from handrot.images import image_size

_HEADERS = ("imagesource", "gsd", "acquisition", "#", "YOLO_OBB")
# YOLO counts in image widths and heights, and a turned box may reach past the frame.
_LARGEST_FRACTION = 3


def read_text_labels(
    pairs: Sequence[tuple[Path, Path | None]], description: Description
) -> list[Labelled]:
    """An image with no label file, or an empty one, has no hands."""
    labelled: list[Labelled] = [(image, []) for image, _ in pairs]
    yolo: list[list[YoloLine]] = [[] for _ in pairs]
    first_kind = None
    for (_, path), (_, labels), lines in zip(pairs, labelled, yolo, strict=True):
        for place, fields in _lines(path):
            with located(place):
                kind = _kind(fields)
                if kind != (first_kind := first_kind or kind):
                    raise ValueError(f"a {kind} line among {first_kind} lines")
                if kind == "DOTA":
                    labels.append(_dota(fields))
                else:
                    lines.append(YoloLine.parse(place, fields))
    layout = yolo_layout([line for lines in yolo for line in lines], description)
    for (image, labels), lines in zip(labelled, yolo, strict=True):
        size = None
        for line in lines:
            with located(line.place):
                size = size or image_size(image)
                labels.append(yolo_label(line, layout, size, description))
    return labelled


def _lines(path: Path | None) -> Iterator[tuple[str, list[str]]]:
    for place, line in numbered_lines(path) if path else ():
        if not line.startswith(_HEADERS):
            fields = line.split()
            yield place, [f.rstrip(",") for f in fields] if len(fields) > 1 else line.split(",")


def _kind(fields: Sequence[str]) -> str:
    if len(fields) >= 9 and fields[8][:1].isalpha() and fields[8].lower() not in ("nan", "inf"):
        return "DOTA"
    numbers = to_numbers(fields)
    if len(numbers) >= 5 and max(map(abs, numbers[1:9])) <= _LARGEST_FRACTION:
        return "YOLO"
    if len(numbers) == 8 and max(numbers[1:]) > _LARGEST_FRACTION:
        return "DOTA"
    if len(numbers) == 10 and numbers[9] in (0, 1, 2):
        return "DOTA"
    raise ValueError(
        "expected DOTA (8 pixel coordinates, then a class name) or YOLO (a class number, then "
        f"4 or more fractions of the image's size), got {' '.join(fields)[:120]!r}"
    )


def _dota(fields: Sequence[str]) -> Label:
    name, difficult = list(fields[8:]), False
    if len(name) > 1 and not name[-1][:1].isalpha():
        difficult = to_number(name.pop()) > 0
    return Label(to_numbers(fields[:8]), " ".join(name) or "hand", difficult, Turn.IMPLIED)

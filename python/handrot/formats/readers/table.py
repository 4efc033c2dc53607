"""CSV files with one row a box."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from handrot.formats.readers.directions import Turn
from handrot.formats.readers.labels import SIDES, Label, Labelled
from handrot.formats.readers.locate import ImageLocator, check_stated_size
from handrot.formats.sample import DatasetError
from handrot.formats.text import located, read_text, to_number, to_numbers
from handrot.images import IMAGE_SUFFIXES, image_size
from handrot.skeleton import LANDMARKS

_POINTS = [f"landmarks{point}{axis}" for point in range(LANDMARKS) for axis in (0, 1)]
_SPELLINGS = {
    "image": "filename image file imagename imagepath filepath path img imageid name",
    "class": "class label classname labelname category",
    "doubtful": "doubtful difficult ignore iscrowd isgroupof",
    "xmin": "xmin x1 left",
    "ymin": "ymin y1 top",
    "xmax": "xmax x2 right",
    "ymax": "ymax y2 bottom",
    "cx": "cx centerx centrex xcenter",
    "cy": "cy centery centrey ycenter",
    "x": "bboxx x",
    "y": "bboxy y",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "angle": "angle",
    "image width": "imagewidth imgwidth width",
    "image height": "imageheight imgheight height",
    "knuckle angle": "knuckleangle",
    "side": "side",
    **{name: name for name in _POINTS},
}
_TURNED = ("cx", "cy", "w", "h", "angle")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CENTERED = ("cx", "cy", "w", "h")
_BOX_FORMS = (_TURNED, _CORNERS, _CENTERED, ("x", "y", "w", "h"))
_HEADERLESS = {name: i for i, name in enumerate(("image", *_CORNERS, "class"))}
_FLAGS = dict.fromkeys(("", "0", "-1", "false", "no"), False) | dict.fromkeys(
    ("1", "true", "yes"), True
)

type Row = tuple[int, list[str]]


def read_table(path: Path, images: Path | None) -> list[Labelled]:
    """A row whose box is empty stands for an image with no hands."""
    columns, rows = _find_table(path)
    form = next(form for form in _BOX_FORMS if set(form) <= columns.keys())
    if "angle" in columns and form != _TURNED:
        raise DatasetError(f"{path}: a box with an angle needs the columns cx, cy, w and h")
    locate = cache(ImageLocator(path, images))
    by_image: dict[Path, list[Label]] = {}
    for line, cells in rows:
        with located(f"{path}, line {line}"):
            row = {name: cells[i] if i < len(cells) else "" for name, i in columns.items()}
            image = locate(row["image"])
            if image not in by_image and _states_size(row, columns, form):
                check_stated_size(image, row["image width"], row["image height"])
            labels = by_image.setdefault(image, [])
            if any(row[name] for name in form):
                labels.append(_with_landmarks(_label(row, form, image), row))
    return list(by_image.items())


def _states_size(row: dict[str, str], columns: dict[str, int], form: tuple[str, ...]) -> bool:
    """`width` and `height` are the image's in some files, and the box's in others."""
    if not {"image width", "image height"} <= columns.keys():
        return False
    if form != _CORNERS:
        return columns["image width"] != columns["w"]
    if not row["xmin"]:
        return False
    left, right, width = to_numbers([row["xmin"], row["xmax"], row["image width"] or 0])
    return right > 1 and abs(right - left - width) > 1


def _label(row: dict[str, str], form: tuple[str, ...], image: Path) -> Label:
    a, b, c, d, *angle = to_numbers(row[name] for name in form)
    if max(a, b, c, d) <= 1:  # fractions of the image: no hand fits in its first pixel
        width, height = image_size(image)
        a, b, c, d = a * width, b * height, c * width, d * height
    name, flag = row.get("class") or "hand", row.get("doubtful", "").lower()
    if flag not in _FLAGS:
        raise ValueError(f"expected 0 or 1 to mark a doubtful box, got {flag!r}")
    if form == _TURNED:
        turn = Turn.STATED if "knuckle angle" in row else Turn.IMPLIED  # handrot's own export
        return Label.turned([a, b, c, d, *angle], name, _FLAGS[flag], turn)
    if form == _CENTERED:
        a, b = a - c / 2, b - d / 2
    return Label.upright(
        [a, b, c, d] if form == _CORNERS else [a, b, a + c, b + d], name, _FLAGS[flag]
    )


def _with_landmarks(label: Label, row: dict[str, str]) -> Label:
    landmarks = None
    if any(cells := [row.get(name) for name in _POINTS]):
        landmarks = np.reshape([to_number(cell) if cell else np.nan for cell in cells], (-1, 2))
    return replace(label, landmarks=landmarks, right=SIDES.get(row.get("side", "").lower()))


def _find_table(path: Path) -> tuple[dict[str, int], Iterator[Row]]:
    """The columns and the rows below them. The delimiter is the one that reveals a header."""
    text = read_text(path)
    for delimiter in ",;\t|":
        rows = _rows(path, text, delimiter)
        for _, header in rows:
            if columns := _columns(header):
                return columns, _below(path, header, rows)
            if Path(header[0]).suffix.lower() in IMAGE_SUFFIXES and len(header) in (5, 6):
                return _HEADERLESS, _rows(path, text, delimiter)
    raise DatasetError(
        f"{path}: no header names an image and a box. Expected the columns filename, xmin, ymin, "
        "xmax, ymax, or filename, cx, cy, w, h, angle"
    )


def _below(path: Path, header: list[str], rows: Iterator[Row]) -> Iterator[Row]:
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise DatasetError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} columns"
            )
        if cells != header:
            yield line, cells


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        raise DatasetError(f"{path}, line {reader.line_num}: {error}") from error


def _columns(header: list[str]) -> dict[str, int]:
    keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
    columns = {
        name: keys.index(found[0])
        for name, spellings in _SPELLINGS.items()
        if (found := [spelling for spelling in spellings.split() if spelling in keys])
    }
    complete = "image" in columns and any(set(form) <= columns.keys() for form in _BOX_FORMS)
    return columns if complete and "x3" not in keys else {}

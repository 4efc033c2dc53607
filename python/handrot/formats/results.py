"""Results as JSON Lines: one line an image or video frame."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from handrot.formats.text import located, numbered_lines, to_number
from handrot.hands import FIELDS, Hands

_REQUIRED = ("center", "size", "angle")


@dataclass(frozen=True, eq=False)
class Result:
    """The hands of one image or video frame, and the picture's name and size in pixels."""

    image: str | os.PathLike[str]
    width: int
    height: int
    hands: Hands

    def to_record(self) -> dict[str, Any]:
        """The content of this result's line."""
        record = {"image": os.fspath(self.image), "width": self.width, "height": self.height}
        return record | hands_fields(self.hands)


def hands_fields(hands: Hands) -> dict[str, Any]:
    """`hands`, and for a video `frame` and `seconds`, as plain Python values."""
    hands = hands[:]
    columns = {name: FIELDS[name].kind.plain(values) for name, values in hands.per_hand().items()}
    columns["xyxy"] = rounded(hands.xyxy)
    fields: dict[str, Any] = {}
    if hands.frame is not None:
        fields["frame"] = hands.frame
    if hands.seconds is not None:
        fields["seconds"] = round(hands.seconds, 4)
    fields["hands"] = [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*columns.values(), strict=True)
    ]
    return fields


def rounded(values: np.ndarray, decimals: int = 2) -> list[Any]:
    """Nested lists of floats that print with no more than `decimals` places."""
    return np.asarray(values, np.float64).round(decimals).tolist()


def read_results(path: str | os.PathLike[str]) -> Iterator[Result]:
    """The results that `handrot detect` wrote. A size that a line leaves out is 0."""
    for place, line in numbered_lines(Path(path)):
        with located(place):
            result = parse_result(json.loads(line))
        yield result


def parse_result(record: dict[str, Any]) -> Result:
    if not isinstance(record, dict):
        raise ValueError('expected an object with "image" and "hands" on each line')
    rows = [{"score": 1, **row} for row in record["hands"]]
    present = {"score", "knuckle_angle", *_REQUIRED, *(name for row in rows for name in row)}
    if "frame" in record and not rows:
        present.add("track_id")
    columns: dict[str, Any] = {name: _column(name, rows) for name in FIELDS if name in present}
    width, height = (int(to_number(record.get(side, 0))) for side in ("width", "height"))
    hands = Hands(
        **columns,
        frame=record.get("frame"),
        seconds=record.get("seconds"),
        image_size=(width, height) if width and height else None,
    )
    return Result(str(record["image"]), width, height, hands)


def _column(name: str, rows: list[dict[str, Any]]) -> np.ndarray:
    kind, shape = FIELDS[name].kind, FIELDS[name].shape

    if kind.dtype is np.float32:
        with suppress(ValueError, TypeError, KeyError):  # the slow way below names the fault
            numbers = np.array([row[name] for row in rows], np.float32)
            if numbers.shape[1:] == shape and np.isfinite(numbers).all():
                return kind.wrap(numbers)

    def parse(value: Any, shape: tuple[int, ...]) -> Any:
        if value is None and name not in _REQUIRED:
            return np.full(shape, kind.unknown)
        if not shape:
            return kind.parse(value) if kind.parse else to_number(value)
        if not isinstance(value, list) or len(value) != shape[0]:
            raise ValueError(f"expected {shape[0]} values in {name}, got {str(value)[:80]}")
        return [parse(part, shape[1:]) for part in value]

    values = [parse(row[name] if name in _REQUIRED else row.get(name), shape) for row in rows]
    return kind.wrap(np.array(values, kind.dtype).reshape(-1, *shape))

"""Results as JSON Lines: one line an image or video frame."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from handrot.formats.text import located, numbered_lines, to_number, to_numbers
from handrot.hands import Hands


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
    columns = {
        "center": rounded(hands.center),
        "size": rounded(hands.size),
        "angle": _rounded_angles(hands.angle),
        "knuckle_angle": _rounded_angles(hands.knuckle_angle),
        "score": rounded(hands.score, 5),
        "xyxy": rounded(hands.xyxy),
    }
    if hands.track_id is not None:
        columns["track_id"] = hands.track_id.tolist()
    fields: dict[str, Any] = {}
    if hands.frame is not None:
        fields["frame"] = hands.frame
    if hands.seconds is not None:
        fields["seconds"] = round(hands.seconds, 4)
    rows = zip(*columns.values(), strict=True)
    return fields | {"hands": [dict(zip(columns, row, strict=True)) for row in rows]}


def rounded(values: np.ndarray, decimals: int = 2) -> list[Any]:
    """Nested lists of floats that print with no more than `decimals` places."""
    return np.asarray(values, np.float64).round(decimals).tolist()


def _rounded_angles(degrees: np.ndarray) -> list[float]:
    return [180.0 if angle == -180 else angle for angle in rounded(degrees)]


def read_results(path: str | os.PathLike[str]) -> Iterator[Result]:
    """The results that `handrot detect` wrote. A size that a line leaves out is 0."""
    for place, line in numbered_lines(Path(path)):
        with located(place):
            result = parse_result(json.loads(line))
        yield result


def parse_result(record: dict[str, Any]) -> Result:
    if not isinstance(record, dict):
        raise ValueError('expected an object with "image" and "hands" on each line')
    rows = record["hands"]
    boxes = [
        [*to_numbers(row["center"], 2), *to_numbers(row["size"], 2), to_number(row["angle"])]
        for row in rows
    ]
    tracked = "frame" in record and all("track_id" in row for row in rows)
    hands = Hands.from_boxes(
        boxes,
        to_numbers(row.get("score", 1) for row in rows),
        to_numbers(
            row["angle"] if row.get("knuckle_angle") is None else row["knuckle_angle"]
            for row in rows
        ),
        track_id=np.array([row["track_id"] for row in rows], np.int64) if tracked else None,
        frame=record.get("frame"),
        seconds=record.get("seconds"),
    )
    width, height = (int(to_number(record.get(side, 0))) for side in ("width", "height"))
    return Result(str(record["image"]), width, height, hands)

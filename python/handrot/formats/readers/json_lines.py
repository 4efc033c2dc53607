"""handrot's own JSON Lines as labels. A hand may add `"doubtful": true`."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path

from handrot.formats.readers.labels import Label, Labelled
from handrot.formats.readers.locate import ImageLocator
from handrot.formats.results import parse_result
from handrot.formats.text import located, numbered_lines


def read_json_lines(path: Path, images: Path | None) -> Iterator[Labelled]:
    locate = ImageLocator(path, images)
    for place, line in numbered_lines(path):
        with located(place):
            record = json.loads(line)
            result = parse_result(record)
            if result.hands.frame is not None:
                raise ValueError("labels need image files, and this line is a frame of a video")
            image, labels = locate(str(result.image)), []
            for row, corners, knuckle_angle in zip(
                record["hands"], result.hands.corners, result.hands.knuckle_angle, strict=True
            ):
                labels.append(
                    Label(
                        corners.ravel().tolist(),
                        doubtful=bool(row.get("doubtful")),
                        knuckle_angle=math.nan
                        if row.get("knuckle_angle") is None
                        else knuckle_angle,
                    )
                )
        yield image, labels

"""handrot's own JSON Lines as labels. A hand may add `"doubtful": true`."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from handrot.formats.readers.labels import Label, Labelled
from handrot.formats.readers.locate import ImageLocator
from handrot.formats.results import parse_result
from handrot.formats.sample import LANDMARK_SHAPES
from handrot.formats.text import located, numbered_lines
from handrot.hands import Hands


def read_json_lines(path: Path, images: Path | None) -> Iterator[Labelled]:
    locate = ImageLocator(path, images)
    for place, line in numbered_lines(path):
        with located(place):
            result = parse_result(json.loads(line))
            if result.hands.frame is not None:
                raise ValueError("labels need image files, and this line is a frame of a video")
            labelled = locate(str(result.image)), _labels(result.hands)
        yield labelled


def _labels(hands: Hands) -> list[Label]:
    names = ("doubtful", "knuckle_angle", *LANDMARK_SHAPES)
    known = {name: values for name in names if (values := getattr(hands, name)) is not None}
    return [
        Label(corners, **{name: values[index] for name, values in known.items()})
        for index, corners in enumerate(hands.corners.reshape(-1, 8).tolist())
    ]

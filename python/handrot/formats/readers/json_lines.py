"""handrot's own JSON Lines as labels. A hand may add `"doubtful": true`."""

from __future__ import annotations

import json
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
            result = parse_result(json.loads(line))
            if result.hands.frame is not None:
                raise ValueError("labels need image files, and this line is a frame of a video")
            image = locate(str(result.image))
            labels = [
                Label(
                    corners.ravel().tolist(),
                    doubtful=bool(hand.doubtful),
                    knuckle_angle=float(hand.knuckle_angle),
                )
                for hand, corners in zip(result.hands, result.hands.corners, strict=True)
            ]
        yield image, labels

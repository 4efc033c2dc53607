"""The detector finds here what it found on another machine, such as one with another processor.

Run this file there, with a new folder and any photos as arguments, to record what it finds. Then
name that folder in HANDROT_RECORDED here.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from handrot import Detector
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.formats import Result, read_results
from handrot.geometry import side_of, wrap_degrees
from handrot.images import to_rgb, write_image

SEARCHES = {
    "fast": {"model": "fast"},
    "balanced": {"model": "balanced"},
    "accurate": {"model": "accurate"},
    "conv-svm": {"proposals": "conv-svm"},
    "hog-svm": {"proposals": "hog-svm"},
}
# The 8-bit networks magnify a last bit's difference, and most for hands that they are unsure of.
SURE = 0.8


def record(folder, *photos):
    folder.mkdir(parents=True)
    for index, rgb in enumerate([draw_scene(), *map(to_rgb, photos)]):
        write_image(folder / f"{index}.png", rgb)
    for name, options in SEARCHES.items():
        detector, lines = Detector(**options), []
        for path in sorted(folder.glob("*.png")):
            hands = detector.detect(path)
            lines.append(json.dumps(Result(path.name, *hands.image_size, hands).to_record()))
        (folder / f"{name}.jsonl").write_text("\n".join(lines))


def assert_among(hands, others):
    for hand in hands:
        other = others[int(np.linalg.norm(others.center - hand.center, axis=1).argmin())]
        reach = 0.08 * side_of(hand.boxes)
        np.testing.assert_allclose(other.boxes[:4], hand.boxes[:4], atol=reach)
        assert abs(wrap_degrees(other.angle - hand.angle)) < 8
        assert abs(other.score - hand.score) < 0.03 and other.side == hand.side
        assert np.linalg.norm(other.landmarks - hand.landmarks, axis=1).mean() < reach


@pytest.mark.skipif("HANDROT_RECORDED" not in os.environ, reason="needs another machine's results")
@pytest.mark.parametrize("name", SEARCHES)
def test_the_same_hands(name):
    folder, detector = Path(os.environ["HANDROT_RECORDED"]), Detector(**SEARCHES[name])
    compared = 0
    for result in read_results(folder / f"{name}.jsonl"):
        found, expected = detector.detect(folder / result.image), result.hands
        assert_among(expected[expected.score > SURE], found)
        assert_among(found[found.score > SURE], expected)
        compared += (expected.score > SURE).sum()
    assert compared >= len(DEMO_HANDS)


if __name__ == "__main__":
    record(*map(Path, sys.argv[1:]))

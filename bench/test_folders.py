"""`handrot detect` on a folder, from files to lines, against one thread on decoded arrays."""

import numpy as np
import pytest
from PIL import Image

from handrot import Detector
from handrot.cli import main
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.images import to_rgb
from handrot.parallel import usable_cores

ORDINARY, TWELVE_MEGAPIXELS = (640, 480), (4000, 3000)


def photo(size, seed):
    """Two drawn hands under enough grain to give a camera's file size."""
    scene = Image.fromarray(draw_scene(DEMO_HANDS[:2], seed=seed)).resize(size)
    grain = np.random.default_rng(seed).integers(-6, 7, (size[1], size[0], 1), np.int16)
    return Image.fromarray((np.asarray(scene) + grain).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("model", "size", "count"),
    [("balanced", ORDINARY, 400), ("fast", ORDINARY, 600), ("balanced", TWELVE_MEGAPIXELS, 12)],
    ids=["balanced-640x480", "fast-640x480", "balanced-4000x3000"],
)
def test_folder(race, monkeypatch, tmp_path, model, size, count):
    folder = tmp_path / "photos"
    folder.mkdir()
    for number in range(count):
        path = folder / f"{number:04d}.jpg"
        if number < 2:
            photo(size, number).save(path, quality=90)
        else:
            path.hardlink_to(folder / f"{number % 2:04d}.jpg")
    paths = sorted(folder.iterdir())
    arrays = [to_rgb(path) for path in paths[:2]] * (count // 2)
    detector = Detector(model, threads=1)
    # Loading the model is start-up, which a short run would otherwise count for too much.
    monkeypatch.setattr("handrot.cli.detect.build_detector", lambda *_, **__: detector)
    command = ["detect", str(folder), "-o", str(tmp_path / "out.jsonl"), "--overwrite", "--quiet"]
    race(
        lambda: main(command),
        {
            "one thread on arrays": lambda: list(map(detector.detect, arrays)),
            "one thread on files": lambda: list(map(detector.detect, paths)),
        },
        targets={"one thread on arrays": 0.85 * usable_cores()} if size == ORDINARY else {},
        per=count,
        least_rounds=1,
    )

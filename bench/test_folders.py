"""`handrot detect` on a folder, from files to lines, against one thread on decoded arrays."""

import numpy as np
import pytest
from PIL import Image

from handrot import Detector
from handrot.cli import main
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.images import find_images, to_rgb
from handrot.parallel import usable_cores

from .data import DATA, needs_data

PHOTOS = DATA / "oxford/test_dataset/test_data/images"
ARRAYS = "one thread on arrays"


@pytest.fixture
def race_files(race, monkeypatch, tmp_path):
    def run(model, paths, targets=None):
        decoded = {path: to_rgb(path) for path in set(paths)}
        folder = tmp_path / "photos"
        folder.mkdir()
        for number, path in enumerate(paths):
            (folder / f"{number:04d}.jpg").symlink_to(path.absolute())
        detector = Detector(model, threads=1)
        # Reading the model is start-up, which a short run would count for too much.
        monkeypatch.setattr("handrot.cli.detect.build_detector", lambda *_, **__: detector)
        command = ["detect", str(folder), "-o", str(tmp_path / "out.jsonl"), "--overwrite", "-q"]
        peers = {
            ARRAYS: lambda: [detector.detect(decoded[path]) for path in paths],
            "one thread on files": lambda: [detector.detect(path) for path in paths],
        }
        race(lambda: main(command), peers, targets, per=len(paths))

    return run


@needs_data
@pytest.mark.parametrize("model", ["balanced", "fast"])
def test_folder_of_oxford_photos(race_files, model):
    race_files(model, find_images(PHOTOS)[::2], {ARRAYS: 0.85 * usable_cores()})


def test_folder_of_twelve_megapixel_photos(race_files, tmp_path):
    scene = np.asarray(Image.fromarray(draw_scene(DEMO_HANDS[:2])).resize((4000, 3000)))
    grain = np.random.default_rng(0).integers(-6, 7, (3000, 4000, 1), np.int16)  # a camera's bytes
    photo = Image.fromarray((scene + grain).clip(0, 255).astype(np.uint8))
    photo.save(tmp_path / "photo.jpg", quality=90)
    race_files("balanced", [tmp_path / "photo.jpg"] * 12)

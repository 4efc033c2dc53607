import json

import numpy as np
import pytest
from PIL import Image

from handrot.cli import main
from handrot.images import write_image
from sliding_scenes import scene_with


def run(*words):
    return main(["hog", *map(str, words)])


def test_train_detect_and_eval(signs, scenes, tmp_path, capsys):
    test_scenes = [scene_with([[90, 20, 150, 80]]), scene_with([], seed=3)]
    for name, pictures in {"signs": signs, "scenes": scenes, "test": test_scenes}.items():
        (tmp_path / name).mkdir()
        for index, picture in enumerate(pictures):
            write_image(tmp_path / name / f"{index}.png", picture)
    (tmp_path / "scenes" / "broken.png").write_bytes(b"")
    model, glyphs, plot = tmp_path / "sign.hog", tmp_path / "glyphs.png", tmp_path / "plot.png"

    train = ("train", tmp_path / "signs", tmp_path / "scenes", "--output", model)
    assert run(*train, "--mining-rounds", 1, "--glyphs", glyphs) == 0
    assert "broken.png" in capsys.readouterr().err
    picture = np.asarray(Image.open(glyphs))
    assert picture.shape == (252, 756) and picture.max() == 255
    assert run(*train) == 1
    assert "--overwrite" in capsys.readouterr().err

    assert run("detect", model, tmp_path / "test", "--draw", tmp_path / "drawn") == 0
    found, empty = map(json.loads, capsys.readouterr().out.splitlines())
    assert (found["width"], found["height"], empty["objects"]) == (320, 240, [])
    assert [each["xyxy"] for each in found["objects"]] == [pytest.approx([90, 20, 150, 80], abs=8)]
    assert len(list((tmp_path / "drawn").rglob("*.png"))) == 2

    (tmp_path / "test" / "ground_truth_bboxes.txt").write_text("0.png 91 21 150 80")
    assert run("eval", model, tmp_path / "test", "--json", "--plot", plot) == 0
    assert json.loads(capsys.readouterr().out) == {
        "images": 2,
        "objects": 1,
        "ap": 100,
        "recall": 100,
    }
    assert Image.open(plot).width > 400

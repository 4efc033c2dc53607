"""Files that handrot 0.1.0 wrote. The networks in them have made-up weights, which compress."""

import json
import lzma
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from hand_checks import assert_found
from handrot import Detector, HogDetector
from handrot.formats import read_dataset, read_results
from handrot.images import to_rgb
from handrot.networks import Architecture, HandModel, ModelFile
from handrot.training import Recipe, train, trainer

RELEASED = Path(__file__).with_name("released")


def unpacked(name, target):
    target.write_bytes(lzma.decompress((RELEASED / name).read_bytes()))
    return target


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def run(tmp_path):
    shutil.copy(RELEASED / "scene.png", tmp_path)
    labels, output = tmp_path / "labels.jsonl", tmp_path / "run.safetensors"
    labels.write_text((RELEASED / "results.jsonl").read_text().splitlines()[0])
    recipe = Recipe(steps=1, batch_size=1, scene_size=64, patches_per_scene=2, mining_rounds=0)
    return partial(train, [read_dataset(labels)], output, recipe, device="cpu")


@pytest.fixture
def hand_model(tmp_path):
    return unpacked("hand-model-1.safetensors.xz", tmp_path / "hand.safetensors")


def test_a_hand_model_that_does_not_fold_red_and_blue_reads_rgb(hand_model):
    file = ModelFile.read(hand_model)
    assert not HandModel.load(file).architecture.fold_red_blue
    assert len(file.graphs) == 3 and file.extras["note"].tolist() == [0, 1, 2]
    (expected,) = read_results(RELEASED / "hand-model-1.jsonl")
    detector, rgb = (
        Detector(hand_model, preset="fast", threshold=0, landmarks=False),
        to_rgb(RELEASED / "scene.png"),
    )

    def distances(hands):
        return np.abs(expected.hands.boxes[:, None] - hands.boxes).max(-1).min(1)

    assert distances(detector.detect(rgb)).max() < 0.05
    assert distances(detector.detect(rgb[..., ::-1])).max() > 1


def test_a_hog_model():
    found = HogDetector.load(RELEASED / "hog-model-1.safetensors").detect(RELEASED / "scene.png")
    np.testing.assert_allclose(found.xyxy, [[21.7, 21.7, 75.58, 75.58]], atol=0.01)
    np.testing.assert_allclose(found.score, [0.5678], atol=1e-3)


def test_result_lines():
    lines = list(map(json.loads, (RELEASED / "results.jsonl").read_text().splitlines()))
    for line, result in zip(lines, read_results(RELEASED / "results.jsonl"), strict=True):
        assert_found(result.hands, [(48, 48, 34, 50, 20)])
        again = result.to_record()
        bounds = [record["hands"][0].pop("xyxy") for record in (again, line)]
        assert again == line
        np.testing.assert_allclose(*bounds, atol=0.02)


def test_a_checkpoint_resumes(hand_model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(trainer, "_finished_model", lambda model, *_: model.to_file())
    shutil.copy(RELEASED / "scene.png", tmp_path)
    labels, output = tmp_path / "labels.jsonl", tmp_path / "run.safetensors"
    labels.write_text((RELEASED / "results.jsonl").read_text().splitlines()[0])
    unpacked("checkpoint-2.xz", output.with_suffix(".checkpoint"))
    recipe = Recipe(steps=2, batch_size=1, scene_size=64, patches_per_scene=2, mining_rounds=0)
    train([read_dataset(labels)], output, recipe, start=hand_model, device="cpu")
    assert "resuming at step 1 of 2" in capsys.readouterr().err
    history = json.loads(output.with_suffix(".history.json").read_text())
    assert [row["step"] for row in history] == [1, 2]


def test_a_run_from_the_first_shipped_model_resumes_from_todays(run, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as first, pytest.raises(KeyboardInterrupt):
        first.setattr(trainer, "fingerprint", lambda _: "a model (c96ac6758dda)")
        first.setattr(trainer, "_finished_model", interrupt)
        run()
    monkeypatch.setattr(trainer, "_finished_model", lambda model, *_: model.to_file())
    HandModel().to_file().write(tmp_path / "other.safetensors")
    with pytest.raises(ValueError, match="the start was"):
        run(start=tmp_path / "other.safetensors")
    run()
    assert "resuming at step 1 of 1" in capsys.readouterr().err


def test_a_checkpoint_from_imagenet_resumes_without_a_knuckle_head(
    run, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(trainer, "HandModel", lambda start, pretrained=False: HandModel(start))
    monkeypatch.setattr(trainer, "_finished_model", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(start=Architecture(knuckle_head=False))
    monkeypatch.setattr(trainer, "_finished_model", lambda model, *_: model.to_file())
    run(start=Architecture())
    assert "resuming at step 1 of 1" in capsys.readouterr().err
    assert not HandModel.load(tmp_path / "run.safetensors").architecture.knuckle_head

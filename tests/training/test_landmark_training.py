import json
import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from gpu.stand_in import CaptureRules
from handrot import Detector
from handrot.cli import main
from handrot.formats import Sample, read_dataset
from handrot.networks import LandmarkFile, LandmarkNet
from handrot.networks.landmarks import LandmarkOutputs, read_heat_maps
from handrot.training import Recipe, landmark_trainer, train_landmarks
from handrot.training.data import landmark_patches
from handrot.training.data.hand_crops import cut_hands
from handrot.training.mediapipe_teacher import network_from_mediapipe
from handrot.training.objective.landmarks import LandmarkObjective
from handrot.training.ranks import Ranks
from handrot.training.running.learner import LandmarkLearner

CPU = torch.device("cpu")
TOY = replace(Recipe.for_landmarks(), steps=4, batch_size=4)


@pytest.fixture(scope="module")
def labels(drawn_labels, tmp_path_factory):
    path = tmp_path_factory.mktemp("landmarks") / "labels.jsonl"
    assert main(["label", str(drawn_labels), "--keep-boxes", "-q", "-o", str(path)]) == 0
    return path


@pytest.fixture(scope="module")
def crops(labels):
    return cut_hands([read_dataset(labels)], None, CPU, 0, False)


def test_augmented_patches_keep_their_labels(crops, monkeypatch):
    for name in ("OTHER_HAND_SHARE", "OCCLUDED_SHARE", "CUT_SHARE", "WIDE_TURN_SHARE"):
        monkeypatch.setattr(landmark_patches, name, 0)
    torch.manual_seed(0)
    # A drawn hand could be either side's, so all are labelled as right hands here.
    all_right = crops.targets._replace(right=torch.ones_like(crops.targets.right))
    patches, targets = landmark_patches.PatchSampler(crops._replace(targets=all_right), 128)(32)
    with torch.no_grad():
        outputs = LandmarkOutputs.of(read_heat_maps(*LandmarkNet.load()(patches)))
    assert (outputs.points - targets.points).norm(dim=2).median() < 0.025
    assert (outputs.world - targets.world).norm(dim=2).median() < 0.2
    # The drawn thumb is on the left, and patches show hands pointing down.
    is_unmirrored = targets.points[:, 4, 0] > targets.points[:, 20, 0]
    assert torch.equal(targets.right > 0.5, is_unmirrored) and 6 < is_unmirrored.sum() < 26


def test_a_picture_without_labels_is_not_a_hand(labels):
    (sample, *_) = read_dataset(labels)
    crops = cut_hands([[sample], [Sample.from_boxes(sample.image, [])]], [3, 1], CPU, 0, False)
    assert crops.targets.is_hand.tolist() == [1, 1, 0]
    assert crops.cumulative_shares[1] == pytest.approx(0.75)
    assert not crops.targets.point_weights[2].any()


def test_a_step_neither_waits_for_the_device_nor_sends_it_data(crops):
    objective = LandmarkObjective(LandmarkNet.load(), crops, TOY, 4)
    with CaptureRules():
        sum(objective().values()).backward()


def test_minutes_cut_a_run_short(crops):
    recipe = replace(TOY, steps=10**6, minutes=0.005)
    learner = LandmarkLearner(LandmarkNet.load(), recipe, Ranks(CPU))
    assert len(list(learner.learn(crops, recipe.steps))) < 1000 and learner.step == recipe.steps


def test_a_stage_that_is_slow_to_start_skips_no_steps(crops, monkeypatch):
    now, objective = [0], LandmarkLearner._objective

    def compiling_for_an_hour(*arguments):
        now[0] += 3600
        return objective(*arguments)

    monkeypatch.setattr(LandmarkLearner, "_objective", compiling_for_an_hour)
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    recipe = replace(TOY, steps=10, minutes=1, int8_share=0.4)
    learner = LandmarkLearner(LandmarkNet.load(), recipe, Ranks(CPU))
    assert len(list(learner.learn(crops, recipe.steps))) == 10


def test_fine_tuning_learns_another_convention(labels, tmp_path):
    """These labels put the wrist a fifth of a palm further down the arm, and have no depth."""
    samples, output = read_dataset(labels), tmp_path / "landmarks.safetensors"
    for sample in samples:
        sample.landmarks[:, 0] += 0.2 * (sample.landmarks[:, 0] - sample.landmarks[:, 9])
        sample.world_landmarks[:] = sample.landmark_scores[:] = np.nan
    recipe = replace(TOY, steps=60, batch_size=8, head_learning_rate=1e-3)
    train_landmarks([samples[1:]], output, recipe, device="cpu", progress=False)
    before, after = (
        Detector(landmarks=model).detect(samples[0].image, boxes=samples[0].boxes)
        for model in (True, output)
    )
    old, new = (abs(h.landmarks[:, 0] - samples[0].landmarks[:, 0]).mean() for h in (before, after))
    assert new < 0.5 * old and LandmarkFile.read(output).graphs
    assert abs(after.world_landmarks - before.world_landmarks).mean() < 0.005


def test_a_run_from_the_earlier_shipped_weights_resumes(labels, tmp_path, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = partial(train_landmarks, [read_dataset(labels)], tmp_path / "run.safetensors", TOY)
    with monkeypatch.context() as first, pytest.raises(KeyboardInterrupt):
        first.setattr(landmark_trainer, "fingerprint", lambda _: "a model (13481e40a8bb)")
        first.setattr(landmark_trainer, "exported", interrupt)
        run(device="cpu")
    monkeypatch.setattr(landmark_trainer, "exported", lambda network, _: network.to_file())
    run(device="cpu")
    assert "resuming at step 4 of 4" in capsys.readouterr().err


def test_the_command_reports_pck_and_calibrates(labels, drawn_labels, tmp_path, capsys):
    output = tmp_path / "landmarks.safetensors"
    words = ["--landmarks", "-o", str(output), "--steps", "2", "--batch-size", "2", "-q"]
    assert main(["train", str(drawn_labels), *words]) == 1
    assert "no labelled landmark" in capsys.readouterr().err
    assert main(["train", str(labels), *words]) == 0
    assert json.loads(capsys.readouterr().out)["pck_0.1"] > 90
    assert not torch.equal(LandmarkNet.load(output).calibration, LandmarkNet.load().calibration)


@pytest.mark.skipif("HANDROT_LANDMARK_MODEL" not in os.environ, reason="needs MediaPipe's model")
def test_mediapipes_weights_know_a_hand_when_they_see_one(crops):
    network = network_from_mediapipe(os.environ["HANDROT_LANDMARK_MODEL"]).eval()
    patches = torch.nn.functional.interpolate(crops.pixels[:4].permute(0, 3, 1, 2) / 255, 224)
    assert (network(patches)[1][:, 1] > 0).all() and (network(patches * 0)[1][:, 1] < 0).all()

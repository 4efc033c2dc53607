import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import handrot
from handrot._opencv import cv2
from handrot.arrays import join
from handrot.cli import main
from handrot.demo import draw_scene
from handrot.images import write_image
from handrot.networks import SHIPPED_MODEL, ModelFile
from handrot.pipeline import PRESETS
from handrot.pipeline.landmarks import boxes_around
from handrot.pipeline.propose import Proposals
from handrot.pipeline.sides import paired_sides
from handrot.pipeline.suppress import Found, merge_same_landmarks
from handrot.portable import export_onnx
from handrot.portable.model import _is_best_of_its_kind
from portable.onnx_checks import assert_alike, hands_in, session_of


@pytest.fixture(scope="module")
def fast(fast_file):
    return session_of(fast_file.read_bytes())


def crowd(rows, columns, side, angle=20):
    one_hand = draw_scene([(80, 75, 60, 88, angle)], (160, 160))
    cell = cv2.resize(one_hand, (side, side), interpolation=cv2.INTER_AREA)
    return np.tile(cell, (rows, columns, 1))


def test_names_and_shapes(fast, fast_file):
    assert {end.name: end.shape for end in fast.get_inputs() + fast.get_outputs()} == {
        "image": ["height", "width", 3],
        "boxes": ["hands", 5],
        "scores": ["hands"],
        "landmarks": ["hands", 21, 2],
        "landmark_scores": ["hands", 21],
        "right": ["hands"],
    }
    assert str(Path(handrot.__file__).parent).encode() not in fast_file.read_bytes()


@pytest.mark.parametrize("size", [(200, 150), (640, 480), (1281, 961), (4000, 3000)], ids=str)
def test_finds_what_the_detector_finds(fast, fast_detector, scene, size):
    rgb = cv2.resize(scene, size, interpolation=cv2.INTER_AREA)
    actual, expected = hands_in(fast, rgb), fast_detector.detect(rgb)
    assert len(expected) == 3
    assert_alike(actual, expected)
    actual, expected = (hands[hands.center[:, 0].argsort()] for hands in (actual, expected))
    assert abs(actual.landmark_scores - expected.landmark_scores).mean() < 0.1
    # In the same boxes, because a drawn hand's side is a toss-up that a few pixels can turn.
    alone = fast_detector.detect(rgb, boxes=actual.boxes).right
    assert (
        abs(actual.right - paired_sides(actual.boxes, actual.score, alone, np.zeros(3))).mean()
        < 0.15
    )


def test_twins_doubt_each_others_side(fast):
    # At this angle the drawn hand has a clear side, which is what a twin can doubt.
    (single,), twins = (hands_in(fast, crowd(1, count, 240, angle=-30)) for count in (1, 2))
    expected = paired_sides(twins.boxes, twins.score, np.full(2, single.right), np.zeros(2))
    assert abs(twins.right - expected).mean() < abs(twins.right - single.right).mean() / 2


def test_a_hand_at_the_edge(fast, fast_detector, scene):
    rgb = scene[130:330, 105:260].copy()
    assert len(fast_detector.detect(rgb)) == 1
    assert_alike(hands_in(fast, rgb), fast_detector.detect(rgb))


@pytest.mark.parametrize("shape", [(1, 1), (2, 5000), (5000, 1), (480, 640)], ids=str)
def test_no_hands(fast, shape):
    outputs = fast.run(None, {"image": np.full((*shape, 3), 90, np.uint8)})
    assert [output.shape for output in outputs] == [(0, 5), (0,), (0, 21, 2), (0, 21), (0,)]


def test_every_option_of_the_search(monkeypatch, scene):
    """Unquantised, mirrored, two passes, several scales, and over a hundred hands."""
    monkeypatch.setitem(PRESETS, "accurate", replace(PRESETS["accurate"], sides=(320, 160)))
    file = replace(ModelFile.read(SHIPPED_MODEL), graphs={})
    options = {"preset": "accurate", "min_hand_size": 32, "max_hands": 101, "landmarks": False}
    detector = handrot.Detector(file, threads=1, **options)
    session = session_of(export_onnx(detector))
    assert [output.name for output in session.get_outputs()] == ["boxes", "scores"]
    assert_alike(hands_in(session, scene), detector.detect(scene), share=0.04, worst=0.04)
    assert not hands_in(session, np.full((40, 30, 3), 90, np.uint8))
    assert len(np.unique(hands_in(session, crowd(10, 11, 80)).center // 80, axis=0)) == 101


def test_the_landmarks_second_pass(monkeypatch, scene):
    def far_away(points, boxes):
        """A true second pass moves the points by less than the two engines differ."""
        around = boxes_around(points, boxes)
        return join(around[:, :2] + 2000, around[:, 2:])

    for module in ("pipeline.landmarks", "portable.model"):
        monkeypatch.setattr(f"handrot.{module}.boxes_around", far_away)
    monkeypatch.setitem(PRESETS, "fast", replace(PRESETS["fast"], second_pass=True))
    detector = handrot.Detector("fast", threads=1)
    session = session_of(export_onnx(detector))
    expected = detector.detect(scene)
    assert expected.landmarks.min() > 1500
    assert_alike(hands_in(session, scene), expected)
    assert not hands_in(session, np.full((40, 30, 3), 90, np.uint8))


@pytest.mark.parametrize("seed", range(5))
def test_merges_the_hands_that_the_pipeline_merges(seed):
    random = np.random.default_rng(seed)
    points = (random.random((21, 2)) + random.random((14, 1, 2)) * 0.6).astype(np.float32)
    hands = handrot.Hands.from_boxes(np.ones((14, 5)), np.ones(14), landmarks=points)
    kept = merge_same_landmarks(Found(hands, Proposals.of_one_image(hands.boxes, hands.score)))
    assert len(kept.hands) < 14
    actual = points[_is_best_of_its_kind(torch.from_numpy(points)).numpy()]
    np.testing.assert_array_equal(actual, kept.hands.landmarks)


def test_the_manuals_program(fast_file, scene, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")
    monkeypatch.chdir(fast_file.parent)
    write_image("photo.jpg", scene)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], variables := {})
    assert variables["landmarks"].shape == (3, 21, 2)


def test_the_command_refuses_before_it_works(tmp_path, capsys):
    (path := tmp_path / "hands.onnx").write_text("mine")
    for words, reason in [
        ([path], "--overwrite"),
        ([tmp_path, "--overwrite"], "is a folder"),
        ([path, "--overwrite", "--proposals", "hog-svm"], "only the learned proposer"),
    ]:
        assert main(["onnx", "--output", *map(str, words)]) == 1
        assert reason in capsys.readouterr().err
    assert path.read_text() == "mine"

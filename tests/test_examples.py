import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import handrot
from handrot._opencv import cv2
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.images import to_rgb, write_image
from handrot.video import VideoWriter

EXAMPLES = Path(__file__).parents[1] / "examples"
TRUE = np.array(DEMO_HANDS, float)


@pytest.fixture
def run_example(monkeypatch):
    """Runs a script as `python` would, and gives its variables."""

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


def test_pose_landmarks_land_on_the_hands(run_example):
    variables = run_example("pose_crops.py")
    landmarks, in_crops = variables["landmarks"], variables["in_crops"]
    np.testing.assert_allclose(in_crops[:, 0, 0], in_crops[:, 9, 0], atol=0.1)
    wrists, fingertips = landmarks[landmarks[:, 0, 0].argsort()].swapaxes(0, 1)[[0, 12]]
    up = np.column_stack([np.sin(np.radians(TRUE[:, 4])), -np.cos(np.radians(TRUE[:, 4]))])
    np.testing.assert_allclose(wrists, TRUE[:, :2] - up * TRUE[:, 3:4] / 2, atol=25)
    np.testing.assert_allclose(fingertips, TRUE[:, :2] + up * TRUE[:, 3:4] / 2, atol=25)


def test_webcam_loop_follows_the_hands(run_example, monkeypatch, tmp_path):
    with VideoWriter(tmp_path / "clip.mp4", fps=30) as writer:
        for frame in [draw_scene()] * 3:
            writer.write(frame)
    shown = []
    monkeypatch.setattr(cv2, "imshow", lambda title, picture: shown.append(picture))
    monkeypatch.setattr(cv2, "waitKey", lambda delay: -1)
    hands = run_example("webcam.py", tmp_path / "clip.mp4")["hands"]
    assert (len(shown), sorted(hands.track_id)) == (3, [1, 2, 3])


def test_the_derotating_network_learns(run_example):
    assert run_example("derotate_network.py")["accuracy"] > 0.95


def test_mediapipe_rectangles_are_fractions_and_radians(run_example):
    variables = run_example("from_mediapipe.py")
    assert len(variables["centers"]) == 2
    for center, rotation in zip(variables["centers"], variables["rotations"], strict=True):
        nearest = TRUE[np.abs(TRUE[:, 0] / 640 - center[0]).argmin()]
        np.testing.assert_allclose(center, nearest[:2] / (640, 480), atol=0.03)
        assert np.cos(rotation - np.radians(nearest[4])) > 0.9


def test_mediapipes_two_apis_name_opposite_sides(run_example):
    variables = run_example("from_mediapipe.py")
    # A drawn hand could be either side's.
    names = {"left": ("Left", "Right"), "right": ("Right", "Left")}
    pairs = list(zip(variables["category_names"], variables["labels"], strict=True))
    assert pairs == [names[side] for side in variables["hands"].side] and len(pairs) == 2
    points = variables["normalised"]
    assert points.shape == (2, 21, 3) and (points[:, 0, 2] == 0).all() and abs(points).max() < 1


def test_the_drawn_hands_raise_five_fingers(run_example):
    assert run_example("count_fingers.py")["counts"].tolist() == [5, 5, 5]


def test_a_pinch_is_reported_once(run_example, monkeypatch, detector, scene, capsys):
    hand = replace(detector.detect(scene)[:1], track_id=[1])
    closed = hand.landmarks.copy()
    closed[:, 4] = closed[:, 8]
    frames = [hand, *[replace(hand, landmarks=closed)] * 2, hand]
    monkeypatch.setattr(handrot.Detector, "track", lambda *_: frames)
    run_example("pinch.py")
    first, second = capsys.readouterr().out.splitlines()
    assert "pinches" in first and "lets go" in second


def test_blurring_changes_the_hands_alone(run_example, scene, tmp_path):
    write_image(tmp_path / "photo.png", scene)
    run_example("blur_hands.py", tmp_path / "photo.png", tmp_path / "blurred.png")
    changed = (to_rgb(tmp_path / "blurred.png") != scene).any(2)
    assert changed[150:230, 110:190].mean() > 0.9 and not changed[400:, :200].any()


def test_the_hog_detector_finds_the_drawn_face(run_example):
    variables = run_example("from_opencv_hog.py")
    assert variables["features"].shape == (1, 36, 30, 30)
    np.testing.assert_allclose(variables["rects"], [[114, 54, 72, 72]], atol=10)

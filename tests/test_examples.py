import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

from handrot._opencv import cv2
from handrot.demo import DEMO_HANDS, draw_scene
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
    landmarks = run_example("pose_crops.py")["landmarks"]
    wrists, fingertips = landmarks[landmarks[:, 0, 0].argsort()].swapaxes(0, 1)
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


def test_the_hog_detector_finds_the_drawn_face(run_example):
    variables = run_example("from_opencv_hog.py")
    assert variables["features"].shape == (1, 36, 30, 30)
    np.testing.assert_allclose(variables["rects"], [[114, 54, 72, 72]], atol=10)

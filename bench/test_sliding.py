"""HogDetector beside OpenCV 4 and dlib, and the SVM proposers, on real photographs.

$HANDROT_OPENCV4 and $HANDROT_DLIB each name a Python that has that peer. $HANDROT_FACE_MODEL names
the output of `handrot hog train` on the faces, which saves training it here.
"""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from handrot import Detector, HogDetector
from handrot._opencv import cv2
from handrot.images import find_images, to_rgb
from handrot.sliding.pyramid import to_grey

from .data import DATA, needs_data

pytestmark = needs_data
DLIB_SMALLEST_FACE = 80


@pytest.fixture(scope="module")
def faces():
    if saved := os.environ.get("HANDROT_FACE_MODEL"):
        return HogDetector.load(saved)
    return HogDetector.train(DATA / "faces/caltech_faces", DATA / "faces/train_non_face_scenes")


@pytest.fixture(params=[(640, 480, 6), (1920, 1080, 2)], ids=["640x480", "1920x1080"])
def frames(request):
    """Photos of people, resized."""
    width, height, count = request.param
    photos = find_images(DATA / "oxford/test_dataset")[::130][:count]
    return np.stack([cv2.resize(to_grey(photo), (width, height)) for photo in photos])


def peer_seconds(variable, name, frames, folder):
    if variable not in os.environ:
        return None
    np.save(folder / "frames.npy", frames)
    script = Path(__file__).parent / "peers" / "window_detectors.py"
    return float(
        subprocess.check_output([os.environ[variable], script, name, folder / "frames.npy"])
    )


def on_each(detector, frames, **options):
    return lambda: [detector.detect(frame, **options) for frame in frames]


def test_same_scan_as_opencv(race, faces, frames, tmp_path):
    """A 36x36 window at every 6 pixels, six levels an octave from the picture's own size."""
    cell_6 = HogDetector(faces.templates[1:2], object_size=(36, 36))
    peer = peer_seconds("HANDROT_OPENCV4", "opencv", frames, tmp_path)
    race(on_each(cell_6, frames, min_size=36), {"OpenCV 4": peer}, {"OpenCV 4": 6}, per=len(frames))


def test_same_smallest_face_as_dlib(race, faces, frames, tmp_path):
    peer = peer_seconds("HANDROT_DLIB", "dlib", frames, tmp_path)
    ours = on_each(faces, frames, min_size=DLIB_SMALLEST_FACE)
    race(ours, {"dlib": peer}, {"dlib": 2}, per=len(frames))


def test_cascade(race, faces, frames):
    dense = on_each(faces.dense(), frames)
    race(on_each(faces, frames), {"dense": dense}, {"dense": 3}, per=len(frames))


def test_cascade_on_cmu_mit(race, faces):
    photos = [to_grey(path) for path in find_images(DATA / "faces/test_scenes")[::6]]
    dense = on_each(faces.dense(), photos)
    race(on_each(faces, photos), {"dense": dense}, {"dense": 3}, per=len(photos))


@pytest.mark.parametrize("proposals", ["hog-svm", "conv-svm"])
def test_hands_on_oxford(race, threads, proposals):
    photos = [to_rgb(path) for path in find_images(DATA / "oxford/test_dataset")[::100]]
    race(
        on_each(Detector(proposals=proposals, threshold=0, threads=threads), photos),
        per=len(photos),
    )

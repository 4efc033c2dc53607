"""The detector and the tracker beside MediaPipe, on one core unless a test says two threads.

MediaPipe needs an environment of its own; $HANDROT_MEDIAPIPE names that environment's Python.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import handrot
from handrot._opencv import cv2
from handrot.benchmark.timing import time_together
from handrot.demo import draw_scene
from handrot.images import find_images, to_rgb
from handrot.video import VideoReader

from .data import DATA, needs_data

sizes = pytest.mark.parametrize("size", [(320, 240), (640, 480), (1920, 1080)], ids=str)
thresholds = pytest.mark.parametrize("threshold", [0.4, 0], ids=["default", "as scored for AP"])


@pytest.fixture
def one_core():
    """MediaPipe has no thread setting. A child process inherits this."""
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("pinning to one core needs Linux")
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture
def mediapipe(one_core, tmp_path):
    """`mediapipe(job, frames)` is a function that runs the job on the frames, or None."""
    python = os.environ.get("HANDROT_MEDIAPIPE")
    if not python:
        yield lambda job, frames: None
        return
    command = [python, Path(__file__).parent / "peers" / "mediapipe_worker.py"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:

        def peer(job, frames):
            np.savez(path := tmp_path / f"{job}.npz", *frames)

            def run():
                print(json.dumps([job, str(path)]), file=worker.stdin, flush=True)
                return int(worker.stdout.readline())

            run()
            return run

        yield peer


@pytest.fixture(scope="module")
def two_handed_runs():
    """The stretches of the clips in which every frame shows two hands."""
    detector, runs = handrot.Detector(threshold=0.6), []
    for clip in sorted((DATA / "videos").glob("*.mkv")):
        runs.append([])
        for frame in VideoReader(clip):
            if len(detector.detect(frame.rgb)) == 2:
                runs[-1].append(frame.rgb)
            else:
                runs.append([])
    return [run for run in runs if run]


def detect_all(detector, frames):
    return lambda: [detector.detect(frame) for frame in frames]


def resized(rgb, size):
    """The whole picture in a frame of that size, with black beside it."""
    return np.asarray(ImageOps.pad(Image.fromarray(rgb), size))


@pytest.fixture(scope="module")
def signers():
    """Frames of other signers than the clips', by their number of hands."""
    detector, paths = handrot.Detector(), find_images(DATA / "keypoints" / "signers")
    frames = [to_rgb(path) for path in paths]
    counts = [len(hands) for hands in detector.detect_many(frames)]
    singles, pairs = (
        [rgb for rgb, count in zip(frames, counts, strict=True) if count == wanted][:10]
        for wanted in (1, 2)
    )
    scenes = find_images(DATA / "faces" / "train_non_face_scenes")[:10]
    rooms = [to_rgb(path) for path in scenes]
    tiles = np.array([resized(rgb, (400, 300)) for rgb in pairs])
    tiles = [np.r_[tiles[n : n + 5], np.zeros_like(tiles[:4])] for n in range(5)]
    mosaics = [np.vstack([np.hstack(row) for row in np.split(nine, 3)]) for nine in tiles]
    return {0: rooms, 1: singles, 2: pairs, 10: mosaics}


@needs_data
@sizes
@pytest.mark.parametrize("count", [0, 1, 2, 10], ids="{} hands".format)
@pytest.mark.parametrize("model, target", [("fast", 3.5), ("balanced", 2)])
def test_with_landmarks(race, mediapipe, signers, model, target, count, size):
    frames = [resized(rgb, size) for rgb in signers[count]]
    race(
        detect_all(handrot.Detector(model, threads=1), frames),
        {"MediaPipe Hands": mediapipe("ten hands" if count > 2 else "hands", frames)},
        {"MediaPipe Hands": target} if count == 2 else {},
        per=len(frames),
    )


@needs_data
@sizes
def test_fast_without_landmarks(race, mediapipe, signers, size):
    frames = [resized(rgb, size) for rgb in signers[2]]
    race(
        detect_all(handrot.Detector("fast", threads=1, landmarks=False), frames),
        {"palm detector": mediapipe("palm", frames)},
        {"palm detector": 2},
        per=len(frames),
        least_rounds=7,
    )


@needs_data
@sizes
@pytest.mark.parametrize("model", ["fast", "balanced"])
def test_two_threads_on_a_frame(race, signers, model, size):
    frames = [resized(rgb, size) for rgb in signers[2]]
    two, one = (detect_all(handrot.Detector(model, threads=n), frames) for n in (2, 1))
    race(two, {"one thread": one}, {"one thread": 1.5}, per=len(frames))


def test_the_engine(race, monkeypatch):
    native, scene = handrot.Detector(threads=1), draw_scene()
    native.detect(scene)
    monkeypatch.setattr("handrot.ops.kernels.Network", None)
    peer = detect_all(handrot.Detector(threads=1), [scene])
    race(detect_all(native, [scene]), {"the same on ONNX Runtime": peer}, least_rounds=20)


def test_the_landmark_step_a_hand(race, mediapipe):
    """Ours also cuts the patches and decodes the points."""
    scene, pipeline = draw_scene(), handrot.Detector(threads=1).pipeline()
    hands = pipeline.find(scene, "rgb", 0.4)

    def locate():
        with pipeline.runner.running():
            pipeline.landmarker(scene, hands, np.zeros(len(hands), int))()

    peer = mediapipe("landmarks", list(hands.crops(scene)))
    race(locate, {"its network": peer}, {"its network": 4}, per=len(hands), least_rounds=50)


@needs_data
@thresholds
def test_balanced_on_oxford(race, mediapipe, threshold):
    photos = [to_rgb(path) for path in find_images(DATA / "oxford" / "test_dataset")]
    race(
        detect_all(handrot.Detector(threshold=threshold, threads=1), photos),
        {"MediaPipe Hands": mediapipe("hands", photos)},
        {"MediaPipe Hands": 1},
        per=len(photos),
        least_rounds=1,
    )


@needs_data
@thresholds
def test_accurate_on_500x400_photos(race, threshold):
    paths = find_images(DATA / "oxford" / "test_dataset")[::40]
    photos = [cv2.resize(to_rgb(path), (500, 400)) for path in paths]
    detector = handrot.Detector("accurate", threshold=threshold, threads=1)
    race(detect_all(detector, photos), per=len(photos), least_rounds=2)


@needs_data
@sizes
def test_tracking_two_hands(race, mediapipe, two_handed_runs, size):
    # There and back, so that repeating the clip has no cut to recover from.
    run = [resized(rgb, size) for rgb in max(two_handed_runs, key=len)]
    frames, detector = run + run[::-1], handrot.Detector("fast", threads=1)
    race(
        lambda: list(detector.track(frames)),
        {"MediaPipe Hands tracking": mediapipe("tracking", frames)},
        {"MediaPipe Hands tracking": 3.5},
        per=len(frames),
        least_rounds=5,
    )


@pytest.mark.parametrize("size", [(160, 120), (1920, 1080), (4000, 3000)], ids=str)
@pytest.mark.parametrize("model", ["fast", "balanced", "accurate"])
def test_other_sizes(race, threads, model, size):
    scene = cv2.resize(draw_scene(), size)
    race(detect_all(handrot.Detector(model, threads=threads), [scene]))


def test_first_detection(report):
    def process(code):
        return lambda: subprocess.run([sys.executable, "-c", code], check=True)

    detect = "handrot.Detector().detect(numpy.zeros((480, 640, 3), 'uint8'))"
    codes = {"import torch": "import torch", "first detection": f"import handrot, numpy; {detect}"}
    seconds = time_together({name: process(code) for name, code in codes.items()}, 0)
    report(", ".join(f"{name} {value:.2f} s" for name, value in seconds.items()))

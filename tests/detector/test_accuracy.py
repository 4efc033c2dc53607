"""Floors for the shipped models, where the labelled data is at hand."""

import pytest

from handrot import Detector
from handrot._opencv import cv2
from handrot.evaluation import evaluate
from handrot.formats import read_dataset
from handrot.images import find_images, to_rgb


@pytest.mark.parametrize(
    "model, ap, within_10", [("fast", 84, 70), ("balanced", 90.5, 71), ("accurate", 91.5, 73)]
)
def test_oxford(shared_data, model, ap, within_10):
    samples = read_dataset(shared_data / "oxford" / "test_dataset" / "test_data")
    found = Detector(model, threshold=0).detect_many(sample.image for sample in samples)
    figures = evaluate(samples, found).figures()
    assert figures["ap"] >= ap and figures["within_10"] >= within_10


@pytest.mark.parametrize("name, floors", [("signers", (70, 87, 97.5)), ("photos", (51.5, 71, 88))])
def test_landmarks(shared_data, name, floors):
    samples = read_dataset(shared_data / "keypoints" / name)
    figures = evaluate(samples, Detector().detect_many(s.image for s in samples)).figures()
    for key, floor in zip(("pck_0.1", "pck_0.2", "side"), floors, strict=True):
        assert figures[key] >= floor


def test_few_enlarged_faces_are_taken_for_hands(shared_data):
    paths = find_images(shared_data / "faces" / "caltech_faces")[5::10]
    faces = (cv2.resize(to_rgb(path), (256, 256), interpolation=cv2.INTER_CUBIC) for path in paths)
    wrong = sum(len(hands) > 0 for hands in Detector(landmarks=False).detect_many(faces))
    assert len(paths) > 600 and wrong <= 11

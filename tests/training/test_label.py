import json
import os
from dataclasses import replace

import numpy as np
import pytest

from handrot import Hands
from handrot.cli import label, main
from handrot.formats import read_dataset
from handrot.geometry import wrap_degrees
from handrot.images import to_rgb
from handrot.training.data.examples import weighted_examples
from handrot.training.data.targets import HAND, HAS_KNUCKLE, KIND
from handrot.training.labelling import hands_of, sure_knuckle_angles, with_landmarks
from handrot.training.mediapipe_teacher import MediaPipeTeacher


def test_a_labelled_folder_is_a_training_set(drawn_labels, samples, tmp_path):
    output = tmp_path / "labels.jsonl"
    assert main(["label", str(drawn_labels.parent), "-o", str(output), "-q"]) == 0
    labelled = {sample.image.name: sample for sample in read_dataset(output)}
    for sample in samples:
        ours = labelled[sample.image.name]
        distances = np.linalg.norm(ours.boxes[:, None, :2] - sample.boxes[:, :2], axis=-1)
        assert (distances.min(0) < 15).all()
    targets = np.concatenate([e.targets for e in weighted_examples([list(labelled.values())])])
    assert (targets[:, KIND] == HAND).sum() >= 18 and targets[:, HAS_KNUCKLE].mean() > 0.5
    assert all(np.isfinite(sample.landmarks).all() for sample in labelled.values())
    assert (
        main(["label", str(samples[0].image), "--no-landmarks", "-o", str(output), "--overwrite"])
        == 0
    )
    assert np.isnan(read_dataset(output)[0].knuckle_angle).all()


def test_unsure_hands_are_doubtful(samples, capsys):
    assert main(["label", str(samples[0].image), "--sure", "1", "--teacher-knuckles", "-q"]) == 0
    hands = json.loads(capsys.readouterr().out)["hands"]
    assert hands and all(hand["doubtful"] and "knuckle_angle" in hand for hand in hands)


def test_keep_boxes_adds_only_the_knuckle_angles_that_are_sure(drawn_labels, tmp_path, monkeypatch):
    def teacher(rgb, hands):
        points = np.zeros((2, 21, 2))
        points[:, 9] = 40, 0
        return replace(
            hands,
            landmarks=points,
            landmark_scores=np.repeat([[0.9], [0.3]], 21, 1),
            side=["left"] * 2,
        )

    bare, output = tmp_path / "bare.jsonl", tmp_path / "labels.jsonl"
    bare.write_text(drawn_labels.read_text().replace("knuckle_angle", "unused"))
    monkeypatch.setattr(label, "MediaPipeTeacher", lambda *_: teacher)
    monkeypatch.setattr(label, "fingerprint", str)
    words = ["label", str(bare), "--images", str(drawn_labels.parent), "--keep-boxes", "-q"]
    assert main([*words, "--knuckles", "model.tflite", "-o", str(output)]) == 0
    for before, after in zip(read_dataset(drawn_labels), read_dataset(output), strict=True):
        np.testing.assert_allclose(after.boxes, before.boxes, atol=0.02)
        np.testing.assert_array_equal(after.knuckle_angle, [90, np.nan])
    assert main([*words, "--knuckles", "model.tflite", "-o", str(output)]) == 1


def test_what_a_person_labelled_is_kept(samples, detector):
    rgb, labels = to_rgb(samples[0].image), hands_of(samples[0])
    found = detector.detect(rgb, boxes=labels.boxes)
    labels.landmarks[0, :2] = 7
    labels.side[1], labels.side_score[1] = found.mirrored(0).side[1], 1
    merged = with_landmarks(rgb, labels, lambda rgb, hands: found)
    assert (merged.landmarks[0, :2] == 7).all() and np.isnan(merged.landmarks[0, 2:]).all()
    assert merged.side.tolist() == [found.side[0], found.mirrored(0).side[1]]
    assert np.isnan(merged.landmarks[1]).all()


def test_hands_that_the_labels_missed_become_doubtful(drawn_labels, samples, tmp_path):
    half, output = tmp_path / "half.jsonl", tmp_path / "labels.jsonl"
    record = json.loads(drawn_labels.read_text().splitlines()[1])
    half.write_text(json.dumps(record | {"hands": record["hands"][:1]}))
    words = ["label", str(half), "--images", str(drawn_labels.parent), "--doubt-missed", "-q"]
    assert main(words) == 1
    assert main([*words, "--keep-boxes", "--threshold", "0.5", "-o", str(output)]) == 0
    (completed,) = read_dataset(output)
    assert completed.doubtful.tolist() == [False, True]
    np.testing.assert_allclose(completed.boxes[0], samples[1].boxes[0], atol=0.02)
    np.testing.assert_allclose(completed.boxes[1, :2], samples[1].boxes[1, :2], atol=10)


@pytest.mark.skipif("HANDROT_LANDMARK_MODEL" not in os.environ, reason="needs MediaPipe's model")
def test_mediapipe_finds_the_axis_of_drawn_hands_and_not_of_background(samples):
    teacher = MediaPipeTeacher(os.environ["HANDROT_LANDMARK_MODEL"])

    def angles(rgb, boxes):
        return sure_knuckle_angles(teacher(rgb, Hands.from_boxes(boxes, [1] * len(boxes))))

    errors = []
    for sample in samples:
        crooked = sample.boxes + np.array([0, 0, 0, 0, 25])
        errors += list(wrap_degrees(angles(to_rgb(sample.image), crooked) - sample.boxes[:, 4]))
    assert np.isfinite(errors).mean() > 0.5 and np.nanmedian(np.abs(errors)) < 8
    assert np.isnan(angles(np.full((200, 200, 3), 128, np.uint8), [[99, 99, 50, 50, 0]])).all()


def test_keep_boxes_draws_and_resumes_like_detect(drawn_labels, tmp_path):
    output = tmp_path / "labels.jsonl"
    words = ["label", str(drawn_labels), "--keep-boxes", "--doubt-missed", "-q", "-o", str(output)]
    assert main([*words, "--draw", str(tmp_path / "drawn")]) == 0
    assert len(list((tmp_path / "drawn").iterdir())) == 12
    lines = output.read_text().splitlines(True)
    output.write_text("".join(lines[:5]) + lines[5][:40])
    assert main([*words, "--draw", str(tmp_path / "drawn"), "--resume"]) == 0
    assert output.read_text() == "".join(lines)

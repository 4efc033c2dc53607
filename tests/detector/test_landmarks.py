import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

from hand_checks import assert_found, assert_same
from handrot import Detector, Hands
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.geometry import direction_of, rotate, wrap_degrees
from handrot.images import as_tensor
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL, LandmarkFile
from handrot.pipeline.landmarks import brightened
from handrot.pipeline.propose import Proposals
from handrot.pipeline.suppress import Found, merge_same_landmarks
from handrot.skeleton import knuckle_angle

# Where the drawn hand's fingertips end, thumb first, as shares of its box.
DRAWN_TIPS = np.array([(-0.45, 0.02), (-0.25, -0.38), (-0.03, -0.45), (0.19, -0.4), (0.4, -0.25)])


def by_x(hands):
    return hands[hands.center[:, 0].argsort()]


def tip_errors(hands, boxes):
    boxes = np.array(boxes, float)[:, None]
    tips = boxes[..., :2] + rotate(DRAWN_TIPS * boxes[..., 2:4], direction_of(boxes[..., 4]))
    return np.linalg.norm(hands.landmarks[:, 4::4] - tips, axis=2) / boxes[..., 3]


@pytest.mark.parametrize("model", ["fast", "balanced", "accurate"])
def test_fingertips_lie_on_the_drawn_ones(scene, model):
    hands = by_x(Detector(model).detect(scene))
    assert tip_errors(hands, DEMO_HANDS).max() < 0.1
    assert hands.landmark_scores.shape == (3, 21) and hands.landmark_scores.mean() > 0.6
    assert set(hands.side) <= {"left", "right"} and (hands.side_score >= 0.5).all()
    np.testing.assert_allclose(hands.knuckle_angle, knuckle_angle(hands.landmarks), atol=1e-3)


@pytest.mark.parametrize("degrees", [0, 70, 180, -120])
def test_world_landmarks_are_metres_in_the_pictures_axes(detector, degrees):
    (hand,) = detector.detect(draw_scene([(160, 120, 80, 116, degrees)], (320, 240)))
    world = hand.world_landmarks
    assert 0.13 < np.linalg.norm(world[12] - world[0]) < 0.22
    assert abs(wrap_degrees(knuckle_angle(world[:, :2]) - hand.knuckle_angle)) < 12
    np.testing.assert_allclose(world.mean(0), 0, atol=1e-3)


def test_a_dark_picture_has_the_landmarks_of_a_bright_one(detector, scene):
    boxes = np.array(DEMO_HANDS, np.float32)
    half, eighth = (detector.detect(scene // n, boxes=boxes).landmarks for n in (2, 8))
    assert (np.linalg.norm(half - eighth, axis=2) / boxes[:, 3:4]).mean() < 0.01


def test_only_patches_with_a_dark_middle_are_brightened():
    patches = torch.full((4, 3, 8, 8), 200, dtype=torch.uint8)
    patches[:, :, 2:6, 2:6] = torch.tensor([150, 50, 5, 0]).view(4, 1, 1, 1)
    result = brightened(patches)
    assert result[:, 0, 4, 4].tolist() == [150, 100, 30, 0]
    assert result[:, 0, 0, 0].tolist() == [200, 255, 255, 255]


def test_a_mirrored_picture_has_mirrored_hands(scene):
    detector = Detector("accurate")
    expected = detector.detect(scene)
    mirrored = by_x(detector.detect(scene[:, ::-1]).mirrored(640))
    assert mirrored.side.tolist() == by_x(expected).side.tolist()
    np.testing.assert_allclose(mirrored.landmarks, by_x(expected).landmarks, atol=3)
    np.testing.assert_allclose(mirrored.world_landmarks, by_x(expected).world_landmarks, atol=0.005)


def test_accurate_recovers_the_fingertips_that_a_shifted_box_cuts_off(scene):
    pipeline, boxes = Detector("accurate").pipeline(), np.array(DEMO_HANDS, np.float32)
    shifted = boxes.copy()
    shifted[:, :2] += rotate(boxes[:, 3:4] * np.float32([0, 0.35]), direction_of(boxes[:, 4]))
    hands, owners = Hands.from_boxes(shifted, np.ones(3), shifted[:, 4]), np.zeros(3, np.int64)
    with pipeline.runner.running():
        once = replace(hands, **pipeline.landmarker.locate(scene, shifted, owners)().fields)
        twice = pipeline.landmarker(scene, hands, owners)()
    assert tip_errors(twice, boxes).max() < 0.1 < tip_errors(once, boxes).max()


def test_red_and_blue_look_alike(detector, scene):
    np.testing.assert_array_equal(
        *(detector.detect(x).landmarks for x in (scene, scene[..., ::-1]))
    )


def test_landmarks_can_be_left_out(detector, scene):
    hands = Detector(landmarks=False).detect(scene)
    assert_same(hands, detector.detect(scene))
    names = ("landmarks", "landmark_scores", "world_landmarks", "side", "side_score")
    assert all(getattr(hands, name) is None for name in names)
    assert pickle.loads(pickle.dumps(Detector(landmarks=False))).detect(scene).landmarks is None


def test_no_hands_have_empty_fields(detector):
    none = detector.detect(np.zeros((40, 40), np.uint8))
    assert none.landmarks.shape == (0, 21, 2) and none.side.shape == (0,)
    assert not none.mask(np.zeros((40, 40), np.uint8)).any()


def test_the_8_bit_network_follows_the_float_one(detector, scene):
    exact = Detector(landmarks=replace(LandmarkFile.read(SHIPPED_LANDMARKS), graphs={}))
    np.testing.assert_allclose(*(d.detect(scene).landmarks for d in (detector, exact)), atol=3)


def test_each_kind_of_model_is_refused_as_the_other():
    with pytest.raises(ValueError, match="is a handrot landmark model, and not a handrot hand"):
        Detector(SHIPPED_LANDMARKS)
    with pytest.raises(ValueError, match="is a handrot hand model, and not a handrot landmark"):
        Detector(landmarks=SHIPPED_MODEL)
    with pytest.raises(ValueError, match="landmarks is True, False or the path"):
        Detector(landmarks="none.safetensors")


def test_detections_with_the_same_landmarks_are_one_hand(detector, scene):
    hands = detector.detect(scene)[[0, 1, 0, 0]]
    hands.landmarks[2] += 3
    proposals = Proposals(hands.boxes, hands.score, np.array([0, 0, 0, 1]))
    assert merge_same_landmarks(Found(hands, proposals)).proposals.owners.tolist() == [0, 0, 1]


def test_upright_boxes_give_one_hand_each_in_their_order(detector, scene):
    boxes = np.array(DEMO_HANDS)[[2, 0, 1]]
    xyxy = [*Hands.from_boxes(boxes, [1] * 3).tight_xyxy, [20, 400, 80, 460]]
    hands = detector.detect(scene, boxes=xyxy)
    assert_found(hands[:3], boxes)
    assert tip_errors(hands[:3], boxes).max() < 0.1
    assert hands.score[3] < 0.2 and hands.center[3].tolist() == [50, 430]


def test_rotated_boxes_come_back_unchanged(detector, scene):
    hands = detector.detect(as_tensor(scene), boxes=torch.tensor(DEMO_HANDS))
    np.testing.assert_array_equal(hands.boxes, DEMO_HANDS)
    assert tip_errors(hands, DEMO_HANDS).max() < 0.1
    assert detector.detect(scene, boxes=[]).landmarks.shape == (0, 21, 2)


@pytest.mark.parametrize(
    "boxes", [[1, 2, 3, 4], [[1, 2, 3]], [[9, 9, 5, 20]], [[1, 1, 5, np.nan]], [[1], [1, 2]], "a"]
)
def test_bad_boxes_are_named(detector, scene, boxes):
    with pytest.raises(ValueError, match="boxes"):
        detector.detect(scene, boxes=boxes)


def test_the_mask_covers_the_hands_and_little_else(detector, scene):
    hands = detector.detect(scene)
    x, y = hands.landmarks.reshape(-1, 2).astype(int).T
    tight, usual = hands.mask(scene, 0.02), hands.mask(scene)
    assert usual.dtype == bool and usual.shape == (480, 640) and tight[y, x].all()
    assert usual[tight].all() and tight.sum() < usual.sum() < 2 * hands.size.prod(1).sum()
    assert Hands.from_boxes(DEMO_HANDS, [1] * 3).mask(scene)[190, 150]
    unsure = replace(hands, landmark_scores=0 * hands.landmark_scores).mask(scene)
    assert unsure[usual].all() and unsure.sum() > 1.1 * usual.sum()


def test_unaligned_crops_are_not_turned(detector, scene):
    _, transforms = detector.detect(scene).crops(scene, align=None, return_transforms=True)
    assert not transforms[:, [0, 1], [1, 0]].any()


def test_the_drawing_shows_the_landmarks(detector, scene):
    hands = detector.detect(scene)
    x, y = hands.landmarks.reshape(-1, 2).astype(int).T
    assert (hands.draw(scene)[y, x] > 200).all()

from dataclasses import replace

import numpy as np
import pytest
import torch

from handrot import Hands, geometry
from handrot._opencv import cv2

BOXES = [(150, 190, 96, 140, -25), (340, 300, 88, 128, 90), (520, 170, 80, 116, -180)]
HANDS = Hands.from_boxes(BOXES, [0.9, 0.7, 0.5], [0, 80, 170])


def test_angles_lie_in_the_half_open_range():
    assert HANDS.angle.tolist() == [-25, 90, 180]
    edge = np.float32([-180, 180.00001, 540, -1e-8, 360])
    assert ((geometry.wrap_degrees(edge) > -180) & (geometry.wrap_degrees(edge) <= 180)).all()


def test_corners_are_those_of_an_opencv_rotated_rect():
    for hand in HANDS:
        points = cv2.boxPoints((hand.center.tolist(), hand.size.tolist(), float(hand.angle)))
        np.testing.assert_allclose(hand.corners, np.roll(points, -1, 0), atol=1e-3)
    rebuilt = geometry.from_corners(torch.from_numpy(HANDS[:2].corners))
    np.testing.assert_allclose(rebuilt, HANDS[:2].boxes, atol=1e-3)


def test_upright_boxes():
    np.testing.assert_allclose(HANDS.xyxy[:, :2], HANDS.corners.min(1), atol=1e-3)
    np.testing.assert_allclose(HANDS.xyxy[:, 2:], HANDS.corners.max(1), atol=1e-3)
    ellipse = cv2.ellipse2Poly((150, 190), (48, 70), -25, 0, 360, 1)
    np.testing.assert_allclose(HANDS.tight_xyxy[0], [*ellipse.min(0), *ellipse.max(0)], atol=0.6)


def test_selecting():
    assert len(HANDS[HANDS.score > 0.6]) == 2
    assert HANDS[[2, 0]].knuckle_angle.tolist() == [170, 0]
    assert HANDS[-1].center.tolist() == [520, 170]
    assert [hand.angle for hand in HANDS] == [-25, 90, 180]
    with pytest.raises(IndexError):
        HANDS[3]


def test_no_hands(scene):
    none = HANDS[:0]
    assert not none and repr(none) == "Hands: none"
    assert none.corners.shape == (0, 4, 2) and none.tight_xyxy.shape == (0, 4)
    assert none.crops(scene, 32).shape == (0, 32, 32, 3)
    np.testing.assert_array_equal(none.draw(scene), scene)


def test_printing():
    assert repr(HANDS[1]).splitlines() == [
        "Hands: 1",
        "  score 0.70  center (340, 300)  size 88x128  angle 90  knuckle_angle 80",
    ]


@pytest.mark.parametrize("align", ["angle", "knuckle_angle"])
def test_crops_map_back_to_the_image(align):
    y, x = np.indices((480, 640)) + 0.5
    ramps = np.dstack([x / 640, y / 480, 0 * x])
    crops, transforms = HANDS.crops(ramps, 64, align=align, return_transforms=True)
    for crop, transform, hand in zip(crops, transforms, HANDS, strict=True):
        np.testing.assert_allclose(transform @ [32, 32, 1], hand.center, atol=1e-3)
        up = transform @ [0, -64, 0]
        assert np.hypot(*up) == pytest.approx(1.5 * hand.size.max())
        turn = np.degrees(np.arctan2(up[0], -up[1])) - getattr(hand, align)
        assert geometry.wrap_degrees(turn) == pytest.approx(0, abs=1e-3)
        seen = crop[10, 50, :2] / 255 * [640, 480]
        np.testing.assert_allclose(seen, transform @ [50.5, 10.5, 1], atol=2.5)


def test_pictures_come_back_in_the_order_given(scene):
    bgr, drawn = scene[..., ::-1], HANDS.draw(scene)
    assert (drawn != scene).any()
    np.testing.assert_array_equal(HANDS.draw(bgr, color="bgr"), drawn[..., ::-1])
    np.testing.assert_array_equal(HANDS.crops(bgr, color="bgr"), HANDS.crops(scene)[..., ::-1])


def test_shapes_are_checked():
    with pytest.raises(ValueError, match=r"size must have shape \(3, 2\)"):
        replace(HANDS, size=HANDS.size[:2])
    with pytest.raises(ValueError, match="track_id"):
        replace(HANDS, track_id=[1])


def test_mirroring_and_averaging_follow_each_fields_kind():
    mirrored = HANDS.mirrored(640)
    np.testing.assert_allclose(mirrored.boxes[0], (490, 190, 96, 140, 25))
    assert mirrored.angle[2] == 180 and mirrored.knuckle_angle.tolist() == [0, -80, -170]
    mean = HANDS.mean_with(mirrored)
    assert mean.center[:, 0].tolist() == [320] * 3 and mean.knuckle_angle[2] == 180

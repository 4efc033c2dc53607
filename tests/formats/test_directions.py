"""An angle that a tool chose is not a direction."""

import cv2
import numpy as np
import pytest

from formats import dataset_files as files
from formats.dataset_files import corners_of, hand_keypoints, joined, write
from handrot.formats import read_dataset


def hands(count, spread, seed=0):
    random = np.random.default_rng(seed)
    sizes = random.uniform([15, 26], [25, 40], (count, 2))
    return np.column_stack([[(100, 50)] * count, sizes, random.normal(0, spread, count)])


def opencv(box):
    return cv2.boxPoints(cv2.minAreaRect(corners_of(box).astype(np.float32)))


def top_first(box):
    return np.roll(corners_of(box), -corners_of(box)[:, 1].argmin(), axis=0)


def long_side_first(box):
    return corners_of([*box[:2], box[3], box[2], box[4] % 180 - 90])


def ultralytics(box):
    return corners_of([*box[:4], (box[4] - 45) % 180 + 45])[[1, 0, 3, 2]]


def dota(root, quadrilaterals):
    lines = [f"{joined(corners)} hand 0" for corners in quadrilaterals]
    write(files.dota(root, {"a": []}) / "labelTxt/a.txt", "\n".join(lines))
    return root


@pytest.mark.parametrize("order", [opencv, top_first, long_side_first, ultralytics])
@pytest.mark.parametrize("spread", [15, 180])
def test_a_tools_corner_order_is_no_direction(tmp_path, caplog, order, spread):
    dota(tmp_path, map(order, hands(60, spread)))
    assert not read_dataset(tmp_path)[0].directed.any()
    assert "--direction" in caplog.text
    assert read_dataset(tmp_path, direction=True)[0].directed.all()


@pytest.mark.parametrize("spread", [0.5, 10, 20, 40, 180])
@pytest.mark.parametrize("count", [1, 25, 200])
def test_hands_that_mostly_point_up_keep_their_direction(tmp_path, count, spread):
    (sample,) = read_dataset(dota(tmp_path, map(corners_of, hands(count, spread))))
    assert sample.directed.all()


@pytest.mark.parametrize("writer", [files.dota, files.yolo_obb, files.rotated_csv])
@pytest.mark.parametrize("angles", [[0, 0, 0, 0.4], [0] * 18 + [30, -20]])
def test_a_set_of_mostly_untouched_boxes_has_no_direction(tmp_path, writer, angles):
    (sample,) = read_dataset(writer(tmp_path, {"a": [(60, 40, 20, 30, a) for a in angles]}))
    assert not sample.directed.any()


@pytest.mark.parametrize(
    ("rotations", "directed"), [([0, 0, 0, 0.4], [0] * 4), ([0, 359.7, 35, 200], [0, 0, 1, 1])]
)
def test_a_default_rotation_is_no_direction(tmp_path, rotations, directed):
    boxes = [{"bbox": [50, 25, 20, 30], "attributes": {"rotation": r}} for r in rotations]
    (sample,) = read_dataset(files.coco(tmp_path, boxes))
    assert sample.directed.tolist() == directed
    np.testing.assert_allclose(sample.upright_xyxy[0], [50, 25, 70, 55])


def test_keypoints_turn_a_box_that_has_the_default_rotation(tmp_path):
    points = hand_keypoints(40).ravel().tolist()
    box = {"bbox": [80, 10, 60, 40], "attributes": {"rotation": 0}, "keypoints": points}
    np.testing.assert_allclose(read_dataset(files.coco(tmp_path, [box]))[0].boxes[:, 4], [40])


def test_stated_angles_are_believed(tmp_path):
    boxes = [(60, 40, 20, 30, angle) for angle in [0] * 30 + [0.4]]
    assert read_dataset(files.json_lines(tmp_path, {"a": boxes}))[0].directed.all()

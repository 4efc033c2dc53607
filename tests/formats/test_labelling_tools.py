"""Pascal VOC, Label Studio, and the ways in which tools write COCO keypoints."""

import json

import numpy as np
import pytest

from formats import dataset_files as files
from formats.dataset_files import HEIGHT, WIDTH, blank_image, corners_of, hand_keypoints, write
from handrot.formats import DatasetError, read_dataset
from handrot.skeleton import NAMES

CORNERS = "<bndbox><xmin>10</xmin><ymin> 20.5 </ymin><xmax>30</xmax><ymax>60</ymax></bndbox>"
HAND = f"<name>hand</name>{CORNERS}"
POINTS = hand_keypoints(30)


def voc(*objects, size=(WIDTH, HEIGHT)):
    head = "<size><width>{}</width><height>{}</height></size>".format(*size)
    body = "".join(f"<object>{each}</object>" for each in objects)
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotation>{head}{body}</annotation>'


def test_voc_gives_hands_and_not_people(tmp_path):
    person = f"<name>person</name>{CORNERS.replace('10', '0')}<part>{HAND}</part>"
    blank_image(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", voc(f"{HAND}<difficult>1</difficult>", person), "utf-8-sig")
    (sample,) = read_dataset(tmp_path)
    assert sample.upright_xyxy.tolist() == [[10, 20.5, 30, 60]] * 2
    assert sample.doubtful.tolist() == [True, False]


def test_voc_rotations(tmp_path):
    cvat = "<attributes><attribute><name>rotation</name><value>35</value></attribute></attributes>"
    turned = "<robndbox><cx>60</cx><cy>40</cy><w>20</w><h>30</h><angle>1.5708</angle></robndbox>"
    blank_image(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", voc(HAND + cvat, turned))
    expected = [[20, 40.25, 20, 39.5, 35], [60, 40, 20, 30, 90]]
    np.testing.assert_allclose(read_dataset(tmp_path)[0].boxes, expected, atol=1e-3)


def test_voc_splits_are_never_mixed(tmp_path):
    for split, name in {"train": "a", "val": "b"}.items():
        blank_image(tmp_path / f"JPEGImages/{name}.jpg")
        write(tmp_path / f"Annotations/{name}.xml", voc(HAND))
        write(tmp_path / f"ImageSets/Main/{split}.txt", f"{name}\n")
    for path in (tmp_path, tmp_path / "Annotations"):
        assert [sample.image.name for sample in read_dataset(path, split="val")] == ["b.jpg"]
        with pytest.raises(DatasetError, match="choose one of its splits"):
            read_dataset(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (voc(HAND)[:-5], "not valid XML"),
        (voc("<name>hand</name>"), "object 1: <bndbox> lacks <xmin>"),
        (voc(HAND, size=(100, 200)), "for 100x200 pixels"),
    ],
)
def test_broken_voc_is_named(tmp_path, text, message):
    blank_image(tmp_path / "a.jpg")
    write(tmp_path / "a.xml", text)
    with pytest.raises(DatasetError, match=rf"a\.xml.*{message}"):
        read_dataset(tmp_path)


def test_other_xml_beside_the_images_is_not_voc(tmp_path):
    files.rotated_csv(tmp_path, {"a": [(60, 40, 20, 30, 35)]})
    write(tmp_path / "a.xml", "<camera/>")
    assert len(read_dataset(tmp_path)[0].boxes) == 1


def rectangle(name, x, y, w, h, rotation=0, label="Hand"):
    value = {"x": x / 2, "y": y, "width": w / 2, "height": h, "rotation": rotation}
    size = {"original_width": WIDTH, "original_height": HEIGHT}
    return {"id": name, **size, "value": value | {"rectanglelabels": [label]}}


def keypoints(points, names=NAMES, **more):
    return [
        {"id": f"{x} {y}", **more, "value": {"x": x / 2, "y": y, "width": 1, "keypointlabels": [n]}}
        for (x, y, _), n in zip(points, names, strict=True)
    ]


def label_studio(root, results, name="/data/upload/3/0a1b2c3d-my%20hand.jpg"):
    blank_image(root / "my hand.jpg")
    skipped = {"result": [], "was_cancelled": True}
    tasks = [
        {"id": 5, "data": {"image": name}, "annotations": [{"result": results}, skipped]},
        {"id": 6, "data": {"image": "not-labelled.jpg"}, "annotations": []},
    ]
    return write(root / "project.json", json.dumps(tasks))


def test_label_studio_turns_a_box_about_its_corner(tmp_path):
    box = (60, 40, 20, 30, 35)
    polygon = {
        "id": "p",
        "value": {"points": [[5, 5], [20, 9], [9, 30]], "polygonlabels": ["hand"]},
    }
    regions = [rectangle("a", *corners_of(box)[0], *box[2:]), rectangle("b", 0, 0, 9, 9), polygon]
    regions.append(rectangle("c", 0, 0, 9, 9, label="Face"))
    (sample,) = read_dataset(label_studio(tmp_path, regions, "/data/local-files/?d=x/my hand.jpg"))
    np.testing.assert_allclose(sample.boxes, [box, (4.5, 4.5, 9, 9, 0), (25, 17.5, 30, 25, 0)])
    assert sample.directed.tolist() == [True, False, False]


@pytest.mark.parametrize("names", [NAMES, list(map(str, range(1, 22)))])
@pytest.mark.parametrize("parent", [{"parentID": "b"}, {}, None])
def test_label_studio_keypoints_go_to_their_hand(tmp_path, names, parent):
    boxes = [rectangle("a", 0, 0, 40, 40), rectangle("b", 90, 5, 50, 50)] * (parent is not None)
    regions = boxes + keypoints(POINTS, names, **parent or {})[::-1]
    (sample,) = read_dataset(label_studio(tmp_path, regions))
    np.testing.assert_allclose(sample.landmarks[-1], POINTS[:, :2], atol=1e-4)
    assert sample.directed.tolist() == [False] * (len(boxes) // 2) + [True]


def test_label_studio_keypoints_of_two_hands_are_not_mixed(tmp_path):
    with pytest.raises(DatasetError, match="task 5: a hand has two keypoints"):
        read_dataset(label_studio(tmp_path, keypoints(POINTS) + keypoints(POINTS + 1)))


def with_keypoint_names(path, names):
    content = json.loads(path.read_text())
    content["categories"][-1]["keypoints"] = names
    return write(path, json.dumps(content))


def test_label_studio_writes_coco_keypoints_apart_from_their_box(tmp_path):
    loose = {"category_id": 2, "bbox": [93, 10, 42, 40], "keypoints": POINTS.ravel().tolist()}
    boxes = [{"bbox": [0, 0, 40, 40]}, {"bbox": [90, 5, 50, 50]}]
    path = files.coco(tmp_path, [*boxes, loose], ["hand", "default"])
    (sample,) = read_dataset(with_keypoint_names(path, NAMES))
    np.testing.assert_allclose(sample.knuckle_angle, [np.nan, 30])


@pytest.mark.parametrize("points", [POINTS, POINTS[:, :2], POINTS[:, :2].ravel()])
def test_coco_keypoints_may_be_nested_or_lack_visibility(tmp_path, points):
    (sample,) = read_dataset(files.coco(tmp_path, [{"keypoints": points.tolist()}]))
    np.testing.assert_allclose(sample.landmarks[0], POINTS[:, :2], atol=1e-4)


def test_coco_keypoints_follow_their_names(tmp_path):
    fingers = ("thumb", "forefinger", "middle_finger", "ring_finger", "pinky_finger")
    names = ["wrist", *(f"{finger}{joint}" for finger in fingers for joint in range(1, 5))]
    hand = {"bbox": [90, 5, 50, 50], "keypoints": POINTS[::-1].ravel().tolist()}
    (sample,) = read_dataset(with_keypoint_names(files.coco(tmp_path, [hand]), names[::-1]))
    np.testing.assert_allclose(sample.landmarks[0], POINTS[:, :2], atol=1e-4)

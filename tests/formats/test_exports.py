"""Each export is read back by the library that people read it with."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import shapely
import supervision
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms.v2 import functional as transforms

from formats.dataset_files import HEIGHT, WIDTH, blank_image, corners_of, write
from handrot import Hands
from handrot.cli import main
from handrot.formats import Result, export, read_dataset

BOXES = [(60, 50, 20, 50, 30), (140, 45, 24, 36, -110)]
CORNERS = np.array([corners_of(box) for box in BOXES])
HANDS = Hands.from_boxes(BOXES, [0.9, 0.6], [35, -100])


def result(image, hands=HANDS):
    return Result(image, WIDTH, HEIGHT, hands)


@pytest.fixture
def results(tmp_path):
    return [
        result(blank_image(tmp_path / "photos/a.jpg")),
        result(blank_image(tmp_path / "photos/b.jpg"), HANDS[:0]),
    ]


def test_pycocotools_reads_and_scores_coco(results, tmp_path):
    export(results, "coco", tmp_path / "hands.json")
    coco = COCO(tmp_path / "hands.json")
    names = [image["file_name"] for image in coco.imgs.values()]
    assert names == [r.image.as_posix() for r in results]
    first = coco.loadAnns(coco.getAnnIds(imgIds=1))[0]
    x, y, w, h = first["bbox"]
    np.testing.assert_allclose([x, y, x + w, y + h], HANDS.tight_xyxy[0], atol=0.02)
    mask = coco.annToMask(first)
    assert mask.sum() == pytest.approx(first["area"], rel=0.03)
    assert mask[32, 70] and not mask[32, 50], "30 degrees leans to the right"

    scorer = COCOeval(coco, coco.loadRes([dict(a) for a in coco.anns.values()]), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_supervision_reads_yolo_obb(results, tmp_path):
    out = tmp_path / "out"
    export(results, "yolo-obb", out, copy_images=True)
    dataset = supervision.DetectionDataset.from_yolo(
        *(str(out / name) for name in ("images", "labels", "data.yaml")), is_obb=True
    )
    assert dataset.classes == ["hand"]
    found = dataset.annotations[str(out / "images/a.jpg")]
    np.testing.assert_allclose(found.data["xyxyxyxy"], CORNERS, atol=0.01)
    assert len(dataset.annotations[str(out / "images/b.jpg")]) == 0


def test_a_yolo_obb_box_at_the_edge_stays_whole(tmp_path):
    at_the_edge = Hands.from_boxes([(10, 85, 30, 50, 30)], [0.9])
    image = blank_image(tmp_path / "images/a.jpg")
    export([result(image, at_the_edge)], "yolo-obb", tmp_path, copy_images=True)
    np.testing.assert_allclose(read_dataset(tmp_path)[0].boxes, at_the_edge.boxes, atol=0.01)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@example((100, 50, 400, 400, 45))
@given(
    st.tuples(*(st.floats(*r) for r in [(-30, 230), (-30, 130), (5, 300), (5, 300), (-180, 180)]))
)
def test_yolo_obb_covers_the_hand_within_the_limits_of_ultralytics(tmp_path_factory, box):
    out = tmp_path_factory.mktemp("out")
    export([result("a.jpg", Hands.from_boxes([box], [0.9]))], "yolo-obb", out)
    fractions = np.array((out / "labels/a.txt").read_text().split()[1:], float).reshape(-1, 2)
    uncovered = shapely.Polygon(corners_of(box)) & shapely.box(0, 0, WIDTH, HEIGHT)
    if len(fractions):
        xywh = np.array([(fractions.min(0) + fractions.max(0)) / 2, np.ptp(fractions, axis=0)])
        assert xywh.min() >= -0.01 and xywh.max() <= 1.01
        uncovered -= shapely.Polygon(fractions * (WIDTH, HEIGHT)).buffer(0.01)
    assert uncovered.area < 1e-3


def test_supervision_reads_plain_yolo_cut_at_the_edge(tmp_path):
    hands = Hands.from_boxes([BOXES[0], (5, 90, 30, 50, 0), (-50, 50, 20, 20, 0)], [0.9] * 3)
    image = blank_image(tmp_path / "images/a.jpg")
    export([result(image, hands)], "yolo", tmp_path)
    dataset = supervision.DetectionDataset.from_yolo(
        *(str(tmp_path / name) for name in ("images", "labels", "data.yaml"))
    )
    expected = [HANDS.tight_xyxy[0], [0, 65, 20, 100]]
    np.testing.assert_allclose(dataset.annotations[str(image)].xyxy, expected, atol=0.01)


def ground_truth(path, categories):
    """The `results` at twice their size, under ids of its own."""
    bounds = 2 * HANDS.tight_xyxy.astype(float)
    size = {"width": 2 * WIDTH, "height": 2 * HEIGHT}
    content = {
        "info": {},
        "images": [{"id": i, "file_name": f"{n}.jpg", **size} for i, n in [(3, "b"), (42, "a")]],
        "categories": [{"id": i, "name": name} for i, name in categories.items()],
        "annotations": [
            {"id": i, "image_id": 42, "category_id": 7, "iscrowd": 0, "area": 1, "bbox": bbox}
            for i, bbox in enumerate(([x, y, r - x, b - y] for x, y, r, b in bounds), 1)
        ],
    }
    return write(path, json.dumps(content))


def test_pycocotools_scores_coco_results_against_any_annotations(results, tmp_path):
    truth = ground_truth(tmp_path / "truth.json", {1: "person", 7: "hand"})
    lines = write(tmp_path / "r.jsonl", "\n".join(json.dumps(r.to_record()) for r in results))
    command = ["convert", str(lines), "--to", "coco-results", "-o", str(tmp_path / "r.json")]
    assert main(command) == 1
    assert main([*command, "--annotations", str(truth)]) == 0
    coco = COCO(truth)
    scorer = COCOeval(coco, coco.loadRes(str(tmp_path / "r.json")), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)
    with pytest.raises(FileExistsError, match="is the annotations file"):
        export(results, "coco-results", truth, annotations=truth, overwrite=True)


def test_coco_results_choose_a_category_by_side(results, tmp_path):
    truth = ground_truth(tmp_path / "truth.json", {7: "left_hand", 8: "right_hand"})
    with pytest.raises(ValueError, match="no sides"):
        export(results, "coco-results", tmp_path / "r.json", annotations=truth)
    results[0] = replace(results[0], hands=replace(HANDS, side=["right", "left"]))
    export(results, "coco-results", tmp_path / "r.json", annotations=truth)
    assert [row["category_id"] for row in json.loads((tmp_path / "r.json").read_text())] == [8, 7]


@pytest.mark.parametrize("format", ["coco", "csv", "dota", "yolo", "yolo-obb"])
def test_convert_keeps_doubt_and_invents_no_knuckle_angle(tmp_path, format, caplog):
    hands = [{"center": box[:2], "size": box[2:4], "angle": box[4]} for box in BOXES]
    hands[0]["doubtful"] = True
    line = {"image": str(blank_image(tmp_path / "images/a.jpg")), "hands": hands}
    lines = write(tmp_path / "a.jsonl", json.dumps(line | {"width": WIDTH, "height": HEIGHT}))
    out = tmp_path / {"coco": "a.json", "csv": "a.csv"}.get(format, "")
    assert main(["convert", str(lines), "--to", format, "-o", str(out)]) == 0
    (sample,) = read_dataset(out)
    assert sample.doubtful.tolist() == ([False] if "yolo" in format else [True, False])
    assert ("doubtful boxes left out" in caplog.text) == ("yolo" in format)
    if format == "coco":
        assert "knuckle_angle" not in out.read_text()
    if format == "csv":
        assert {row["knuckle_angle"] for row in csv.DictReader(out.read_text().split())} == {""}


def test_a_file_name_that_is_not_utf8_is_escaped_in_csv(tmp_path):
    try:
        image = blank_image(tmp_path / "caf\udce9 %41.jpg")
    except (OSError, UnicodeError):
        pytest.skip("this file system takes only Unicode names")
    export([result(image)], "csv", tmp_path / "a.csv")
    assert "caf%E9 %2541.jpg" in (tmp_path / "a.csv").read_text("utf-8")
    assert read_dataset(tmp_path / "a.csv")[0].image == image


def test_dota_lists_corners_from_the_fingertips(results, tmp_path):
    export(results, "dota", tmp_path / "out")
    rows = [line.split() for line in (tmp_path / "out/labelTxt/a.txt").read_text().splitlines()]
    assert [row[8:] for row in rows] == [["hand", "0"]] * 2
    np.testing.assert_allclose(
        np.array(rows)[:, :8].astype(float), CORNERS.reshape(2, 8), atol=0.01
    )


@pytest.mark.parametrize(
    ("format", "name"), [("coco", "a.json"), ("csv", "a.csv"), ("dota", "a"), ("yolo-obb", "a")]
)
def test_an_export_is_a_dataset_and_is_not_replaced_unasked(tmp_path, format, name):
    names = ["a/1.jpg", "a/1.png", "b/1.jpg", "b/é, 2.jpg"]
    counts = [2, 1, 0, 2]
    results = [
        result(blank_image(tmp_path / "in" / n), HANDS[:count])
        for n, count in zip(names, counts, strict=True)
    ]
    out, options = tmp_path / "out" / name, {"copy_images": name == "a"}
    export(results, format, out, **options)
    with pytest.raises(FileExistsError, match="--overwrite"):
        export([result(r.image, HANDS[:0]) for r in results], format, out, **options)
    for sample, count in zip(read_dataset(out), counts, strict=True):
        np.testing.assert_allclose(sample.boxes, HANDS.boxes[:count], atol=0.03)
    export([result(r.image, HANDS[:0]) for r in results], format, out, overwrite=True, **options)
    assert not any(len(sample.boxes) for sample in read_dataset(out))


def test_csv_names_stay_text_and_stay_paths(tmp_path):
    risky = ["=1+1.jpg", "+a.jpg", "-a.jpg", "@a.jpg", "\t=a.jpg", "007", "1.5", "1-2", "TRUE"]
    plain = ["a.jpg", "007.jpg", "/é/=a.jpg", 'a "b",\n.jpg']
    export([result(name, HANDS[0]) for name in risky + plain], "csv", tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["image"] for row in rows] == [f"./{name}" for name in risky] + plain
    assert [float(rows[0][name]) for name in ("angle", "knuckle_angle", "score")] == [30, 35, 0.9]


def test_supervision_draws_the_box_where_it_is():
    tracked = Hands.from_boxes(BOXES, [0.9, 0.6], track_id=np.array([4, 7]))
    detections = Hands.to_supervision(tracked)
    assert detections[detections.confidence > 0.7].tracker_id.tolist() == [4]
    np.testing.assert_allclose(detections.data["xyxyxyxy"], CORNERS, atol=1e-3)
    canvas = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    drawn = supervision.OrientedBoxAnnotator().annotate(canvas, detections).any(axis=2)
    x, y = CORNERS.reshape(-1, 2).astype(int).T
    assert drawn[y, x].all()
    assert [len(Hands.to_supervision(hands)) for hands in (HANDS[:0], HANDS[0])] == [0, 1]


def test_torchvision_finds_the_same_corners():
    boxes = Hands.to_torchvision(HANDS, (HEIGHT, WIDTH))
    corners = transforms.convert_bounding_box_format(boxes, new_format="XYXYXYXY")
    torch.testing.assert_close(corners.data, torch.tensor(CORNERS).float().reshape(2, 8))
    assert HANDS.angle.tolist() == [30, -110]
    assert Hands.to_torchvision(HANDS[:0], (HEIGHT, WIDTH)).shape == (0, 5)

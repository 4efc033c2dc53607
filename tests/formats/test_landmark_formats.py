import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from handrot import Hands
from handrot.cli import main
from handrot.evaluation import evaluate
from handrot.formats import Result, export, read_dataset, read_results
from handrot.images import write_image


@pytest.fixture
def result(detector, scene, tmp_path):
    write_image(tmp_path / "scene.png", scene)
    hands = replace(detector.detect(scene), side=["left", "right", "left"])
    return Result(tmp_path / "scene.png", 640, 480, hands)


def test_result_lines_keep_every_field(result, tmp_path):
    result.hands.landmarks[0, 3] = result.hands.world_landmarks[1] = np.nan
    (path := tmp_path / "hands.jsonl").write_text(json.dumps(result.to_record(), allow_nan=False))
    (back,) = read_results(path)
    assert back.hands.per_hand().keys() == result.hands.per_hand().keys()
    assert back.hands.side.tolist() == ["left", "right", "left"]
    for name, tolerance in {"landmarks": 0.01, "world_landmarks": 1e-4, "side_score": 1e-5}.items():
        np.testing.assert_allclose(
            *(getattr(r.hands, name) for r in (back, result)), atol=tolerance
        )


@pytest.mark.parametrize("format, name", [("coco", "coco.json"), ("yolo-pose", "yolo")])
def test_keypoints_and_sides_come_back_from_an_export(result, tmp_path, format, name):
    result.hands.landmarks[0, 4] = -5, 20
    export([result], format, tmp_path / name, copy_images=format != "coco")
    (sample,) = read_dataset(tmp_path / name)
    result.hands.landmarks[0, 4] = np.nan
    np.testing.assert_allclose(sample.landmarks, result.hands.landmarks, atol=0.01)
    assert sample.right.tolist() == [0, 1, 0]


def test_pycocotools_reads_the_keypoints(result, tmp_path):
    export([result], "coco", tmp_path / "coco.json")
    coco = COCO(tmp_path / "coco.json")
    assert len(coco.cats[1]["keypoints"]) == 21 and np.min(coco.cats[1]["skeleton"]) == 1
    assert [row["num_keypoints"] for row in coco.anns.values()] == [21] * 3


def test_pycocotools_scores_the_keypoints_of_coco_results(result, tmp_path):
    export([result], "coco", tmp_path / "coco.json")
    export([result], "coco-results", tmp_path / "found.json", annotations=tmp_path / "coco.json")
    coco = COCO(tmp_path / "coco.json")
    scorer = COCOeval(coco, coco.loadRes(str(tmp_path / "found.json")), "keypoints")
    scorer.params.kpt_oks_sigmas = np.full(21, 0.02)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_a_pose_export_does_not_keep_a_description_without_keypoints(result, tmp_path):
    export([result], "yolo", tmp_path / "yolo", copy_images=True)
    export([result], "yolo-pose", tmp_path / "yolo", overwrite=True)
    assert read_dataset(tmp_path / "yolo")[0].right.tolist() == [0, 1, 0]


def test_a_pose_export_needs_landmarks(result, tmp_path):
    bare = replace(result, hands=Hands.from_boxes(result.hands.boxes, result.hands.score))
    with pytest.raises(ValueError, match="needs landmarks"):
        export([bare], "yolo-pose", tmp_path / "yolo")


def test_csv_has_a_column_for_each_number(result, tmp_path):
    export([result], "csv", tmp_path / "hands.csv")
    row = next(csv.DictReader((tmp_path / "hands.csv").read_text().splitlines()))
    assert float(row["landmarks_8_1"]) == pytest.approx(result.hands.landmarks[0, 8, 1], abs=0.01)
    (sample,) = read_dataset(tmp_path / "hands.csv")
    np.testing.assert_allclose(sample.landmarks, result.hands.landmarks, atol=0.01)
    assert row["side"] == "left" and sample.right.tolist() == [0, 1, 0]


def test_supervision_draws_the_keypoints(result, scene):
    import supervision

    keypoints = result.hands.to_keypoints()
    assert keypoints.data["side"].tolist() == ["left", "right", "left"]
    drawn = supervision.VertexAnnotator().annotate(scene.copy(), keypoints)
    x, y = result.hands.landmarks.reshape(-1, 2).astype(int).T
    assert (drawn[y, x] != scene[y, x]).any(1).all()
    assert len(result.hands[:0].to_keypoints()) == 0


def test_pck_counts_a_missed_hand_as_wrong(result, tmp_path, capsys):
    export([result], "coco", tmp_path / "coco.json")
    found = replace(result.hands[[0, 1]], side=["left", "left"])
    found.landmarks[1] += [0.15 * np.ptp(found.landmarks[1], axis=0).max(), 0]
    figures = evaluate(read_dataset(tmp_path / "coco.json"), [found]).figures()
    assert [figures[n] for n in ("pck_0.1", "pck_0.2", "side")] == pytest.approx(
        [100 / 3, 200 / 3, 50]
    )
    assert main(["eval", str(tmp_path / "coco.json")]) == 0
    assert "PCK@0.1          100.0" in capsys.readouterr().out

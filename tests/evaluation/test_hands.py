import importlib.util
import json
import struct
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from handrot import Hands
from handrot.cli import main
from handrot.evaluation import Curve, evaluate, saved_detections
from handrot.formats import DatasetError, Result, Sample, read_dataset

BIG, OTHER, SMALL = (100, 100, 40, 60, 170), (300, 100, 40, 60, 0), (200, 200, 20, 20, 0)
NOWHERE = (500, 500, 40, 60, 0)


def found(*boxes, **fields):
    return Hands.from_boxes(boxes, np.linspace(0.9, 0.5, len(boxes)), **fields)


def test_ap_is_the_area_under_the_envelope():
    curve = Curve.from_hits([0.6, 0.9, 0.8, 0.7], [True, True, False, True], total=4)
    assert curve.ap == pytest.approx((1 + 0.75 + 0.75) / 4)
    assert curve.ap_11_point == pytest.approx((3 * 1 + 5 * 0.75) / 11)
    assert curve.max_recall == 0.75


def test_finding_nothing_scores_zero():
    figures = evaluate([Sample.from_boxes("a", [BIG])], [found()]).figures()
    assert figures == {"ap": 0, "ap_big_11pt": 0, "recall": 0}


def test_a_hand_is_claimed_once_and_angles_wrap():
    across_the_seam = (*BIG[:4], -175)
    samples = [Sample.from_boxes("a", [BIG, OTHER])]
    figures = evaluate(samples, [found(across_the_seam, BIG, OTHER)]).figures()
    assert figures["ap"] == pytest.approx(100 * (1 + 2 / 3) / 2)
    assert (figures["within_10"], figures["within_20"]) == (50, 100)


def test_the_big_protocol_leaves_out_small_hands_and_their_images():
    samples = [Sample.from_boxes("a", [BIG, SMALL]), Sample.from_boxes("b", [SMALL])]
    figures = evaluate(samples, [found(SMALL, BIG), found(NOWHERE)]).figures()
    assert figures["ap_big_11pt"] == 100
    assert figures["recall"] == pytest.approx(200 / 3)


def test_a_false_alarm_on_an_image_without_hands_counts():
    samples = [Sample.from_boxes("a", []), Sample.from_boxes("b", [BIG])]
    assert evaluate(samples, [found(NOWHERE), found(BIG)]).figures()["ap"] == 50


def test_doubtful_boxes_count_neither_way():
    sample = Sample.from_boxes("a", [OTHER, SMALL, BIG])
    sample.doubtful[:2] = True
    report = evaluate([sample], [found(OTHER, OTHER, BIG)])
    assert (report.hands, report.figures()["ap"]) == (1, 100)


def test_upright_labels_meet_tight_boxes():
    sample = replace(
        Sample.from_boxes("a", [(100, 100, 36, 36, 0)]),
        directed=np.array([False]),
        upright_xyxy=np.array([[82.0, 82, 118, 118]]),
    )
    diagonal = found((100, 100, 40, 40, 45))  # its envelope has IoU 0.41
    assert evaluate([sample], [diagonal]).figures() == {"ap": 100, "recall": 100}


def test_keypoint_directions_meet_the_knuckle_angle():
    sample = replace(Sample.from_boxes("a", [OTHER]), knuckle_angle=np.array([0.0]))
    report = evaluate([sample], [found((*OTHER[:4], 15), knuckle_angle=[4])])
    assert report.angle_errors.tolist() == [4]


def test_without_a_knuckle_angle_keypoint_directions_meet_the_angle():
    sample = replace(Sample.from_boxes("a", [OTHER]), knuckle_angle=np.array([0.0]))
    report = evaluate([sample], [found((*OTHER[:4], 15), knuckle_angle=[np.nan])])
    assert report.angle_errors.tolist() == [15]


def test_a_hand_with_no_side_is_not_a_left_hand():
    sample = replace(Sample.from_boxes("a", [BIG, OTHER]), right=np.zeros(2))
    assert evaluate([sample], [found(BIG, OTHER, side=["left", ""])]).figures()["side"] == 50


def test_the_plot_takes_any_title(tmp_path):
    evaluate([Sample.from_boxes("a", [BIG])], [found(BIG)]).plot(tmp_path / "pr.png", r"$\bad{$")
    assert np.ptp(np.asarray(Image.open(tmp_path / "pr.png"))) == 255


def save(path, results, size=(0, 0)):
    lines = [json.dumps(Result(name, *size, own).to_record()) for name, own in results.items()]
    path.write_text("\n".join(lines))
    return path


def test_saved_results_follow_a_moved_dataset(tmp_path):
    samples = [Sample.from_boxes(f"/new/{name}", []) for name in ("a/1.jpg", "b/1.jpg", "b/1.png")]
    results = {"old/b/1.png": found(), "old\\b\\1.jpg": found(BIG), "old/a/1.jpg": found(BIG, BIG)}
    assert list(map(len, saved_detections(save(tmp_path / "r", results), samples))) == [2, 1, 0]
    del results["old/a/1.jpg"]
    with pytest.raises(DatasetError, match="no line for 1 of the 3 images"):
        saved_detections(save(tmp_path / "r", results), samples)


def labelled_picture(root, xyxy):
    Image.new("RGB", (400, 300)).save(root / "a.jpg")
    (root / "a.csv").write_text("image,xmin,ymin,xmax,ymax\na.jpg," + ",".join(map(str, xyxy)))
    return read_dataset(root / "a.csv")


@pytest.mark.parametrize("size", [(400, 300), (133, 100), (1600, 1200)])
def test_saved_results_are_scaled_to_the_labelled_picture(tmp_path, size):
    samples, scale = labelled_picture(tmp_path, [280, 70, 320, 130]), size[1] / 300
    hands = found(np.multiply(OTHER, scale), landmarks=np.full((1, 21, 2), 200 * scale))
    (saved,) = saved_detections(save(tmp_path / "r", {"a.jpg": hands}, size), samples)
    np.testing.assert_allclose(saved.boxes, [OTHER], rtol=0.01)
    np.testing.assert_allclose(saved.landmarks, 200, rtol=0.01)


def test_results_for_a_picture_of_another_shape_are_refused(tmp_path):
    samples = labelled_picture(tmp_path, [280, 70, 320, 130])
    with pytest.raises(DatasetError, match=r"for 300x400 pixels, but .* is 400x300"):
        saved_detections(save(tmp_path / "r", {"a.jpg": found(OTHER)}, (300, 400)), samples)


@pytest.mark.parametrize("size", [(400, 300), (0, 0)])
@pytest.mark.parametrize("bottom", [300, 350])
def test_only_the_part_of_a_hand_inside_the_picture_is_compared(tmp_path, size, bottom):
    samples = labelled_picture(tmp_path, [80, 270, 120, bottom])
    path = save(tmp_path / "r", {"a.jpg": found((100, 310, 40, 80, 0))}, size)
    assert evaluate(samples, saved_detections(path, samples)).figures()["ap"] == 100


def test_a_200_megapixel_photo_is_scored(tmp_path, capsys):
    Image.new("L", (8, 8)).save(tmp_path / "a.jpg")
    jpeg = (tmp_path / "a.jpg").read_bytes()
    at = jpeg.index(b"\xff\xc0") + 5  # the header's height and width
    (tmp_path / "a.jpg").write_bytes(jpeg[:at] + struct.pack(">HH", 12240, 16320) + jpeg[at + 4 :])
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1")
    path = save(tmp_path / "r", {"a.jpg": found((8160, 6120, 1632, 1224, 0))}, (16320, 12240))
    assert main(["eval", str(tmp_path), "--results", str(path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ap"] == 100


def test_agrees_with_the_independent_scorer(shared_data, tmp_path):
    script, split = shared_data.parent / "score.py", shared_data / "oxford/test_dataset/test_data"
    if not script.exists():
        pytest.skip("no score.py beside the data")
    spec = importlib.util.spec_from_file_location("score", script)
    scorer = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scorer)

    samples, random, results = read_dataset(split), np.random.default_rng(0), {}
    for sample in samples:
        boxes = sample.boxes.repeat(3, axis=0)
        boxes += random.normal(size=boxes.shape) * [5, 5, 1, 1, 15]
        results[sample.image] = Hands.from_boxes(boxes, random.random(len(boxes)).round(2))
    path = save(tmp_path / "results.jsonl", results)
    expected = scorer.score(scorer.read_oxford(split), scorer.read_detections(path))
    figures = evaluate(samples, saved_detections(path, samples)).figures()
    assert figures == pytest.approx(expected, abs=0.051)

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import norm

from handrot import Detector
from handrot.cli import main
from handrot.demo import DEMO_HANDS, draw_scene
from handrot.evaluation.proposals import evaluate_proposals, long_list
from handrot.formats import Sample, read_dataset
from handrot.geometry import box_iou, envelope
from handrot.images import write_image
from handrot.networks import SHIPPED_MODEL, ModelFile
from handrot.pipeline.propose import Proposals
from handrot.training import svm_fitting
from handrot.training.svm_fitting import aspect_clusters, refit_conv_svm, refit_hog_svm

both = pytest.mark.parametrize("proposals", ["hog-svm", "conv-svm"])


def best_overlaps(boxes, found):
    truth = envelope(torch.tensor(np.asarray(boxes), dtype=torch.float32))
    return box_iou(truth[:, None], envelope(torch.as_tensor(found))).amax(1)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder, rng, samples = tmp_path_factory.mktemp("drawn"), np.random.default_rng(0), []
    for index in range(5):
        boxes = [[x, 64, 44, 58, rng.uniform(-180, 180)] for x in (48, 140)]
        write_image(folder / f"{index}.png", draw_scene(boxes, (192, 128), seed=index))
        samples.append(Sample.from_boxes(folder / f"{index}.png", boxes))
    return samples


@both
def test_the_shipped_proposers_lead_to_the_hands(proposals, scene):
    hands = Detector(proposals=proposals, threads=1).detect(scene)
    assert best_overlaps(DEMO_HANDS, hands.boxes[: len(DEMO_HANDS)]).min() > 0.5


@both
def test_pictures_of_odd_sizes(proposals):
    detector = Detector(proposals=proposals, threads=1)
    for shape in [(1, 1), (9, 400), (13, 13), (300, 14)]:
        assert len(detector.detect(np.full(shape, 128, np.uint8))) == 0


@both
def test_enlarged_levels_cover_a_hand_of_ten_pixels(proposals):
    box = [[50, 40, 10, 13, 30]]
    windows = long_list(Detector(proposals=proposals, threads=1), draw_scene(box, (96, 80)))
    assert best_overlaps(box, windows.boxes) > 0.5


def test_a_threshold_only_drops_proposals(drawn):
    pipeline = Detector(proposals="hog-svm", threads=1).pipeline()
    batch = pipeline.runner.load(drawn[0].image, "rgb")
    everything = pipeline.propose(0, batch)()
    best = pipeline.propose(float(everything.scores[4:6].mean()) ** 0.5, batch)()
    np.testing.assert_array_equal(best.boxes, everything.boxes[:5])


def test_conv_svm_is_refitted_into_the_model_file(drawn, tmp_path):
    file = replace(ModelFile.read(SHIPPED_MODEL), extras={})
    with pytest.raises(ValueError, match="no conv-svm proposer"):
        Detector(file, proposals="conv-svm")
    refit_conv_svm(file, drawn[:4], progress=False)
    file.write(tmp_path / "model.safetensors")
    hands = Detector(tmp_path / "model.safetensors", proposals="conv-svm").detect(drawn[4].image)
    assert best_overlaps(drawn[4].boxes, hands.boxes[:2]).min() > 0.5


def test_hog_svm_is_refitted_with_thresholds_that_cover_the_validation_hands(
    drawn, tmp_path, monkeypatch
):
    monkeypatch.setattr(svm_fitting, "HOG_RECIPE", svm_fitting.SvmRecipe(8, 100, 300, 0.5))
    refit_hog_svm(drawn[:3], drawn[3:], tmp_path / "hog.safetensors", progress=False)
    monkeypatch.setattr("handrot.pipeline.svm.SHIPPED_HOG_SVM", tmp_path / "hog.safetensors")
    detector = Detector(proposals="hog-svm", threads=1)
    for sample in drawn[3:]:
        assert best_overlaps(sample.boxes, long_list(detector, sample.image).boxes).min() >= 0.5
    with pytest.raises(ValueError, match="labelled hands"):
        refit_hog_svm([Sample.from_boxes("none.png", [])], path=tmp_path / "none")


def test_clusters_find_the_aspect_ratios():
    ratios = np.repeat(2.0 ** np.arange(-4, 4), 5)
    boxes = [[0, 0, 10 * ratio, 10, 0] for ratio in ratios]
    sizes = aspect_clusters([Sample.from_boxes("a.png", boxes)], side=24)
    np.testing.assert_allclose(sizes[:, 0] / sizes[:, 1], np.unique(ratios))
    np.testing.assert_allclose(sizes.prod(1), 24**2)


def test_recall_and_mabo_count_the_best_windows_first():
    samples = [
        Sample.from_boxes("a.png", [[50, 50, 100, 100, 0], [300, 50, 20, 20, 0]]),
        Sample.from_boxes("b.png", []),
    ]
    boxes = np.array([[50.0, 50, 100, 40, 0], [300, 50, 20, 16, 0], [50, 50, 100, 60, 0]])
    found = [Proposals.of_one_image(boxes[:count], np.ones(count)) for count in (3, 0)]
    assert evaluate_proposals(samples, found).rows() == [
        pytest.approx({"windows": 0.5, "recall": 0, "mabo": 20, "recall_big": 0, "mabo_big": 40}),
        pytest.approx(
            {"windows": 1.5, "recall": 100, "mabo": 70, "recall_big": 100, "mabo_big": 60}
        ),
    ]


def test_eval_reports_all_three_or_the_one_named(drawn, tmp_path, capsys):
    labels, plot = tmp_path / "labels.csv", tmp_path / "recall.png"
    rows = [f"{drawn[0].image}," + ",".join(map(str, box)) for box in drawn[0].boxes]
    labels.write_text("\n".join(["filename,cx,cy,w,h,angle", *rows]))
    assert main(["eval", str(labels), "--proposals", "--json", "--plot", str(plot)]) == 0
    tables = json.loads(capsys.readouterr().out)["proposals"]
    assert {name: rows[-1]["recall"] for name, rows in tables.items()} == dict.fromkeys(
        ["learned", "conv-svm", "hog-svm"], 100
    )
    assert Image.open(plot).width > 400
    assert main(["eval", str(labels), "--proposals", "hog-svm"]) == 0
    printed = capsys.readouterr().out
    assert "AP, all hands" in printed and "MABO" in printed and "conv-svm" not in printed


@both
def test_recall_on_oxford_photos(shared_data, proposals):
    samples = read_dataset(shared_data / "oxford/test_dataset")[::55]
    detector = Detector(proposals=proposals, threads=1)
    last = evaluate_proposals(
        samples, (long_list(detector, each.image) for each in samples)
    ).rows()[-1]
    assert last["windows"] < 7644
    assert last["recall_big"] >= {"hog-svm": 80, "conv-svm": 99.9}[proposals]


def test_calibration_finds_the_odds_when_margins_lie_far_from_its_start():
    rng = np.random.default_rng(0)
    hits = np.arange(30_000) < 2_000
    # Quantiles, because random draws would move the offset by about as much as the tolerance.
    spread = [norm.ppf((np.arange(count) + 0.5) / count) for count in (2_000, 28_000)]
    margins = 4 + hits + np.concatenate(spread)
    rows = np.column_stack([margins, rng.normal(size=len(hits)), np.ones(len(hits))])
    assert svm_fitting.balanced_logistic(rows, hits) == pytest.approx([1, 0, -4.5], abs=0.25)

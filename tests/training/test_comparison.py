"""The comparison of alignments in bench/."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from alignment import comparison, photos, report, runs
from alignment.variants import CENTRED_SIZE, AlignedRefiner, Variant
from handrot.formats import Sample
from handrot.geometry import direction_of, wrap_degrees
from handrot.images import as_tensor
from handrot.networks.refiner import RefinerNet, turn_upright
from handrot.training.data.targets import ANGLE


def marked_photo():
    """A hand that is white, with red fingers, on black. The only proposal is the hand itself."""
    rgb, boxes = np.zeros((200, 260, 3), np.uint8), np.array([[90.0, 80, 40, 40, 90]])
    rgb[60:100, 70:110], rgb[60:100, 90:110, 1:] = 255, 0
    proposals = torch.tensor([[*boxes[0], 0.9]]).float()
    return photos.Photo(Sample.from_boxes("hand.png", boxes), as_tensor(rgb), proposals)


def test_labels_turn_with_their_photo():
    photo = marked_photo()
    rgb, boxes = photos.turn_photo(photo.pixels.permute(1, 2, 0).numpy(), photo.sample.boxes, 125)
    before = photos.cut(photo, photo.proposals[:, :5], 48)
    after = photos.cut(photo._replace(pixels=as_tensor(rgb)), torch.tensor(boxes).float(), 48)
    assert (before - after).abs().mean() < 0.02 < (before - after.flip(2)).abs().mean()


def test_labels_follow_turned_and_mirrored_patches():
    torch.manual_seed(0)
    stream = photos.batches([marked_photo()], CENTRED_SIZE, hands_only=True)
    for _ in range(4):
        pixels, patches, proposed = next(stream)
        labelled = patches.targets[:, ANGLE] - patches.boxes[:, 4]
        upright = turn_upright(pixels, direction_of(labelled))
        rows = [part.sum(2) for part in (upright[:, 0] - upright[:, 1], upright[:, 1] > 0.9)]
        fingers, wrist = ((row * torch.arange(CENTRED_SIZE)).sum(1) / row.sum(1) for row in rows)
        assert (wrist - fingers > 8).all()
        assert wrap_degrees(proposed - labelled).abs().median() < 30


def test_variants_agree_where_nothing_is_turned():
    torch.manual_seed(0)
    network, patches = RefinerNet().eval(), torch.rand(2, 3, CENTRED_SIZE, CENTRED_SIZE)
    expected = network.detection(network.shared_features(patches))
    for turns in ("nothing", "features", "pixels", "transformer"):
        answers = AlignedRefiner(network, Variant(turns))(patches, torch.zeros(2), torch.ones(2))
        torch.testing.assert_close(answers.outputs, expected, atol=1e-3, rtol=0)


def test_a_resample_is_scored_as_its_photos_would_be():
    photo = marked_photo()
    rows = photo.proposals.repeat(3, 1)
    rows[:, 5], rows[1, 0] = torch.tensor([0.5, 0.9, 0.7]), 200
    direct = report.Scored(rows[[0, 0, 1]], [photo] * 3).figures["ap"]
    resampled = report.Scored(rows, [photo] * 3).ap_of_resample(np.array([2, 1, 0]))
    assert resampled == pytest.approx(direct) == 100 * 4 / 9


def test_every_variant_trains_on_the_same_patches_and_is_kept(samples, tmp_path, monkeypatch):
    for module in (photos, runs):
        monkeypatch.setattr(module, "BATCH", 4)
    seen, losses = [], runs.phase_losses
    monkeypatch.setattr(runs, "phase_losses", lambda *a: seen.append(a[1].boxes) or losses(*a))
    training = photos.load_photos(samples[:2], tmp_path / "photos.pt", for_training=True)
    tests = {"test": [marked_photo()]}
    trial = comparison.Comparison(training, tests, tmp_path, 1, 1, pretrained=False)
    answers = {name: [trial.answers(name, 0)["test"]] for name in comparison.VARIANTS}

    _, *steps = seen
    assert len(steps) == len(answers) and all(torch.equal(steps[0], boxes) for boxes in steps)
    assert torch.equal(replace(trial, training=[]).answers("joint", 0)["test"], *answers["joint"])
    assert answers["true-rotation"][0][0, report.TURN] == pytest.approx(90)
    table = "\n".join(report.tables(answers, tests["test"]))
    assert all(f"| {name} |" in table for name in answers)


def test_only_features_without_orientation_survive_a_turn():
    torch.manual_seed(0)
    refiner = AlignedRefiner(RefinerNet(), Variant())
    assert runs.turn_correlation(refiner, [marked_photo()]) < 0.9
    refiner.network.shared = torch.nn.AvgPool2d(9, 8, 4)
    assert runs.turn_correlation(refiner, [marked_photo()]) == pytest.approx(1, abs=1e-4)

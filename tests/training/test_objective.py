import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from handrot.geometry import tight_bounds
from handrot.networks import Architecture, HandModel
from handrot.networks.proposer import window_anchors
from handrot.training import Recipe
from handrot.training.data.batches import collate
from handrot.training.data.scenes import Scenes
from handrot.training.data.targets import (
    HAND,
    HARD_NEGATIVE,
    HAS_DIRECTION,
    HAS_KNUCKLE,
    IGNORED,
    make_targets,
)
from handrot.training.objective.anchoring import window_drift
from handrot.training.objective.detector import Objective, Teacher
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import box_fit, proposer_loss
from handrot.training.objective.phases import freeze
from handrot.training.objective.sampling import assign, choose_patches, proposer_peaks
from handrot.training.running.quantisation import rounded_to_int8


@pytest.fixture
def model():
    torch.manual_seed(0)
    return HandModel.load()


@pytest.fixture(scope="module")
def batch(examples):
    scenes = Scenes(examples, Recipe(scene_size=128), clean=True)
    return collate([scenes[index] for index in range(4)], scenes.rows)


def rows(boxes, kind=HAND):
    return torch.from_numpy(make_targets(np.array(boxes), kind))


def has_gradient(module):
    return any(p.grad is not None and p.grad.any() for p in module.parameters())


@pytest.mark.parametrize(
    ("phase", "trained"),
    [
        ("rotation", {"shared", "rotation"}),
        ("detection", {"detection"}),
        ("joint", {"shared", "rotation", "detection"}),
    ],
)
def test_each_phase_trains_its_own_networks(model, batch, phase, trained):
    sum(Objective(model, Recipe(), phase)(batch).values()).backward()
    assert {name for name, part in model.refiner.named_children() if has_gradient(part)} == trained
    assert has_gradient(model.proposer)


def test_the_detection_loss_reaches_the_angle_through_derotation(model, batch):
    Objective(model, Recipe(), "joint")(batch)["score"].backward()
    assert has_gradient(model.refiner.rotation)


@pytest.mark.parametrize("losses", ["dense", "paper"])
def test_boxes_without_a_direction_train_everything_but_the_angle(model, batch, losses):
    targets = batch.targets.clone()
    targets[..., [HAS_DIRECTION, HAS_KNUCKLE]] = 0
    objective = Objective(model, Recipe(losses=losses), "joint")
    sum(objective(batch._replace(targets=targets)).values()).backward()
    head, window = model.refiner.detection[-1].weight.grad, model.proposer.windows[1].weight.grad
    assert head[:5].any(1).all() and window[:5].flatten(1).any(1).all()
    assert not head[5:].any() and not window[5:].any() and not has_gradient(model.refiner.rotation)


def test_an_upright_label_is_met_by_a_turned_box_with_those_tight_bounds():
    box = torch.tensor([[50.0, 60, 20, 40, 35]])
    bounds = tight_bounds(box)[0]
    loss, overlap = box_fit(box, rows([[50, 60, *(bounds[2:] - bounds[:2]).tolist(), 0]]))
    assert loss.item() == pytest.approx(0, abs=1e-5) and overlap.item() == pytest.approx(1)


def test_doubtful_boxes_are_neither_hand_nor_background():
    anchors, targets = window_anchors(64, 64), rows([[20, 20, 24, 24, 0]], IGNORED)[None]
    outputs = torch.zeros(1, len(anchors), 7, requires_grad=True)
    proposer_loss(outputs, anchors, targets).backward()
    distance = (anchors[:, :2] - 20).norm(dim=1)
    assert (
        not outputs.grad[0, distance < 12].any() and (outputs.grad[0, distance > 30, 0] > 0).all()
    )

    peaks = targets[..., :5].repeat(1, 10, 1)
    assert not choose_patches(peaks, torch.zeros(1, 10), targets, 4, "dense").is_counted.any()


@pytest.mark.parametrize("style", ["dense", "paper"])
def test_patches_are_half_hands_and_seek_mined_false_alarms(style):
    torch.manual_seed(0)
    hands, mined = [[50, 50, 30, 30, 0], [150, 50, 30, 30, 0]], [[50, 200, 30, 30, 0]]
    targets = torch.cat([rows(hands), rows(mined, HARD_NEGATIVE)]).expand(8, -1, -1)
    peaks = torch.tensor([300.0, 300, 30, 30, 0]).expand(8, 10, 5)
    patches = choose_patches(peaks, torch.full((8, 10), -6.0), targets, 32, style)
    assert patches.is_hand.sum() == 16
    assert ((patches.boxes[~patches.is_hand, 1] - 200).abs() < 30).sum() >= 14


def test_the_papers_assignment_is_by_iou():
    boxes = torch.tensor([[[59.0, 50, 30, 30, 0], [61, 50, 30, 30, 0]]])
    targets = rows([[50, 50, 30, 30, 0]])[None]
    assert assign(boxes, targets, "paper")[1].tolist() == [[True, False]]
    assert assign(boxes, targets, "dense")[1].all()


def test_drift_is_zero_only_where_the_model_agrees_with_its_teacher(model, batch):
    objective = Objective(model, Recipe(), "joint", Teacher(HandModel.load(), torch.device("cpu")))
    losses = objective(batch._replace(images=batch.clean))
    assert losses["window drift"].item() < 1e-4 and losses["patch drift"].item() < 1e-4
    taught = torch.randn(2, 50, 7)
    assert window_drift(taught + 0.5, taught) > 0.05


@pytest.mark.parametrize("freeze_statistics", [True, False])
def test_accelerated_layers_give_the_same_values_and_gradients(model, freeze_statistics):
    recipe, images = (
        Recipe(freeze_statistics=freeze_statistics),
        torch.rand(2, 3, 104, 104).double(),
    )
    plain = model.refiner.double()
    twin_source = copy.deepcopy(plain)
    results = []
    for network, source in ((plain, plain), (accelerated(twin_source), twin_source)):
        freeze(network, recipe)
        outputs = network.detection(network.shared(images))
        outputs.square().sum().backward()
        results.append([outputs, *(p.grad for p in source.parameters() if p.grad is not None)])
    torch.testing.assert_close(*results, atol=1e-6, rtol=1e-6)


def test_int8_rounding_changes_outputs_a_little_and_leaves_no_trace(model, batch):
    network, images = accelerated(model.proposer), batch.clean / 255
    exact = network(images)
    with rounded_to_int8(network):
        rounded = network(images)
        rounded.sum().backward()
        assert len(model.proposer.lateral[0][0].weight.data[0].unique()) <= 129
    assert 1e-3 < (rounded - exact).abs().mean() < 0.2
    assert model.proposer.parts[0][0].weight.grad.any()
    assert torch.equal(network(images), exact)


def test_a_folding_model_is_blind_to_a_red_blue_swap(batch):
    model, images = HandModel(Architecture(fold_red_blue=True)).eval(), batch.clean / 255
    assert torch.equal(model.proposer(images), model.proposer(images.flip(1)))
    patches = images[..., :104, :104]
    assert torch.equal(model.refiner(patches)[1], model.refiner(patches.flip(1))[1])


def test_the_schedule_follows_the_recipe():
    recipe = Recipe(steps=100, phases=(1, 1, 6), mining_rounds=2)
    assert [recipe.phase_at(s) for s in (0, 12, 25)] == ["rotation", "detection", "joint"]
    assert recipe.mining_steps == [50, 75]
    assert replace(recipe, phases=(1, 1, 0), mining_rounds=1).mining_steps == [75]


@pytest.mark.parametrize(
    "setting",
    [{"steps": 0}, {"scene_size": 100}, {"phases": (0, 0, 0)}, {"learning_rate": float("nan")}],
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Recipe(**setting)


def test_some_background_patches_lie_where_the_proposer_sees_nothing():
    torch.manual_seed(0)
    anchors = window_anchors(64, 64)
    outputs = torch.zeros(200, len(anchors), 7)
    outputs[..., 0] = -20 - torch.arange(len(anchors))
    boxes, logits = proposer_peaks(outputs, anchors, 64)
    strays = boxes[logits > 0]
    assert 50 < len(strays) < 110 and len(strays[:, :2].unique(dim=0)) > 30

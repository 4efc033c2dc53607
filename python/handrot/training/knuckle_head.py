"""Teach a finished model the knuckle axis, and leave its other answers exactly as they are.

New channels and units beside the detection network's last layers learn, on cached features, how
the knuckle axis differs from the hand's direction.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm, trange

from handrot import ops
from handrot.formats import Sample
from handrot.geometry import degrees_of, direction_of, side_of
from handrot.images import as_tensor, to_rgb
from handrot.networks import HandModel
from handrot.networks.rotation_aware import (
    KNUCKLE_CHANNELS,
    KNUCKLE_UNITS,
    PATCH_SIZE,
    patch_boxes,
    turn_upright,
)
from handrot.training.fast_layers import accelerated
from handrot.training.objective import mixed_precision, placed
from handrot.training.photometric import degrade, recolour

CPU = torch.device("cpu")
SPOILED_SHARE = 0.3
BATCH = 128
CORRECTION_SCALE = 0.2
# On new sources the fitted correction overshoots.
SHRINKAGE = 0.85


def _views(
    samples: Sequence[Sample], repeats: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, float]]:
    """Patches near each labelled hand, and the knuckle angle in each."""
    for sample in samples:
        known = np.isfinite(sample.knuckle_angle)
        if not known.any():
            continue
        boxes = torch.from_numpy(sample.boxes[known].repeat(repeats, 0)).float()
        noise = torch.randn(len(boxes), 4)
        boxes[:, :2] += 0.07 * noise[:, :2] * side_of(boxes)[:, None]
        boxes[:, 2:4] *= (0.12 * noise[:, 2:3]).exp()
        boxes[:, 4] += 12 * noise[:, 3]
        image = as_tensor(to_rgb(sample.image))
        patches = ops.upright_patches(image, patch_boxes(boxes), PATCH_SIZE).permute(0, 2, 3, 1)
        angles = sample.knuckle_angle[known].repeat(repeats) - boxes[:, 4].numpy()
        for patch, angle in zip(patches.numpy(), angles, strict=True):
            if random.random() < SPOILED_SHARE:
                patch = degrade(recolour(patch, 0, random), random)
            yield (patch[:, ::-1], -angle) if random.random() < 0.5 else (patch, angle)


@torch.no_grad()
def _features(model: HandModel, views: Iterator[tuple[np.ndarray, float]]) -> list[list[Tensor]]:
    """By batch: the trunk's map, the narrowed map, the hand's direction and the knuckle axis."""
    refiner, rows = accelerated(placed(model.refiner, CPU)).eval(), []
    while batch := list(islice(views, 32)):
        patches, angles = zip(*batch, strict=True)
        pixels = torch.from_numpy(np.stack(patches)).permute(0, 3, 1, 2) / 255
        with mixed_precision(CPU):
            shared, frame = refiner.estimate_rotation(pixels)
            trunk = refiner.detection[:2](turn_upright(shared, frame))
            narrowed = refiner.detection[2](trunk)
            direction = refiner.detection[3:](narrowed)[:, 5:7].float()
        truth = direction_of(torch.tensor(angles).float() - degrees_of(frame.float()))
        rows.append([trunk.bfloat16(), narrowed.flatten(1).bfloat16(), direction, truth])
    return rows


class _Correction(nn.Module):
    def __init__(self, trunk: Tensor, narrowed: Tensor) -> None:
        super().__init__()
        self.spread = float(trunk[:4096].float().std())
        self.channels = nn.Linear(trunk.shape[1], KNUCKLE_CHANNELS)
        inputs = narrowed.shape[1] + KNUCKLE_CHANNELS * trunk[0, 0].numel()
        self.hidden, self.last = nn.Linear(inputs, KNUCKLE_UNITS), nn.Linear(KNUCKLE_UNITS, 2)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, trunk: Tensor, narrowed: Tensor) -> Tensor:
        with mixed_precision(CPU):
            added = self.channels(trunk.flatten(2).mT.float() / self.spread).relu().mT.flatten(1)
            inputs = functional.dropout(torch.cat([narrowed, added], 1), 0.2)
            return CORRECTION_SCALE * self.last(self.hidden(inputs).relu()).float()


@torch.no_grad()
def _merged(model: HandModel, correction: _Correction) -> HandModel:
    merged = HandModel(replace(model.architecture, knuckle_head=True)).eval()
    weights = merged.state_dict()
    for name, old in model.state_dict().items():
        # A new batch norm starts as the identity, which is what the new channels need.
        if weights[name].ndim > 1:
            weights[name].zero_()
        weights[name][tuple(map(slice, old.shape))] = old

    def part(name: str) -> Tensor:
        return weights[f"refiner.detection.{name}"]

    part("2.0.weight")[-KNUCKLE_CHANNELS:, :, 0, 0] = correction.channels.weight / correction.spread
    part("2.1.bias")[-KNUCKLE_CHANNELS:] = correction.channels.bias
    part("4.weight")[-KNUCKLE_UNITS:] = correction.hidden.weight
    part("4.bias")[-KNUCKLE_UNITS:] = correction.hidden.bias
    gain = SHRINKAGE * CORRECTION_SCALE
    part("6.weight")[7:] = part("6.weight")[5:7]
    part("6.weight")[7:, -KNUCKLE_UNITS:] = gain * correction.last.weight
    part("6.bias")[7:] = part("6.bias")[5:7] + gain * correction.last.bias
    return merged


def add_knuckle_head(
    model: HandModel,
    datasets: Sequence[Sequence[Sample]],
    repeats: Sequence[int],
    steps: int = 4000,
    seed: int = 0,
) -> HandModel:
    """A copy of the model with the head. `repeats` is the views of a hand, for each dataset."""
    if model.architecture.knuckle_head:
        raise ValueError("the model has a knuckle head already: `handrot train` goes on with it")
    torch.manual_seed(seed)
    random, rows = np.random.default_rng(seed), []
    for samples, count in zip(tqdm(datasets, "features"), repeats, strict=True):
        rows += _features(model, _views(samples, count, random))
    if not rows:
        raise ValueError("no hand has a knuckle angle: add them with `handrot label --knuckles`")
    trunk, narrowed, direction, truth = map(torch.cat, zip(*rows, strict=True))

    correction = _Correction(trunk, narrowed)
    optimiser = torch.optim.AdamW(correction.parameters(), weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps)
    for _ in trange(steps, desc="fitting"):
        chosen = torch.randint(len(truth), (BATCH,))
        axis = functional.normalize(direction[chosen] + correction(trunk[chosen], narrowed[chosen]))
        optimiser.zero_grad()
        ((axis - truth[chosen]).square().sum(1) + 1e-3).sqrt().mean().backward()
        optimiser.step()
        schedule.step()
    return _merged(model, correction)

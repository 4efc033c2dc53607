"""Labelled photos with the shipped proposer's boxes, and the patches that are cut from them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from handrot import ops
from handrot.files import replacing
from handrot.formats import Sample
from handrot.geometry import direction_of, mirror, rotate
from handrot.images import as_tensor, to_rgb
from handrot.networks import SHIPPED_MODEL, ModelFile
from handrot.networks.layers import GREY_BYTE
from handrot.networks.refiner import PATCH_SIZE, patch_boxes
from handrot.pipeline.cpu import CpuRunner
from handrot.pipeline.presets import PRESETS, Search
from handrot.training.data.examples import targets_of
from handrot.training.data.targets import mirror_targets, pad_targets
from handrot.training.objective.losses import Patches
from handrot.training.objective.sampling import PEAKS_PER_IMAGE, choose_patches

BATCH = 32
PHOTOS_A_BATCH = 12
# The proposer has learnt the training photos, and makes few mistakes there at its usual floors.
TRAINING_FLOORS = (0.04, 0.04)


class Photo(NamedTuple):
    sample: Sample
    pixels: Tensor
    proposals: Tensor
    """(N, 6) boxes and scores, best first."""


class Batch(NamedTuple):
    pixels: Tensor
    patches: Patches
    proposed_degrees: Tensor
    """The direction of each patch's proposal, relative to the patch."""


def turn_photo(rgb: np.ndarray, boxes: np.ndarray, degrees: float) -> tuple[np.ndarray, np.ndarray]:
    """The photo turned clockwise on a grey canvas that holds all of it, and its boxes there."""
    turned = Image.fromarray(rgb).rotate(
        -degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=(GREY_BYTE,) * 3
    )
    offsets = boxes[:, :2] - np.array(rgb.shape[1::-1]) / 2
    centers = rotate(offsets, direction_of(np.array(degrees))) + np.array(turned.size) / 2
    return np.array(turned), np.column_stack([centers, boxes[:, 2:4], boxes[:, 4] + degrees])


def load_photos(
    samples: Sequence[Sample], cache: Path, for_training: bool = False, turned: bool = False
) -> list[Photo]:
    """Decodes and scans the photos once; after that, `cache` is mapped into memory."""
    if not cache.exists():
        preset = PRESETS["balanced"]
        preset = replace(preset, floors=TRAINING_FLOORS) if for_training else preset
        runner = CpuRunner(ModelFile.read(SHIPPED_MODEL), Search(preset, "learned", None), 1)
        random, records = np.random.default_rng(0), []
        for sample in tqdm(samples, cache.stem):
            rgb, boxes = to_rgb(sample.image), sample.boxes
            if turned:
                rgb, boxes = turn_photo(rgb, boxes, random.uniform(0, 360))
            proposals = np.column_stack(runner.propose(rgb)()[:2])
            records.append((torch.tensor(boxes), as_tensor(rgb), torch.tensor(proposals).float()))
        with replacing(cache) as draft:
            torch.save(records, draft)
    return [
        Photo(replace(sample, boxes=boxes.numpy()), *rest)
        for sample, (boxes, *rest) in zip(samples, torch.load(cache, mmap=True), strict=True)
    ]


def cut(photo: Photo, boxes: Tensor, size: int) -> Tensor:
    """Patches in 0..1. A size over the refiner's own shows more, at the same scale."""
    squares = patch_boxes(boxes)
    squares[:, 2:4] *= size / PATCH_SIZE
    return ops.upright_patches(photo.pixels, squares, size) / 255


def _draw(photos: Sequence[Photo], count: int) -> Patches:
    """Half hands and half false alarms, as the refiner's own training chooses them."""
    peaks = torch.ones(len(photos), PEAKS_PER_IMAGE, 6)
    peaks[..., 5] = 0
    for rows, photo in zip(peaks, photos, strict=True):
        rows[: len(photo.proposals)] = photo.proposals[:PEAKS_PER_IMAGE]
    logits = peaks[..., 5].logit().clamp(min=-999) + 0.7 * torch.randn_like(peaks[..., 5])
    most = max(1, *(len(photo.sample.boxes) for photo in photos))
    targets = np.stack([pad_targets(targets_of(photo.sample), most) for photo in photos])
    return choose_patches(peaks[..., :5], logits, torch.from_numpy(targets), count, "dense")


def batches(photos: Sequence[Photo], size: int, hands_only: bool = False) -> Iterator[Batch]:
    """Endless batches that depend on torch's seed alone.

    As in the paper, photos are mirrored and turned over the full circle, so that a patch's frame
    says nothing about the hand in it.
    """
    while True:
        chosen = [photos[index] for index in torch.randint(len(photos), (PHOTOS_A_BATCH,))]
        patches = _draw(chosen, BATCH * (1 + hands_only))
        if hands_only:
            patches = patches.take(patches.is_directed.int().topk(BATCH).indices)
        boxes = functional.pad(patches.boxes[:, :4], [0, 1])
        boxes[:, 4] = 360 * torch.rand(BATCH)
        proposed = patches.boxes[:, 4] - boxes[:, 4]
        owners = (chosen[index] for index in patches.image_index)
        pixels = torch.cat([cut(p, box[None], size) for p, box in zip(owners, boxes, strict=True)])
        targets = patches.targets
        if torch.rand(()) < 0.5:
            pixels, proposed = pixels.flip(3), -proposed
            boxes, targets = mirror(boxes, 0), mirror_targets(targets, 0)
        yield Batch(pixels, patches._replace(boxes=boxes, targets=targets), proposed)

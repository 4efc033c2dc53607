"""Train one variant at a fixed budget, and collect its answers on a set of photos."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional
from tqdm import trange

from alignment.photos import BATCH, Photo, batches, cut
from alignment.variants import CENTRED_SIZE, AlignedRefiner, Variant
from handrot.files import replacing
from handrot.geometry import box_iou, degrees_of, envelope
from handrot.networks.refiner import RefinerNet, decode_patches
from handrot.training.data.targets import ANGLE
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import RefinerOutputs
from handrot.training.objective.phases import enter_phase, freeze, phase_losses
from handrot.training.objective.precision import placed
from handrot.training.recipe import Phase, Recipe
from handrot.training.running.optimiser import Optimiser


def rotation_phase(
    photos: Sequence[Photo], recipe: Recipe, path: Path, pretrained: bool = True
) -> RefinerNet:
    """The network that every variant of a seed starts from. It is trained once, on hands alone."""
    torch.manual_seed(recipe.seed)
    network = RefinerNet(pretrained=pretrained and not path.exists())
    if not path.exists():
        train(AlignedRefiner(network, Variant()), photos, recipe, "rotation")
        save(network.state_dict(), path)
    network.load_state_dict(load_file(path))
    return network


def save(tensors: dict[str, Tensor], path: Path) -> None:
    with replacing(path) as draft:
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, draft)


def train(refiner: AlignedRefiner, photos: Sequence[Photo], recipe: Recipe, phase: Phase) -> None:
    optimiser = Optimiser([placed(refiner, torch.device("cpu"))], recipe)
    refiner, variant = accelerated(refiner), refiner.variant
    freeze(refiner, recipe)
    enter_phase(refiner.network, phase)
    refiner.network.shared[: variant.frozen_layers].eval().requires_grad_(False)
    # From here on only the batches draw random numbers, so all variants see the same ones.
    torch.manual_seed(2 * recipe.seed + (phase == "rotation"))
    stream = batches(photos, variant.cut_size, hands_only=phase == "rotation")
    for step in trange(recipe.steps, desc=phase):
        pixels, patches, proposed = next(stream)
        if phase == "rotation":
            direction = refiner.network.estimate_rotation(pixels)[1]
            answers = RefinerOutputs(direction, direction, torch.ones(len(pixels), 9))
        else:
            labelled = patches.targets[:, ANGLE] - patches.boxes[:, 4]
            given = _given(variant, labelled.where(patches.is_directed, torch.nan), proposed)
            answers = refiner(pixels, given, patches.is_directed)
        optimiser.clear()
        torch.stack(list(phase_losses(answers, patches, phase, "dense").values())).sum().backward()
        optimiser.set_rate(recipe.rate_factor(step))
        optimiser.step()


@torch.no_grad()
def predict(refiner: AlignedRefiner, photos: Sequence[Photo]) -> Tensor:
    """A row for each proposal: its new box, its score, and the angle by which it was derotated.

    Scores are the refiner's alone, as in the paper.
    """
    refiner, variant = accelerated(refiner.eval()), refiner.variant
    places = [(photo, box) for photo in photos for box in photo.proposals]
    proposals = torch.cat([photo.proposals for photo in photos])
    given = _given(variant, torch.cat(list(map(labelled_degrees, photos))), proposals[:, 4])
    rows = []
    for start in range(0, len(places), BATCH):
        part = slice(start, start + BATCH)
        pixels = torch.cat([cut(p, _unturned(b[None]), variant.cut_size) for p, b in places[part]])
        _, frame, outputs = refiner(pixels, given[part], torch.zeros(len(pixels)))
        boxes, _, scores = decode_patches(_unturned(proposals[part]), frame, outputs)
        rows.append(torch.column_stack([boxes, scores, degrees_of(frame)]))
    return torch.cat(rows)


@torch.no_grad()
def turn_correlation(refiner: AlignedRefiner, photos: Sequence[Photo]) -> float:
    """How alike the shared features of a patch are to those of its quarter turn, turned back.

    It is 1 if turning the features does what turning the pixels does.
    """
    patches = [cut(photo, _unturned(photo.proposals[:1]), CENTRED_SIZE) for photo in photos[::4]]
    pixels, shared = torch.cat(patches), refiner.eval().network.shared_features
    maps = shared(pixels), shared(pixels.rot90(1, (2, 3))).rot90(-1, (2, 3))
    first, second = ((m - m.mean((0, 2, 3), keepdim=True)).flatten() for m in maps)
    return float(functional.cosine_similarity(first, second, 0))


def labelled_degrees(photo: Photo) -> Tensor:
    """The angle of the hand that each proposal overlaps most; NaN for background."""
    truth = torch.from_numpy(photo.sample.boxes[photo.sample.directed]).float()
    if not len(truth):
        return torch.full((len(photo.proposals),), torch.nan)
    overlap, nearest = box_iou(envelope(photo.proposals)[:, None], envelope(truth)).max(1)
    return torch.where(overlap > 0.3, truth[nearest, 4], torch.nan)


def _given(variant: Variant, labelled: Tensor, proposed: Tensor) -> Tensor:
    unknown = torch.full_like(proposed, torch.nan)
    return {"network": unknown, "label": labelled, "proposer": proposed}[variant.angle]


def _unturned(boxes: Tensor) -> Tensor:
    return functional.pad(boxes[:, :4], [0, 1])

"""The paper's comparison of alignments, at one budget and on the very same patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from tqdm import tqdm

from handrot import ops
from handrot.detector import Detector
from handrot.evaluation import evaluate
from handrot.formats import Sample
from handrot.geometry import box_iou, direction_of, envelope
from handrot.hands import Hands
from handrot.images import as_tensor, to_rgb
from handrot.networks import HandModel
from handrot.networks.proposer import window_anchors
from handrot.networks.rotation_aware import (
    PATCH_SIZE,
    RotationAwareNet,
    decode_patches,
    patch_boxes,
)
from handrot.presets import FINAL_OVERLAP
from handrot.training.alignment import AlignedRefiner, Alignment
from handrot.training.examples import weighted_examples
from handrot.training.fast_layers import accelerated
from handrot.training.learner import load_batches
from handrot.training.losses import Patches
from handrot.training.objective import (
    answer,
    apply_gradients,
    build_optimiser,
    enter_phase,
    freeze,
    mixed_precision,
    phase_losses,
    placed,
)
from handrot.training.ranks import Ranks
from handrot.training.recipe import Recipe
from handrot.training.sampling import choose_patches, cut_patches, proposer_peaks
from handrot.training.scenes import Scenes


@dataclass(frozen=True)
class Variant:
    alignment: Alignment
    phases: tuple[float, float, float]
    paper_ap: float


VARIANTS = {
    "no alignment (R-CNN)": Variant("none", (0, 0, 1), 41.4),
    "spatial transformer": Variant("transformer", (0, 0, 1), 39.7),
    "separate": Variant("derotation", (1, 1, 0), 46.3),
    "joint": Variant("derotation", (1, 1, 6), 48.3),
    "true rotation": Variant("true", (1, 1, 6), 50.9),
}


class Contestant:
    """A second stage from ImageNet weights. `turned` patches follow the proposal's direction."""

    def __init__(
        self, name: str, turned: bool, recipe: Recipe, pretrained: bool, ranks: Ranks
    ) -> None:
        variant = VARIANTS[name]
        self.name, self.turned = name, turned
        self.recipe = replace(recipe, phases=variant.phases)
        torch.manual_seed(recipe.seed)
        network = RotationAwareNet(pretrained=pretrained)
        refiner = placed(AlignedRefiner(network, variant.alignment), ranks.device)
        self.optimiser = build_optimiser(refiner, recipe)
        self.refiner = accelerated(refiner)

    def learn(self, pixels: Tensor, patches: Patches, step: int) -> None:
        recipe, phase = self.recipe, self.recipe.phase_at(step)
        freeze(self.refiner, recipe)
        enter_phase(self.refiner.network, phase)
        answers = answer(self.refiner, pixels, patches)
        losses = phase_losses(answers, patches, phase, recipe.losses)
        torch.stack(list(losses.values())).sum().backward()
        factor = recipe.rate_factor(step)
        if recipe.phases[-1] == 0:
            # Each network of the separate variant gets a whole schedule in its half of the steps.
            factor = recipe.rate_factor(2 * step % recipe.steps)
        apply_gradients(self.optimiser, [self.refiner], factor)

    @torch.no_grad()
    def judge(self, pixels: Tensor, proposals: Tensor, true_degrees: Tensor) -> Hands:
        """Scores are the second stage's alone, as in the paper."""
        truth = direction_of(true_degrees - proposals[:, 4])
        with mixed_precision(pixels.device):
            answers = self.refiner.eval()(pixels, truth, torch.zeros_like(truth[:, 0]).bool())
        boxes, _, scores = decode_patches(proposals, answers.frame, answers.outputs)
        kept = ops.nms(envelope(boxes), scores, FINAL_OVERLAP)
        return Hands.from_boxes(boxes[kept].cpu().numpy(), scores[kept].cpu().numpy())


def _unturned(boxes: Tensor) -> Tensor:
    return boxes * boxes.new_tensor([1, 1, 1, 1, 0])


def _training_patches(
    model: HandModel, samples: Sequence[Sample], recipe: Recipe, ranks: Ranks, workers: int
) -> Iterator[dict[bool, tuple[Tensor, Patches]]]:
    """Each step's examples, turned and unturned, from a fixed proposer."""
    size = recipe.scene_size
    scenes = Scenes(weighted_examples([samples]), size, recipe.seed, recipe.swap_share)
    proposer, anchors = accelerated(model.proposer), window_anchors(size, size, ranks.device)
    for images, _, targets in load_batches(
        scenes, range(recipe.steps), recipe.batch_size, ranks, workers
    ):
        with torch.no_grad(), mixed_precision(ranks.device):
            outputs = proposer(images / 255)
        peaks, logits = proposer_peaks(outputs, anchors, size)
        count = recipe.batch_size * recipe.patches_per_scene
        turned = choose_patches(peaks, logits, targets, count, recipe.losses)
        both = {True: turned, False: turned._replace(boxes=_unturned(turned.boxes))}
        yield {key: (cut_patches(images, patches), patches) for key, patches in both.items()}


def _true_degrees(proposals: Tensor, sample: Sample) -> Tensor:
    """The angle of the hand that each proposal overlaps most; NaN for background."""
    truth = torch.from_numpy(sample.boxes[sample.directed]).to(proposals)
    if not len(truth):
        return torch.full_like(proposals[:, 4], torch.nan)
    overlap, nearest = box_iou(envelope(proposals)[:, None], envelope(truth)).max(1)
    return torch.where(overlap > 0.3, truth[nearest, 4], torch.nan)


def compare(
    detector_model: str,
    training: Sequence[Sample],
    test: Sequence[Sample],
    recipe: Recipe,
    ranks: Ranks,
    workers: int = 0,
    pretrained: bool = True,
) -> dict[tuple[str, bool], dict[str, float]]:
    """Figures by variant and whether patches are turned. All share the model's proposer."""
    contestants = [
        Contestant(name, turned, recipe, pretrained, ranks)
        for turned in (False, True)
        for name in VARIANTS
    ]
    model = placed(HandModel.load(detector_model), ranks.device)
    steps = _training_patches(model, training, recipe, ranks, workers)
    for step, examples in enumerate(tqdm(steps, "training", recipe.steps)):
        for contestant in contestants:
            pixels, patches = examples[contestant.turned]
            contestant.learn(pixels, patches, step)

    backend = Detector(detector_model).backend
    found: list[list[Hands]] = [[] for _ in contestants]
    for sample in tqdm(test, "testing"):
        rgb = to_rgb(sample.image)
        proposals = backend.propose(backend.load(rgb, "rgb")).boxes.to(ranks.device)
        image, truth = as_tensor(rgb).to(ranks.device), _true_degrees(proposals, sample)
        boxes = {True: proposals, False: _unturned(proposals)}
        views = {
            turned: ops.upright_patches(image, patch_boxes(own), PATCH_SIZE) / 255
            for turned, own in boxes.items()
        }
        for contestant, hands in zip(contestants, found, strict=True):
            hands.append(
                contestant.judge(views[contestant.turned], boxes[contestant.turned], truth)
            )
    return {
        (contestant.name, contestant.turned): evaluate(test, hands).figures()
        for contestant, hands in zip(contestants, found, strict=True)
    }

"""The paper's comparison of alignments, at one budget and on the very same patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from alignment.variants import AlignedRefiner, Alignment
from handrot import ops
from handrot.detector import Detector
from handrot.evaluation import evaluate
from handrot.formats import Sample
from handrot.geometry import box_iou, direction_of, envelope
from handrot.hands import Hands
from handrot.images import as_tensor, to_rgb
from handrot.networks import HandModel
from handrot.networks.proposer import window_anchors
from handrot.networks.refiner import (
    PATCH_SIZE,
    RefinerNet,
    decode_patches,
    patch_boxes,
)
from handrot.pipeline.suppress import FINAL_OVERLAP
from handrot.training.data.batches import load_batches
from handrot.training.data.examples import weighted_examples
from handrot.training.data.image_cache import ImageCache, spare_memory
from handrot.training.data.scenes import Scenes
from handrot.training.data.targets import ANGLE
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import Patches
from handrot.training.objective.phases import enter_phase, freeze, phase_losses
from handrot.training.objective.precision import mixed_precision, placed
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks
from handrot.training.ranks import Ranks
from handrot.training.recipe import Phase, Recipe
from handrot.training.running.optimiser import Optimiser
from handrot.training.running.replay import replayed

TEST_BATCH = 256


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


class Trial:
    """A refiner from ImageNet weights. `turned` patches follow the proposal's direction."""

    def __init__(
        self, name: str, turned: bool, recipe: Recipe, pretrained: bool, ranks: Ranks
    ) -> None:
        variant = VARIANTS[name]
        self.name, self.turned = name, turned
        self.recipe = replace(recipe, phases=variant.phases)
        torch.manual_seed(recipe.seed)
        network = RefinerNet(pretrained=pretrained)
        refiner = placed(AlignedRefiner(network, variant.alignment), ranks.device)
        self.optimiser = Optimiser([refiner], recipe)
        self.refiner, self._device = accelerated(refiner), ranks.device
        self._phase: Phase | None = None

    def learn(self, pixels: Tensor, patches: Patches, step: int) -> None:
        recipe, phase = self.recipe, self.recipe.phase_at(step)
        if phase != self._phase:
            freeze(self.refiner, recipe)
            enter_phase(self.refiner.network, phase)
            self._phase, self._step = phase, replayed(partial(self._take_step, phase), self._device)
        # Each network of the separate variant gets a whole schedule in its half of the steps.
        place = 2 * step % recipe.steps if recipe.phases[-1] == 0 else step
        self.optimiser.set_rate(recipe.rate_factor(place))
        self._step(pixels, *patches)

    def _take_step(self, phase: Phase, pixels: Tensor, *columns: Tensor) -> Tensor:
        patches = Patches(*columns)
        self.optimiser.clear()
        truth = direction_of(patches.targets[:, ANGLE] - patches.boxes[:, 4])
        truth = torch.where(patches.is_directed[:, None], truth, torch.nan)
        with mixed_precision(pixels.device):
            answers = self.refiner(pixels, truth, patches.is_directed)
        losses = phase_losses(answers, patches, phase, self.recipe.losses)
        torch.stack(list(losses.values())).sum().backward()
        return self.optimiser.step()

    @torch.no_grad()
    def predict(self, patches: Tensor, proposals: Tensor, true_degrees: Tensor) -> Tensor:
        """(N, 6) boxes and scores. Scores are the refiner's alone, as in the paper."""
        truth = direction_of(true_degrees - proposals[:, 4])
        with mixed_precision(patches.device):
            answers = self.refiner.eval()(
                patches / 255, truth, torch.zeros_like(truth[:, 0]).bool()
            )
        boxes, _, scores = decode_patches(proposals, answers.frame, answers.outputs)
        return torch.column_stack([boxes, scores])


def _suppressed(rows: Tensor) -> Hands:
    kept = rows[ops.nms(envelope(rows), rows[:, 5], FINAL_OVERLAP)].numpy()
    return Hands.from_boxes(kept[:, :5], kept[:, 5])


def _unturned(boxes: Tensor) -> Tensor:
    return functional.pad(boxes[:, :4], [0, 1])


def _training_patches(
    model: HandModel, samples: Sequence[Sample], recipe: Recipe, ranks: Ranks, workers: int
) -> Iterator[dict[bool, tuple[Tensor, Patches]]]:
    """Each step's examples, turned and unturned, from a fixed proposer."""
    size = recipe.scene_size
    pictures = ImageCache()
    pictures.load([sample.image for sample in samples], spare_memory())
    scenes = Scenes(weighted_examples([samples]), recipe, pictures)
    proposer, anchors = accelerated(model.proposer), window_anchors(size, size, ranks.device)
    for images, _, targets in load_batches(scenes, range(recipe.steps), recipe, ranks, workers):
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
    trials = [
        Trial(name, turned, recipe, pretrained, ranks)
        for turned in (False, True)
        for name in VARIANTS
    ]
    model = placed(HandModel.load(detector_model), ranks.device)
    steps = _training_patches(model, training, recipe, ranks, workers)
    for step, examples in enumerate(tqdm(steps, "training", recipe.steps)):
        for trial in trials:
            pixels, patches = examples[trial.turned]
            trial.learn(pixels, patches, step)

    runner, figures = Detector(detector_model).pipeline().runner, {}
    inputs: dict[bool, list[tuple[Tensor, Tensor, Tensor]]] = {True: [], False: []}
    for sample in tqdm(test, "proposing"):
        rgb = to_rgb(sample.image)
        proposals = torch.from_numpy(runner.propose(rgb)().boxes)
        for turned, boxes in ((True, proposals), (False, _unturned(proposals))):
            views = ops.upright_patches(as_tensor(rgb), patch_boxes(boxes), PATCH_SIZE)
            inputs[turned].append((views, boxes, _true_degrees(proposals, sample)))
    for trial in tqdm(trials, "testing"):
        columns = list(zip(*inputs[trial.turned], strict=True))
        parts = [torch.cat(column).to(ranks.device).split(TEST_BATCH) for column in columns]
        rows = torch.cat(list(map(trial.predict, *parts))).cpu()
        found = map(_suppressed, rows.split([len(boxes) for boxes in columns[1]]))
        figures[trial.name, trial.turned] = evaluate(test, found).figures()
    return figures

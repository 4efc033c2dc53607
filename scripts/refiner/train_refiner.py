"""Train a model's refiner further on a CPU, behind its own 8-bit proposer.

The proposer stays as it is, so nearly all of the time goes to the refiner. The starting refiner,
which sees each hand unspoiled and mirrored too, is a second teacher beside the labels.
"""

import argparse
from pathlib import Path

import examples
import numpy as np
import torch
from safetensors.torch import load_file, save
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from tqdm import tqdm

from handrot._opencv import cv2
from handrot.files import write_atomically
from handrot.geometry import direction_of, rotate
from handrot.networks import HandModel, ModelFile
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.export import export_model
from handrot.networks.proposer import flatten_levels, window_anchors
from handrot.pipeline.propose import score_levels, window_weights
from handrot.pipeline.refine import MIRROR_SIGNS, refiner_views
from handrot.training import Recipe
from handrot.training.data.batches import collate
from handrot.training.data.photometric import LUMA, compress_jpeg
from handrot.training.data.scenes import Scenes
from handrot.training.objective.anchoring import patch_drift
from handrot.training.objective.detector import run_refiner
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import RefinerOutputs, refiner_losses
from handrot.training.objective.phases import freeze
from handrot.training.objective.precision import placed
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks
from handrot.training.running.checkpoint import section
from handrot.training.running.optimiser import Optimiser

DRAWN, KEPT = 72, 56  # patches a step: the easiest background is left out
MORE_GREY, MORE_JPEG = 0.15, 0.2  # shares of the scenes, on top of the usual ones
BOX_GROWTH = (1.05, 1.02)  # the starting model's boxes over its labels'
BACKGROUND_LOGIT = -9.0
AVERAGE_DECAY = 0.999
CHECKPOINT_STEPS = 250


def spoiled(scene, random):
    pixels = scene.pixels
    if random.random() < MORE_GREY:
        # An infrared camera sees skin much as the red channel does.
        redness = random.uniform(-1, 1.5)
        mixing = LUMA + np.clip(redness, 0, 1) * ([1, 0, 0] - LUMA)
        pixels = cv2.transform(pixels, np.tile(mixing, (3, 1)))
    if random.random() < MORE_JPEG:
        pixels = compress_jpeg(pixels, int(random.integers(12, 35)))
    return scene._replace(pixels=pixels)


class Lessons:
    """Each step's patches, with their labels and the starting model's answers."""

    def __init__(self, file, scenes, recipe):
        self.engine, self.windows = cpu_engine(file, 1), window_weights(file)
        self.scenes, self.recipe = scenes, recipe
        self.anchors = window_anchors(recipe.scene_size, recipe.scene_size)

    @torch.no_grad()
    def __getitem__(self, step):
        recipe, random = self.recipe, np.random.default_rng([self.recipe.seed, step, 1])
        torch.manual_seed(int(random.integers(2**32)))
        numbers = range(step * recipe.batch_size, (step + 1) * recipe.batch_size)
        batch = collate([spoiled(self.scenes[n], random) for n in numbers], self.scenes.rows)
        batch.targets[..., 2:4] *= torch.tensor(BOX_GROWTH)
        outputs = flatten_levels(score_levels(self.engine, self.windows, batch.images))
        peaks, logits = proposer_peaks(outputs, self.anchors, recipe.scene_size)
        patches = choose_patches(peaks, logits, batch.targets, DRAWN, recipe.losses)
        pixels = cut_patches(batch.images, patches)

        is_background = patches.is_counted & ~patches.is_hand
        rank = torch.full([DRAWN], torch.inf)
        rank[is_background] = refiner_views(self.engine, False, pixels[is_background])[:, 0, 2]
        kept = (rank + 1.5 * torch.randn(DRAWN)).topk(KEPT).indices
        patches, is_taught = patches.take(kept), ~is_background[kept]

        taught = torch.zeros(KEPT, len(MIRROR_SIGNS))
        taught[:, 2] = BACKGROUND_LOGIT
        if is_taught.any():
            taught[is_taught] = self._answers(cut_patches(batch.clean, patches.take(is_taught)))
        frame = direction_of(torch.zeros(KEPT))
        return pixels[kept] / 255, patches, RefinerOutputs(taught[:, :2], frame, taught[:, 2:])

    def _answers(self, pixels):
        """The mean of both views, in the patch's own frame."""
        views = refiner_views(self.engine, True, pixels)
        views[:, 1] *= torch.from_numpy(MIRROR_SIGNS)
        frame = functional.normalize(views[..., :2], dim=-1)
        for column in (3, 7, 9):
            views[..., column : column + 2] = rotate(views[..., column : column + 2], frame)
        return views.mean(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the model to start from")
    examples.add_arguments(parser)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--pause", type=int, help="stop at this step, to go on with other data")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    rate = args.learning_rate
    recipe = Recipe(args.steps, learning_rate=rate, head_learning_rate=rate, weight_decay=0)

    file, pictures = ModelFile.read(args.model), examples.mined_examples(args)
    lessons = Lessons(file, Scenes(pictures, recipe, clean=True), recipe)
    model = HandModel.load(file)
    refiner = placed(model.refiner, torch.device("cpu"))
    average = AveragedModel(refiner, multi_avg_fn=get_ema_multi_avg_fn(AVERAGE_DECAY))
    optimiser, network = Optimiser([refiner], recipe), accelerated(refiner)
    freeze(network, recipe)
    both = torch.nn.ModuleDict({"live": refiner, "average": average})
    checkpoint = args.output.with_suffix(".checkpoint")
    if checkpoint.exists():
        saved = load_file(checkpoint)
        both.load_state_dict(section(saved, "weights"))
        optimiser.restore(saved)

    start, stop, recent = int(average.n_averaged), args.pause or args.steps, []
    for step in tqdm(range(start, stop), initial=start, total=args.steps, mininterval=30):
        pixels, patches, taught = lessons[step]
        optimiser.set_rate(recipe.rate_factor(step))
        optimiser.clear()
        answers = run_refiner(network, pixels, patches.is_directed)
        losses = refiner_losses(answers, patches, recipe.losses)
        losses["drift"] = patch_drift(answers, taught)
        losses = torch.stack(list(losses.values()))
        losses.sum().backward()
        optimiser.step()
        average.update_parameters(refiner)
        recent.append(losses.detach())
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == stop:
            state = both.state_dict(prefix="weights/") | optimiser.state()
            write_atomically(checkpoint, save({k: v.contiguous() for k, v in state.items()}))
            tqdm.write(f"step {step + 1}: losses {torch.stack(recent).mean(0).numpy().round(4)}")
            recent = []
    if stop == args.steps:
        model.refiner = average.module
        exported = export_model(model, [example.image for example in pictures])
        # The proposer has not changed, so it keeps its rounding and its conv-svm.
        exported.graphs["pyramid"], exported.extras = file.graphs["pyramid"], file.extras
        exported.write(args.output)


if __name__ == "__main__":
    main()

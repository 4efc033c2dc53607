"""From labelled datasets to a model file that `Detector` runs."""

import copy
import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from handrot.detector import Detector
from handrot.formats import Sample
from handrot.networks import SHIPPED_MODEL, Architecture, HandModel, ModelFile
from handrot.training.data.examples import weighted_examples
from handrot.training.data.image_cache import ImageCache, spare_memory
from handrot.training.data.scenes import Example, Scenes
from handrot.training.ranks import join_ranks
from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import Checkpoint
from handrot.training.running.learner import Learner
from handrot.training.running.mining import FALSE_ALARM_SCORE, find_false_alarms, with_false_alarms
from handrot.training.running.run import (
    Run,
    RunFiles,
    check_batch_size,
    check_train_extra,
    default_workers,
    describe,
    earlier_run,
    fingerprint,
    measure,
    run_settings,
)
from handrot.training.svm_fitting import refit_conv_svm

Start = str | os.PathLike | Architecture


def train(
    datasets: Sequence[Sequence[Sample]],
    output: str | os.PathLike,
    recipe: Recipe | None = None,
    *,
    start: Start = SHIPPED_MODEL,
    weights: Sequence[float] | None = None,
    validation: Sequence[Sample] = (),
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = 60,
    progress: bool = True,
) -> dict[str, float]:
    """Train a model, write it to `output`, and return its validation figures.

    The same call resumes a run that was killed. Under `torchrun` it joins the other ranks.

    Args:
        datasets: lists of samples, as `handrot.formats.read_dataset` returns them.
        recipe: by default `Recipe()`, or `Recipe.from_imagenet()` when starting from there.
        start: a model file to continue from, or an `Architecture` to start from ImageNet weights.
        weights: each dataset's share of the scenes. By default every image counts the same.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU where there is one.
        workers: processes that make scenes. By default none on a CPU, and the cores on a GPU.
        overwrite: replace an existing model, or the checkpoint of a different run.
    """
    check_train_extra()
    if recipe is None:
        recipe = Recipe.from_imagenet(start.trunk) if isinstance(start, Architecture) else Recipe()
    files, examples = RunFiles(Path(output)), weighted_examples(datasets, weights)
    samples = [sample for dataset in datasets for sample in dataset]
    with join_ranks(device) as ranks, torch.random.fork_rng([]):
        check_batch_size(recipe, ranks)
        settings = _settings(start, examples, recipe)
        checkpoint = earlier_run(files, settings, overwrite, ranks)
        torch.manual_seed(recipe.seed)
        if isinstance(start, Architecture):
            model = _rebuilt(start, checkpoint) if checkpoint else HandModel(start, pretrained=True)
            teacher = None
        else:
            model = HandModel.load(start)
            teacher = copy.deepcopy(model) if recipe.anchoring else None
        learner = Learner(model, recipe, ranks, teacher)
        run = DetectorRun(examples, learner, validation, settings, files, progress)
        if checkpoint:
            run.resume(checkpoint)
        if run.learner.step < recipe.steps:
            run.images.load([sample.image for sample in validation], 0, run.progress)
            run.images.load([sample.image for sample in samples], spare_memory(), run.progress)
            run.save()
        run.finish(default_workers(ranks) if workers is None else workers, checkpoint_seconds)
    if not ranks.is_first:
        return {}

    file = _finished_model(run.learner.average.cpu(), samples, recipe.seed, progress)
    file.write(files.model)
    files.checkpoint.unlink()
    figures = (
        measure(Detector(file, threshold=0, landmarks=False), validation) if validation else {}
    )
    run.say(f"wrote {files.model}" + (f": validation {describe(figures)}" if figures else ""))
    return figures


class DetectorRun(Run):
    def __init__(self, examples: Sequence[Example], *arguments: Any) -> None:
        super().__init__(*arguments)
        self.examples, self.images = examples, ImageCache()

    def _data(self) -> Scenes:
        examples = with_false_alarms(self.examples, self.false_alarms)
        return Scenes(examples, self.recipe, self.images, clean=self.learner.teacher is not None)

    def _detector(self, threshold: float) -> Detector:
        file = self.learner.average.to_file()
        return Detector(file, self.ranks.device, threshold, landmarks=False)

    def _mine(self) -> None:
        step, ranks = self.learner.step, self.ranks
        examples = with_false_alarms(self.examples, self.false_alarms)
        order = np.random.default_rng([self.recipe.seed, step]).permutation(len(examples))
        indices = order[: self.recipe.mining_images]
        own = indices[ranks.index :: ranks.count].tolist()
        parts = ranks.gather(find_false_alarms(self._detector(FALSE_ALARM_SCORE), examples, own))
        found = [row for part in parts for row in part]
        self.false_alarms += found
        self.say(f"step {step}: mined {len(found)} false alarms in {len(indices)} images")


def _rebuilt(start: Architecture, checkpoint: Checkpoint) -> HandModel:
    """Only its shapes tell whether a checkpoint's refiner has the knuckle head."""
    model = HandModel(start)
    weights = model.state_dict(prefix="model/")
    if all(checkpoint.tensors[name].shape == value.shape for name, value in weights.items()):
        return model
    return HandModel(replace(start, knuckle_head=not start.knuckle_head))


def _settings(start: Start, examples: Sequence[Example], recipe: Recipe) -> dict[str, Any]:
    """Folders may move between a kill and the resumption; names, labels and weights may not."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii((example.image.name, example.weight)).encode())
        digest.update(example.targets.tobytes())
    if isinstance(start, Architecture):
        origin = f"ImageNet weights ({start.trunk})"
    else:
        origin = fingerprint(start)
    return run_settings(recipe, origin, f"{len(examples)} images ({digest.hexdigest()[:12]})")


def _finished_model(
    model: HandModel, samples: Sequence[Sample], seed: int, progress: bool
) -> ModelFile:
    """The int8 export and the conv-svm proposer both depend on the weights."""
    from handrot.networks.export import export_model

    file = export_model(model, [sample.image for sample in samples], seed, progress)
    refit_conv_svm(file, samples, seed=seed, progress=progress)
    return file

"""From labelled datasets to a model file that `Detector` runs."""

import copy
import hashlib
import importlib
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from handrot.detector import Detector
from handrot.extras import naming_extras
from handrot.files import refuse_overwrite
from handrot.formats import Sample
from handrot.networks import SHIPPED_MODEL, Architecture, HandModel, ModelFile
from handrot.parallel import usable_cores
from handrot.training.data.examples import weighted_examples
from handrot.training.data.image_cache import ImageCache, spare_memory
from handrot.training.data.scenes import Example
from handrot.training.ranks import Ranks, join_ranks, ranks_on_this_machine
from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import Checkpoint
from handrot.training.running.run import Run, RunFiles, describe, measure
from handrot.training.svm_fitting import refit_conv_svm

MOST_WORKERS = 24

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
    with naming_extras("train"):  # now, and not after hours of training
        importlib.import_module("onnx")
        importlib.import_module("psutil")
    if recipe is None:
        recipe = Recipe.from_imagenet(start.trunk) if isinstance(start, Architecture) else Recipe()
    files, examples = RunFiles(Path(output)), weighted_examples(datasets, weights)
    samples = [sample for dataset in datasets for sample in dataset]
    with join_ranks(device) as ranks, torch.random.fork_rng([]):
        if recipe.batch_size % ranks.count:
            raise ValueError(f"{ranks.count} ranks cannot share a batch of {recipe.batch_size}")
        settings = _settings(start, examples, recipe)
        # Only the first rank needs to see the files.
        own = _earlier_run(files, settings, overwrite) if ranks.is_first else None
        checkpoint = ranks.gather(own)[0]
        torch.manual_seed(recipe.seed)
        if isinstance(start, Architecture):
            model, teacher = HandModel(start, pretrained=checkpoint is None), None
        else:
            model = HandModel.load(start)
            teacher = copy.deepcopy(model) if recipe.anchoring else None
        pictures = ImageCache()
        run = Run(
            model, teacher, examples, pictures, validation, recipe, settings, files, ranks, progress
        )
        if checkpoint:
            run.resume(checkpoint)
        if run.learner.step < recipe.steps:
            pictures.load([sample.image for sample in validation], 0, run.progress)
            pictures.load([sample.image for sample in samples], spare_memory(), run.progress)
            run.save()
        run.finish(_default_workers(ranks) if workers is None else workers, checkpoint_seconds)
    if not ranks.is_first:
        return {}

    file = _finished_model(run.learner.average.cpu(), samples, recipe.seed, progress)
    file.write(files.model)
    files.checkpoint.unlink()
    figures = measure(Detector(file, threshold=0), validation) if validation else {}
    run.say(f"wrote {files.model}" + (f": validation {describe(figures)}" if figures else ""))
    return figures


def _settings(start: Start, examples: Sequence[Example], recipe: Recipe) -> dict[str, Any]:
    """Folders may move between a kill and the resumption; names, labels and weights may not."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(ascii((example.image.name, example.weight)).encode())
        digest.update(example.targets.tobytes())
    if isinstance(start, Architecture):
        origin = f"ImageNet weights ({start.trunk})"
    else:
        origin = f"a model ({hashlib.sha256(Path(start).read_bytes()).hexdigest()[:12]})"
    data = f"{len(examples)} images ({digest.hexdigest()[:12]})"
    chosen = {name: value for name, value in asdict(recipe).items() if name != "compile"}
    return chosen | {"the start": origin, "the training data": data}


def _earlier_run(files: RunFiles, settings: dict[str, Any], overwrite: bool) -> Checkpoint | None:
    """The same run resumes even under `overwrite`: repeating a command must not lose its work."""
    if files.model.is_dir() or files.model == files.checkpoint:
        raise ValueError(f"the output is a file such as model.safetensors, got {files.model}")
    if files.checkpoint.exists():
        try:
            return Checkpoint.read(files.checkpoint, settings)
        except ValueError:
            if not overwrite:
                raise
    refuse_overwrite([files.model], overwrite)
    return None


def _default_workers(ranks: Ranks) -> int:
    if ranks.device.type == "cpu":
        return 0
    return max(1, min(MOST_WORKERS, usable_cores() // ranks_on_this_machine() - 1))


def _finished_model(
    model: HandModel, samples: Sequence[Sample], seed: int, progress: bool
) -> ModelFile:
    """The int8 export and the conv-svm proposer both depend on the weights."""
    from handrot.networks.export import export_model

    file = export_model(model, [sample.image for sample in samples], seed, progress)
    refit_conv_svm(file, samples, seed=seed, progress=progress)
    return file

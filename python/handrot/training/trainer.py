"""From labelled datasets to a model file that `Detector` runs."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from tqdm import tqdm

from handrot.detector import Detector
from handrot.formats import Sample
from handrot.images import to_rgb
from handrot.networks import SHIPPED_MODEL, Architecture, HandModel, ModelFile
from handrot.networks.export import export_model
from handrot.training.examples import weighted_examples
from handrot.training.ranks import Ranks, join_ranks
from handrot.training.recipe import Recipe
from handrot.training.run import Run, RunFiles, describe, measure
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
        overwrite: replace an existing model, and start again instead of resuming.
    """
    if recipe is None:
        recipe = Recipe.from_imagenet(start.trunk) if isinstance(start, Architecture) else Recipe()
    files, examples = RunFiles(Path(output)), weighted_examples(datasets, weights)
    samples = [sample for dataset in datasets for sample in dataset]
    with join_ranks(device) as ranks, torch.random.fork_rng([]):
        if recipe.batch_size % ranks.count:
            raise ValueError(f"{ranks.count} ranks cannot share a batch of {recipe.batch_size}")
        resumes = ranks.gather(ranks.is_first and _check_output(files, overwrite))[0]
        torch.manual_seed(recipe.seed)
        model = _initial_model(start, download=not resumes)
        is_anchored = recipe.anchoring > 0 and not isinstance(start, Architecture)
        teacher = HandModel.load(start) if is_anchored else None
        run = Run(model, teacher, examples, validation, recipe, files, ranks, progress)
        if resumes:
            run.resume()
        else:
            _check_images([*samples, *validation][ranks.index :: ranks.count], run.progress)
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


def _check_output(files: RunFiles, overwrite: bool) -> bool:
    """Whether there is a run to resume."""
    if files.model.is_dir() or files.model == files.checkpoint:
        raise ValueError(f"the output is a file such as model.safetensors, got {files.model}")
    if files.checkpoint.exists() and not overwrite:
        return True
    if files.model.exists() and not overwrite:
        raise FileExistsError(f"{files.model} exists: choose another name, or pass --overwrite")
    return False


def _initial_model(start: Start, download: bool) -> HandModel:
    if isinstance(start, Architecture):
        return HandModel(start, pretrained=download)
    return HandModel.load(start)


def _check_images(samples: Sequence[Sample], progress: bool) -> None:
    """A broken image should stop the run now, not hours into it."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        shapes = pool.map(lambda sample: to_rgb(sample.image).shape, samples)
        for _ in tqdm(shapes, "checking images", len(samples), leave=False, disable=not progress):
            pass


def _default_workers(ranks: Ranks) -> int:
    if ranks.device.type == "cpu":
        return 0
    return min(16, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def _finished_model(
    model: HandModel, samples: Sequence[Sample], seed: int, progress: bool
) -> ModelFile:
    """The int8 export and the conv-svm proposer both depend on the weights."""
    file = export_model(model, [sample.image for sample in samples], seed, progress)
    refit_conv_svm(file, samples, seed=seed, progress=progress)
    return file

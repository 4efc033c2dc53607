"""handrot train"""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch

from handrot._opencv import cv2
from handrot.cli.dataset_options import add_dataset_options, load_dataset
from handrot.formats import DatasetError, Sample
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL, Architecture, LandmarkArchitecture
from handrot.networks.model_file import refuse_onnx_name
from handrot.training import Recipe, train, train_landmarks
from handrot.training.data.examples import hold_out
from handrot.training.landmark_trainer import new_trunk

FINE_TUNING_EPOCHS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("datasets", nargs="+", type=Path, metavar="DATASET", help="labels, as for handrot eval")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the model file to write")
    add("--landmarks", action="store_true", help="train the landmark network, not the detector")
    start = parser.add_mutually_exclusive_group().add_argument
    start("--model", type=Path, help="continue from it (default: the shipped one)")
    start("--imagenet", choices=("small", "large"), help="download this trunk and start from it")
    start("--mediapipe", type=Path, metavar="FILE.tflite", help="with --landmarks: start from it")
    check = parser.add_mutually_exclusive_group().add_argument
    check(
        "--validation",
        type=Path,
        metavar="DATASET",
        help="default: a data.yaml's val split, or else the last tenth of each dataset",
    )
    check("--no-validation", action="store_true", help="train on every image")
    add("--weights", type=_numbers, metavar="A,B", help="each dataset's share (default: its size)")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--threads", type=int, metavar="N", help="CPU threads (default: every core)")
    add("--workers", type=int, metavar="N", help="processes that make scenes")
    add("--checkpoint-seconds", type=float, default=60, metavar="S", help="default: %(default)s")
    add("--overwrite", action="store_true", help="replace the model, or another run's checkpoint")
    add("-q", "--quiet", action="store_true", help="show no progress")

    add = parser.add_argument_group("recipe (the defaults depend on the start)").add_argument
    add("--steps", type=int, metavar="N")
    add("--minutes", type=float, metavar="M", help="skip steps so as to end after so long")
    add("--batch-size", type=int, metavar="N", help="scenes or hands a step, over all ranks")
    add("--scene-size", type=int, metavar="PIXELS", help="a multiple of 32")
    add("--patches-per-scene", type=int, metavar="N", help="refiner examples; half are hands")
    add("--grey-share", type=float, metavar="SHARE", help="of the views, made grey")
    add("--jpeg-share", type=float, metavar="SHARE", help="of the scenes, heavily compressed")
    add("--learning-rate", type=float, metavar="RATE", help="of the trunks")
    add("--head-learning-rate", type=float, metavar="RATE", help="of the other layers")
    add("--weight-decay", type=float, metavar="RATE")
    add("--phases", type=_numbers, metavar="R,D,J", help="shares of rotation, detection and joint")
    add("--mining-rounds", type=int, metavar="N", help="rounds of hard negative mining")
    add("--mining-images", type=int, metavar="N", help="images searched in a round")
    add("--losses", choices=("dense", "paper"), help="the refiner's losses and assignment")
    add("--anchoring", type=float, metavar="WEIGHT", help="of the starting model's answers")
    add("--int8-share", type=float, metavar="SHARE", help="of the steps, run through int8 rounding")
    add("--freeze-statistics", action=argparse.BooleanOptionalAction, help="of the batch norms")
    add("--freeze-depthwise", action=argparse.BooleanOptionalAction, help="kernels")
    add("--optimiser", choices=("adamw", "muon"))
    add("--echo", action=argparse.BooleanOptionalAction, help="show each scene again, mirrored")
    add("--compile", action=argparse.BooleanOptionalAction, help="use torch.compile on a GPU")
    add("--seed", type=int)
    add_dataset_options(parser)


def run(args: argparse.Namespace) -> int:
    refuse_onnx_name(args.output)
    if args.threads is not None:
        if args.threads < 1:
            raise ValueError(f"--threads is a whole number of at least 1, got {args.threads}")
        torch.set_num_threads(args.threads)
        cv2.setNumThreads(args.threads)
    datasets = [load_dataset(args, path, "train") for path in args.datasets]
    validation: list[Sample] = []
    if args.validation:
        validation = load_dataset(args, args.validation, "val")
    elif not args.no_validation:
        for index, path in enumerate(args.datasets):
            datasets[index], held = _split(args, path, datasets[index])
            validation += held
    trainer, start, recipe = _plan(args)
    figures = trainer(
        datasets,
        args.output,
        _with_options(recipe, args, sum(map(len, datasets))),
        start=start,
        weights=args.weights,
        validation=validation,
        device=args.device,
        workers=args.workers,
        overwrite=args.overwrite,
        checkpoint_seconds=args.checkpoint_seconds,
        progress=not args.quiet,
    )
    if figures:
        print(json.dumps(figures))
    return 0


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


def _split(
    args: argparse.Namespace, path: Path, samples: list[Sample]
) -> tuple[list[Sample], list[Sample]]:
    if path.suffix.lower() in (".yaml", ".yml") or any(path.glob("*.y*ml")):
        try:
            own = load_dataset(args, path, "val")
        except DatasetError as error:
            raise DatasetError(f"{error} (or pass --validation or --no-validation)") from error
        if {sample.image for sample in own}.isdisjoint(sample.image for sample in samples):
            return samples, own
    return hold_out(samples)


def _plan(args: argparse.Namespace) -> tuple[Callable[..., dict[str, float]], Any, Recipe]:
    """The function that trains, what it starts from, and its default recipe."""
    if args.landmarks:
        start = args.mediapipe or args.model or SHIPPED_LANDMARKS
        start = LandmarkArchitecture(args.imagenet) if args.imagenet else start
        return train_landmarks, start, Recipe.for_landmarks(new_trunk(start))
    if args.mediapipe:
        raise ValueError("--mediapipe starts a landmark network, and needs --landmarks")
    if args.imagenet:
        return train, Architecture(args.imagenet), Recipe.from_imagenet(args.imagenet)
    return train, args.model or SHIPPED_MODEL, Recipe()


def _with_options(recipe: Recipe, args: argparse.Namespace, image_count: int) -> Recipe:
    chosen = {field.name: getattr(args, field.name) for field in fields(Recipe)}
    recipe = replace(recipe, **{name: value for name, value in chosen.items() if value is not None})
    if args.steps is None and not (args.imagenet or args.mediapipe):
        steps = math.ceil(FINE_TUNING_EPOCHS * image_count / recipe.batch_size)
        recipe = replace(recipe, steps=max(recipe.steps, steps))
    return recipe

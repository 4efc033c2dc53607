"""handrot label"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from handrot.batch import Finder
from handrot.batch.sources import Source, location_of
from handrot.cli.batch import add_batch_options, run_batch
from handrot.cli.dataset_options import add_dataset_options, load_dataset
from handrot.cli.options import add_detector_options, build_detector
from handrot.formats import Sample
from handrot.formats.results import hands_fields
from handrot.hands import Hands
from handrot.training.knuckles import KnuckleLabeller
from handrot.training.labelling import DOUBTFUL_SCORE, SURE_SCORE, as_labels, completed_labels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser)
    group = parser.add_argument_group("labels")
    group.add_argument(
        "--sure",
        type=float,
        default=SURE_SCORE,
        metavar="SCORE",
        help="hands between --threshold and this are marked doubtful (%(default)s)",
    )
    knuckles = group.add_mutually_exclusive_group()
    knuckles.add_argument(
        "--knuckles",
        type=Path,
        metavar="FILE.tflite",
        help="label knuckle angles with MediaPipe's hand_landmark_full.tflite",
    )
    knuckles.add_argument(
        "--teacher-knuckles", action="store_true", help="keep the model's own knuckle angles"
    )
    group.add_argument(
        "--keep-boxes",
        action="store_true",
        help="each PATH is a labelled dataset: keep its boxes, add --knuckles or --doubt-missed",
    )
    group.add_argument(
        "--doubt-missed",
        action="store_true",
        help="with --keep-boxes: add what the model finds on no label, marked doubtful",
    )
    add_detector_options(parser, threshold=DOUBTFUL_SCORE)
    add_dataset_options(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.sure <= 1:
        raise ValueError(f"--sure runs from 0 to 1, got {args.sure}")
    labeller = KnuckleLabeller(args.knuckles) if args.knuckles else None
    if args.doubt_missed and not args.keep_boxes:
        raise ValueError("--doubt-missed completes a labelled dataset, and needs --keep-boxes")
    if not args.keep_boxes:
        return run_batch(args, partial(_teacher, args, labeller))
    if labeller is None and not args.doubt_missed:
        raise ValueError("--keep-boxes needs --knuckles or --doubt-missed, or it would add nothing")
    samples = _samples_by_location(args)
    paths = [str(sample.image.absolute()) for sample in samples.values()]
    return run_batch(args, partial(_completer, args, labeller, samples), paths)


def _samples_by_location(args: argparse.Namespace) -> dict[str, Sample]:
    samples: dict[str, Sample] = {}
    for sample in (each for path in args.paths for each in load_dataset(args, path, "train")):
        if not sample.directed.all():
            raise ValueError(
                f"{sample.image} has boxes without a direction, which --keep-boxes needs"
            )
        if samples.setdefault(location_of(sample.image), sample) is not sample:
            raise ValueError(f"{sample.image} is labelled twice")
    return samples


def _completer(
    args: argparse.Namespace,
    labeller: KnuckleLabeller | None,
    samples: dict[str, Sample],
    threads: int,
) -> Finder[Hands]:
    teacher = build_detector(args, threads=threads) if args.doubt_missed else None

    def find(rgb: np.ndarray, source: Source) -> Hands:
        return completed_labels(rgb, samples[source.location], labeller, teacher)

    return Finder(find=find, fields=hands_fields, draw=Hands.draw)


def _teacher(
    args: argparse.Namespace, labeller: KnuckleLabeller | None, threads: int
) -> Finder[Hands]:
    detector = build_detector(args, threads=threads)

    def find(rgb: np.ndarray, _: Source) -> Hands:
        hands = as_labels(detector.detect(rgb), args.sure)
        if args.teacher_knuckles:
            return hands
        angles = labeller(rgb, hands.boxes) if labeller else np.full_like(hands.angle, np.nan)
        return replace(hands, knuckle_angle=angles)

    return Finder(find=find, fields=hands_fields, draw=Hands.draw)

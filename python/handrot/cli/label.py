"""`handrot label`: labels from a model, to train on."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from handrot.batch import Finder
from handrot.batch.settings import Settings, fingerprint
from handrot.batch.sources import Source, location_of
from handrot.cli.batch import add_batch_options, run_batch, settings_of
from handrot.cli.dataset_options import add_dataset_options, load_dataset
from handrot.cli.options import add_detector_options, build_detector, detector_settings
from handrot.formats import Sample
from handrot.formats.results import hands_fields
from handrot.hands import Hands
from handrot.training.labelling import (
    DOUBTFUL_SCORE,
    SURE_SCORE,
    hands_of,
    sure_knuckle_angles,
    with_landmarks,
    with_missed_hands,
)
from handrot.training.mediapipe_teacher import MediaPipeTeacher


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
    teacher = group.add_mutually_exclusive_group()
    teacher.add_argument(
        "--mediapipe",
        "--knuckles",
        type=Path,
        metavar="FILE.tflite",
        help="take landmarks, sides and knuckle angles from MediaPipe's hand_landmark_full.tflite",
    )
    teacher.add_argument(
        "--teacher-knuckles", action="store_true", help="keep every knuckle angle, sure or not"
    )
    group.add_argument(
        "--keep-boxes",
        action="store_true",
        help="each PATH is a labelled dataset: keep its labels, and add landmarks and sides",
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
    if args.doubt_missed and not args.keep_boxes:
        raise ValueError("--doubt-missed completes a labelled dataset, and needs --keep-boxes")
    mediapipe = MediaPipeTeacher(args.mediapipe, args.device) if args.mediapipe else None
    if not args.keep_boxes:
        return run_batch(args, partial(_labeller, args, mediapipe))
    if not (mediapipe or args.landmarks or args.doubt_missed):
        raise ValueError("--keep-boxes with --no-landmarks would add nothing")
    samples = _samples_by_location(args)
    paths = [str(sample.image.absolute()) for sample in samples.values()]
    return run_batch(args, partial(_completer, args, mediapipe, samples), paths)


def _labeller(
    args: argparse.Namespace, mediapipe: MediaPipeTeacher | None, threads: int
) -> Finder[Hands]:
    detector = build_detector(args, threads=threads)

    def find(rgb: np.ndarray, _: Source) -> Hands:
        hands = detector.detect(rgb)
        if mediapipe:
            hands = mediapipe(rgb, hands)
        angles = hands.knuckle_angle if args.teacher_knuckles else sure_knuckle_angles(hands)
        return replace(hands, knuckle_angle=angles, doubtful=hands.score < args.sure)

    return Finder(find=find, fields=hands_fields, draw=Hands.draw, settings=_settings(args))


def _completer(
    args: argparse.Namespace,
    mediapipe: MediaPipeTeacher | None,
    samples: dict[str, Sample],
    threads: int,
) -> Finder[Hands]:
    detector = build_detector(args, threads=threads)

    def own_landmarks(rgb: np.ndarray, hands: Hands) -> Hands:
        return detector.detect(rgb, boxes=hands.boxes)

    def find(rgb: np.ndarray, source: Source) -> Hands:
        labels = hands_of(samples[source.location])
        if mediapipe or args.landmarks:
            labels = with_landmarks(rgb, labels, mediapipe or own_landmarks)
        return with_missed_hands(rgb, labels, detector) if args.doubt_missed else labels

    return Finder(find=find, fields=hands_fields, draw=Hands.draw, settings=_settings(args))


def _settings(args: argparse.Namespace) -> Settings:
    return {
        "command": "label",
        **detector_settings(args),
        "--mediapipe": args.mediapipe and fingerprint(args.mediapipe),
        **settings_of(args, "sure", "teacher_knuckles", "keep_boxes", "doubt_missed"),
        **settings_of(args, "classes", "direction"),
    }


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

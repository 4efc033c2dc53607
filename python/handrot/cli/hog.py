"""`handrot hog`: train, run and score a HOG sliding-window detector."""

import argparse
import json
import sys
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from handrot.batch import Finder
from handrot.batch.settings import fingerprint
from handrot.cli.batch import add_batch_options, run_batch, settings_of
from handrot.cli.eval import check_plot
from handrot.evaluation import plot_curves
from handrot.evaluation.faces import BOX_LIST_NAME, MATCH_IOU, evaluate_objects, read_box_list
from handrot.files import refuse_overwrite
from handrot.formats import read_dataset
from handrot.formats.results import rounded
from handrot.geometry import envelope
from handrot.hog import HogDetector
from handrot.hog.detector import DEFAULT_THRESHOLD, LOWEST_SCORE
from handrot.images import WRITABLE_SUFFIXES, write_image
from handrot.sliding import Objects


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    for name, summary, add, action in (
        ("train", "learn an object from crops and scenes", _add_train_arguments, _train),
        ("detect", "find it in images, folders and videos", _add_detect_arguments, _detect),
        ("eval", "average precision on labelled images", _add_eval_arguments, _eval),
    ):
        subparser = actions.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(action=action)
        add(subparser)


def run(args: argparse.Namespace) -> int:
    return args.action(args)


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("positives", type=Path, help="a folder of crops, or a dataset of annotated images")
    add("negatives", type=Path, help="a folder of scenes without the object")
    add("-o", "--output", type=Path, required=True, metavar="MODEL", help="the file to write")
    add("--glyphs", type=Path, metavar="FILE.png", help="save a picture of the templates")
    add("--overwrite", action="store_true", help="replace earlier outputs")
    add("--window", type=int, default=36, help="the window's shorter side in pixels (%(default)s)")
    add("--cell-size", type=int, default=3, help="of the finest stage, in pixels (%(default)s)")
    add("--no-cascade", action="store_true", help="train one template, to be scanned densely")
    add("--no-mirror", action="store_true", help="the object's mirror image is not the object")
    add("--mining-rounds", type=int, default=4, help="rounds of hard negatives (%(default)s)")
    add("--seed", type=int, default=0)
    add("-q", "--quiet", action="store_true", help="show no progress")
    _add_dataset_arguments(parser)


def _add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("annotated images")
    group.add_argument("--images", type=Path, metavar="DIR", help="if not with the labels")
    group.add_argument(
        "--classes", type=lambda names: names.split(","), metavar="A,B", help="the object's labels"
    )


def _add_scan_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, help="a file from `handrot hog train`")
    add("--min-size", type=float, metavar="PIXELS", help="the smallest object (2/3 of the window)")
    add("--dense", action="store_true", help="score every window with the finest template")
    add("--threads", type=int, help="CPU threads (default: every core)")


def _add_detect_arguments(parser: argparse.ArgumentParser) -> None:
    _add_scan_arguments(parser)
    add_batch_options(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_THRESHOLD,
        help="lowest score kept (%(default)s); -1 keeps all",
    )


def _add_eval_arguments(parser: argparse.ArgumentParser) -> None:
    _add_scan_arguments(parser)
    add = parser.add_argument
    add("dataset", type=Path, help="a .txt of `image left top right bottom` lines, or a dataset")
    add("--iou", type=float, default=MATCH_IOU, help="the overlap that counts (%(default)s)")
    add("--plot", type=Path, metavar="FILE.png", help="save precision against recall")
    add("--overwrite", action="store_true", help="replace an earlier plot")
    add("--json", action="store_true", help="print the figures as JSON")
    _add_dataset_arguments(parser)


def _train(args: argparse.Namespace) -> int:
    for path in filter(None, (args.output, args.glyphs)):
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder; name a file")
        refuse_overwrite([path], args.overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
    if args.glyphs and args.glyphs.suffix.lower() not in WRITABLE_SUFFIXES:
        raise ValueError(f"--glyphs is an image file such as template.png, got {args.glyphs}")
    positives = args.positives
    if args.images or args.classes:
        positives = read_dataset(positives, split="train", images=args.images, classes=args.classes)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: tqdm.write(str(message), sys.stderr)
        detector = HogDetector.train(
            positives,
            args.negatives,
            window=args.window,
            cell_size=args.cell_size,
            cascade=not args.no_cascade,
            mirror=not args.no_mirror,
            mining_rounds=args.mining_rounds,
            seed=args.seed,
            progress=not args.quiet,
        )
    detector.save(args.output)
    if args.glyphs:
        write_image(args.glyphs, detector.draw_template())
    return 0


def _load(args: argparse.Namespace) -> HogDetector:
    detector = HogDetector.load(args.model)
    return detector.dense() if args.dense else detector


def _detect(args: argparse.Namespace) -> int:
    detect = partial(_load(args).detect, threshold=args.threshold, min_size=args.min_size)
    detect(np.zeros((1, 1), np.uint8))  # a bad option fails once here, and not on every image
    settings = {"command": "hog detect", "model": fingerprint(args.model)}
    settings |= settings_of(args, "threshold", "min_size", "dense")

    def build_finder(threads: int) -> Finder[Objects]:
        return Finder(
            lambda rgb, _: detect(rgb, threads=threads), _fields, Objects.draw, settings=settings
        )

    return run_batch(args, build_finder)


def _fields(objects: Objects) -> dict[str, Any]:
    pairs = zip(rounded(objects.xyxy), rounded(objects.score, 4), strict=True)
    return {"objects": [{"xyxy": xyxy, "score": score} for xyxy, score in pairs]}


def _eval(args: argparse.Namespace) -> int:
    if not 0 < args.iou <= 1:
        raise ValueError(f"--iou is over 0 and at most 1, got {args.iou}")
    detect = partial(_load(args).detect, min_size=args.min_size, threads=args.threads)
    truth = _read_truth(args)
    if args.plot:
        check_plot(args.plot, args.overwrite)
    images = tqdm(truth, unit="image", disable=not sys.stderr.isatty())
    curve = evaluate_objects(truth, (detect(image, LOWEST_SCORE) for image in images), args.iou)
    counts = {"images": len(truth), "objects": sum(map(len, truth.values()))}
    ap, recall = round(100 * curve.ap, 1), round(100 * curve.max_recall, 1)
    if args.json:
        print(json.dumps({**counts, "ap": ap, "recall": recall}))
    else:
        print("{images} images, {objects} objects".format(**counts))
        print(f"AP      {ap:5.1f}\nRecall  {recall:5.1f}")
    if args.plot:
        plot_curves({f"{args.model.name}: AP {ap}": curve}, args.plot, args.dataset.resolve().name)
    return 0


def _read_truth(args: argparse.Namespace) -> dict[Path, np.ndarray]:
    path = args.dataset
    if (path / BOX_LIST_NAME).is_file():
        path /= BOX_LIST_NAME
    if path.suffix.lower() == ".txt":
        return read_box_list(path, args.images)
    samples = read_dataset(path, split="val", images=args.images, classes=args.classes)
    return {
        sample.image: envelope(torch.from_numpy(sample.boxes[~sample.doubtful])).numpy()
        for sample in samples
    }

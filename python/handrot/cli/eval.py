"""`handrot eval`: accuracy on a labelled dataset."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from tqdm import tqdm

from handrot.cli.dataset_options import add_dataset_options, load_dataset
from handrot.cli.options import add_detector_options, build_detector
from handrot.evaluation import Report, evaluate, saved_detections
from handrot.formats import Sample
from handrot.hands import Hands
from handrot.parallel import usable_cores

_CAPTIONS = {
    "ap": "AP, all hands",
    "ap_big_11pt": "AP, big hands (11-point)",
    "recall": "Recall",
    "within_10": "Rotation within 10 degrees",
    "within_20": "Rotation within 20 degrees",
    "within_30": "Rotation within 30 degrees",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset", type=Path, help="Oxford, DOTA, YOLO, COCO, EgoHands or CSV: a folder or a file"
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE.jsonl",
        help="score what `handrot detect --threshold 0` wrote, instead of running a detector",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="FILE.png", help="save precision against recall"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier plot")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    parser.add_argument("--split", default="val", help="of a YOLO data.yaml (%(default)s)")
    add_dataset_options(parser)
    add_detector_options(parser, threshold=0)


def run(args: argparse.Namespace) -> int:
    samples = load_dataset(args, args.dataset, args.split)
    if args.plot:
        check_plot(args.plot, args.overwrite)
    report = evaluate(samples, _detections(args, samples))
    _print(report, args.json)
    if args.plot:
        report.plot(
            args.plot, f"{Path(args.results or args.model).name} on {args.dataset.resolve().name}"
        )
    return 0


def check_plot(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"--plot is a .png, .svg, .pdf or .jpg file, got {path}")
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists; --overwrite replaces it")
    path.parent.mkdir(parents=True, exist_ok=True)


def _detections(args: argparse.Namespace, samples: Sequence[Sample]) -> Iterable[Hands]:
    if args.results:
        saved = saved_detections(args.results, samples)
        return [hands[hands.score >= args.threshold][: args.max_hands] for hands in saved]
    detector = build_detector(
        args, threads=usable_cores() if args.threads is None else args.threads
    )
    found = detector.detect_many(sample.image for sample in samples)
    return tqdm(found, total=len(samples), unit="image", disable=not sys.stderr.isatty())


def _print(report: Report, as_json: bool) -> None:
    figures = {name: round(value, 1) for name, value in report.figures().items()}
    if as_json:
        print(json.dumps({"images": report.images, "hands": report.hands, **figures}))
        return
    print(f"{report.images} images, {report.hands} hands")
    for name, value in figures.items():
        print(f"{_CAPTIONS[name]:<28}{value:5.1f}")

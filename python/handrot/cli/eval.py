"""`handrot eval`: accuracy on a labelled dataset."""

import argparse
import json
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from tqdm import tqdm

from handrot.cli.dataset_options import add_dataset_options, load_dataset
from handrot.cli.options import add_detector_options, build_detector
from handrot.detector import PROPOSALS
from handrot.evaluation import evaluate, saved_detections
from handrot.evaluation.proposals import (
    ProposalReport,
    evaluate_proposals,
    long_list,
    plot_proposals,
)
from handrot.files import refuse_overwrite
from handrot.formats import Sample
from handrot.hands import Hands
from handrot.parallel import map_ahead, usable_cores

_CAPTIONS = {
    "ap": "AP, all hands",
    "ap_big_11pt": "AP, big hands (11-point)",
    "recall": "Recall",
    "within_10": "Rotation within 10 degrees",
    "within_20": "Rotation within 20 degrees",
    "within_30": "Rotation within 30 degrees",
    "pck_0.1": "Landmarks, PCK@0.1",
    "pck_0.2": "Landmarks, PCK@0.2",
    "side": "Side, of found hands",
}
_COLUMNS = {
    "windows": "Windows",
    "recall": "Recall",
    "mabo": "MABO",
    "recall_big": "Recall, big",
    "mabo_big": "MABO, big",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "dataset",
        type=Path,
        help="a folder or a file: COCO, YOLO, VOC, Label Studio, DOTA, Oxford, EgoHands or CSV",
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
    parser.add_argument(
        "--split", default="val", help="of a YOLO data.yaml or of Pascal VOC (%(default)s)"
    )
    add_dataset_options(parser)
    add_detector_options(
        parser,
        threshold=0,
        default=None,
        nargs="?",
        const=PROPOSALS,
        help="the proposer, whose recall and MABO are then reported too; "
        "with no name, only those figures, for all three",
    )


def run(args: argparse.Namespace) -> int:
    samples = load_dataset(args, args.dataset, args.split)
    if args.plot:
        check_plot(args.plot, args.overwrite)
    if args.results and args.proposals:
        raise ValueError("--proposals runs a detector, so it cannot go with --results")
    title = f"{Path(args.results or args.model).name} on {args.dataset.resolve().name}"
    if args.proposals == PROPOSALS:
        proposers = _measure_proposers(args, samples, PROPOSALS)
        _print(samples, {}, proposers, args.json)
        if args.plot:
            plot_proposals(proposers, args.plot, title)
        return 0
    report = evaluate(samples, _detections(args, samples))
    proposers = _measure_proposers(args, samples, [args.proposals] if args.proposals else [])
    _print(samples, report.figures(), proposers, args.json)
    if args.plot:
        report.plot(args.plot, title)
    return 0


def _measure_proposers(
    args: argparse.Namespace, samples: Sequence[Sample], names: Sequence[str]
) -> dict[str, ProposalReport]:
    detectors = {name: build_detector(args, proposals=name, threads=1) for name in names}
    threads = args.threads or usable_cores()
    reports = {}
    for name, detector in detectors.items():
        images = (sample.image for sample in samples)
        found = map_ahead(partial(long_list, detector), images, threads, threads)
        shown = tqdm(found, name, len(samples), unit="image", disable=not sys.stderr.isatty())
        reports[name] = evaluate_proposals(samples, shown)
    return reports


def check_plot(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise ValueError(f"--plot is a .png, .svg, .pdf or .jpg file, got {path}")
    refuse_overwrite([path], overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)


def _detections(args: argparse.Namespace, samples: Sequence[Sample]) -> Iterable[Hands]:
    if args.results:
        saved = saved_detections(args.results, samples)
        return [hands[hands.score >= args.threshold][: args.max_hands] for hands in saved]
    detector = build_detector(
        args,
        proposals=args.proposals or "learned",
        threads=usable_cores() if args.threads is None else args.threads,
    )
    found = detector.detect_many(sample.image for sample in samples)
    return tqdm(found, total=len(samples), unit="image", disable=not sys.stderr.isatty())


def _print(
    samples: Sequence[Sample],
    figures: dict[str, float],
    proposers: dict[str, ProposalReport],
    as_json: bool,
) -> None:
    hands = sum(int((~sample.doubtful).sum()) for sample in samples)
    figures = _rounded(figures)
    tables = {name: list(map(_rounded, each.rows())) for name, each in proposers.items()}
    if as_json:
        counts = {"images": len(samples), "hands": hands}
        print(json.dumps(counts | figures | ({"proposals": tables} if tables else {})))
        return
    print(f"{len(samples)} images, {hands} hands")
    for name, value in figures.items():
        print(f"{_CAPTIONS[name]:<28}{value:5.1f}")
    for name, rows in tables.items():
        print(f"\n{name:<10}" + "".join(f"{_COLUMNS[key]:>13}" for key in rows[0]))
        for row in rows:
            print(" " * 10 + "".join(f"{value:13.1f}" for value in row.values()))


def _rounded(figures: dict[str, float]) -> dict[str, float]:
    return {name: round(value, 1) for name, value in figures.items()}

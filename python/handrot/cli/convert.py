"""`handrot convert`: a results file in another format."""

import argparse
from pathlib import Path

from handrot.formats import EXPORT_FORMATS, Result, export, read_results


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("results", type=Path, help="JSON Lines from handrot detect")
    parser.add_argument("--to", required=True, choices=EXPORT_FORMATS)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        help="a file for coco, coco-results and csv, a folder for the others",
    )
    parser.add_argument(
        "--annotations",
        type=Path,
        metavar="FILE.json",
        help="for coco-results: the COCO file that they will be scored against",
    )
    parser.add_argument("--threshold", type=float, default=0, help="lowest score kept")
    parser.add_argument(
        "--copy-images",
        action="store_true",
        help="put the images, or video frames, in the folder too, to make a whole dataset",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that exist")


def run(args: argparse.Namespace) -> int:
    if args.output.exists() and args.output.samefile(args.results):
        raise FileExistsError(f"{args.output} is the input")
    results = (
        Result(r.image, r.width, r.height, r.hands[r.hands.score >= args.threshold])
        for r in read_results(args.results)
    )
    export(
        results,
        args.to,
        args.output,
        copy_images=args.copy_images,
        overwrite=args.overwrite,
        annotations=args.annotations,
    )
    return 0

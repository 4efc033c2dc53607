"""The options of every command that reads a dataset."""

import argparse
from pathlib import Path

from handrot.formats import Sample, read_dataset


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("dataset")
    group.add_argument(
        "--images", type=Path, metavar="DIR", help="where the images are, if not with the labels"
    )
    group.add_argument(
        "--classes",
        type=lambda names: [name.strip() for name in names.split(",")],
        metavar="A,B",
        help="the classes that are hands (default: those named as hands, or else all)",
    )
    group.add_argument(
        "--direction",
        action=argparse.BooleanOptionalAction,
        help="whether the angles of rotated boxes say which way hands point "
        "(default: they do, unless they look like a labelling tool's defaults)",
    )


def load_dataset(args: argparse.Namespace, path: str | Path, split: str) -> list[Sample]:
    """`split` applies to a YOLO data.yaml and to Pascal VOC's ImageSets."""
    return read_dataset(
        path, split=split, images=args.images, classes=args.classes, direction=args.direction
    )

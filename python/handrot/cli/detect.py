"""`handrot detect`: the hands in images, folders, videos and cameras."""

import argparse
from collections.abc import Callable
from functools import partial

from handrot.batch import Finder
from handrot.cli.batch import add_batch_options, run_batch
from handrot.cli.options import add_detector_options, build_detector
from handrot.formats.results import hands_fields
from handrot.hands import Hands
from handrot.tracking import Tracker
from handrot.video import Frame


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, crops=True)
    add_detector_options(parser)
    crops = parser.add_argument_group("crops")
    crops.add_argument("--crop-size", type=int, default=224, metavar="PIXELS", help="(%(default)s)")
    crops.add_argument(
        "--crop-margin",
        type=float,
        default=0.25,
        metavar="SHARE",
        help="added at each edge, as a share of the hand's length (%(default)s)",
    )
    crops.add_argument(
        "--crop-align",
        choices=("angle", "knuckle_angle", "none"),
        default="angle",
        help="the axis that points up (%(default)s)",
    )


def run(args: argparse.Namespace) -> int:
    if args.crop_size < 1 or not args.crop_margin > -0.5:
        raise ValueError("--crop-size must be at least 1, and --crop-margin over -0.5")
    return run_batch(args, partial(_build_finder, args))


def _build_finder(args: argparse.Namespace, threads: int) -> Finder[Hands]:
    detector = build_detector(args, threads=threads)

    def start_tracking() -> Callable[[Frame], Hands]:
        tracker = Tracker(detector)
        return lambda frame: tracker.update(frame.rgb, seconds=frame.seconds)

    return Finder(
        find=lambda rgb, _: detector.detect(rgb),
        fields=hands_fields,
        draw=Hands.draw,
        crops=lambda hands, rgb: hands.crops(
            rgb,
            args.crop_size,
            args.crop_margin,
            align=None if args.crop_align == "none" else args.crop_align,
        ),
        start_tracking=start_tracking,
    )

"""`handrot detect`: the hands in images, folders, videos, streams and cameras."""

import argparse
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from handrot.batch import Finder
from handrot.cli.batch import add_batch_options, run_batch, settings_of
from handrot.cli.options import add_detector_options, build_detector, detector_settings
from handrot.formats.results import hands_fields
from handrot.hands import Hands
from handrot.tracking import Tracker
from handrot.video import Frame


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_options(parser, crops=True)
    add_detector_options(parser)
    parser.add_argument_group("tracking").add_argument(
        "--smoothing",
        type=float,
        default=1.0,
        help="in videos: 0 turns it off, and more is steadier but lags more (%(default)s)",
    )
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
    if not 0 <= args.smoothing < math.inf:
        raise ValueError(f"--smoothing is a number of 0 or more, got {args.smoothing}")
    return run_batch(args, partial(_build_finder, args))


def _build_finder(args: argparse.Namespace, threads: int) -> Finder[Hands]:
    detector = build_detector(args, threads=threads)

    def start_tracking() -> Callable[[Frame], Hands]:
        tracker = Tracker(detector, args.smoothing)
        return lambda frame: tracker.update(frame.rgb, seconds=frame.seconds)

    def crops(hands: Hands, rgb: np.ndarray) -> dict[int, np.ndarray]:
        if hands.seen is not None:
            hands = hands[hands.seen]
        align = None if args.crop_align == "none" else args.crop_align
        numbers = range(len(hands)) if hands.track_id is None else hands.track_id.tolist()
        pictures = hands.crops(rgb, args.crop_size, args.crop_margin, align=align)
        return dict(zip(numbers, pictures, strict=True))

    crop_options = ("crop_size", "crop_margin", "crop_align") if args.crops else ()
    return Finder(
        find=lambda rgb, _: detector.detect(rgb),
        fields=hands_fields,
        draw=Hands.draw,
        crops=crops,
        start_tracking=start_tracking,
        # On a CPU, each core does better with a file of its own.
        find_many=detector.detect_many if args.device.startswith("cuda") else None,
        settings={
            "command": "detect",
            **detector_settings(args),
            **settings_of(args, "smoothing", *crop_options),
        },
    )

"""The options of every command that runs a Detector."""

import argparse
from typing import Any

from handrot.batch.settings import Settings, fingerprint
from handrot.cli.batch import settings_of
from handrot.detector import DEFAULT_THRESHOLD, PROPOSALS, Detector
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL
from handrot.pipeline import PRESETS


def add_detector_options(
    parser: argparse.ArgumentParser, threshold: float = DEFAULT_THRESHOLD, **proposals_option: Any
) -> None:
    group = parser.add_argument_group("detector")
    group.add_argument(
        "--model",
        default="balanced",
        help="fast, balanced (the default), accurate, or the path of a trained model",
    )
    group.add_argument(
        "--preset", help="with a model path: run it as fast, balanced (the default) or accurate"
    )
    proposals_option.setdefault("default", "learned")
    group.add_argument("--proposals", choices=PROPOSALS, **proposals_option)
    group.add_argument(
        "--threshold", type=float, default=threshold, help="lowest score kept (%(default)s)"
    )
    group.add_argument("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    group.add_argument("--threads", type=int, help="CPU threads (default: every core)")
    group.add_argument(
        "--min-hand-size", type=float, metavar="PIXELS", help="look for hands down to this size"
    )
    group.add_argument("--max-hands", type=int, metavar="N", help="keep the best N hands an image")
    landmarks = group.add_mutually_exclusive_group().add_argument
    landmarks("--landmarks", default=True, metavar="MODEL", help="a trained landmark model")
    landmarks("--no-landmarks", dest="landmarks", action="store_false", help="find boxes only")


def build_detector(args: argparse.Namespace, **overrides: Any) -> Detector:
    names = [
        "model",
        "preset",
        "proposals",
        "threshold",
        "device",
        "threads",
        "min_hand_size",
        "max_hands",
        "landmarks",
    ]
    return Detector(**{name: getattr(args, name) for name in names} | overrides)


def detector_settings(args: argparse.Namespace) -> Settings:
    """What decides the hands that are found. The device and the threads do not."""
    if args.model in PRESETS:
        model = f"{args.model} ({fingerprint(SHIPPED_MODEL)})"
    else:
        model = f"{args.preset or 'balanced'} ({fingerprint(args.model)})"
    landmarks = SHIPPED_LANDMARKS if args.landmarks is True else args.landmarks
    return {
        "--model": model,
        "--landmarks": landmarks and fingerprint(landmarks),
        **settings_of(args, "proposals", "threshold", "min_hand_size", "max_hands"),
    }

"""handrot bench"""

import argparse
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch

from handrot import ops
from handrot._opencv import cv2
from handrot.benchmark.op_cases import op_cases
from handrot.benchmark.stage_cases import stage_cases
from handrot.benchmark.timing import format_seconds, time_together
from handrot.cli.options import add_detector_options, build_detector
from handrot.demo import draw_scene
from handrot.images import to_rgb
from handrot.pipeline.presets import PRESETS
from handrot.threads import torch_threads, usable_threads

PAPER_IMAGE_SIZE = (500, 400)
PAPER_SECONDS = {"DPM": 55, "R-CNN": 9, "DP-DPM": 2, "Deng et al.": 8}
PAPER_NOTE = (
    "The published times (Deng et al. 2016, Table III) were measured on other hardware:\n"
    "4 cores at 2.9 GHz and a Titan X."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", nargs="?", type=Path, help="a photo (default: a drawn scene)")
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="time to spend on each table (%(default)s)"
    )
    parser.add_argument("--json", action="store_true", help="print seconds as one JSON object")
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.seconds <= 3600:
        raise ValueError(f"--seconds runs from 0 to 3600, got {args.seconds}")
    rgb = draw_scene() if args.image is None else to_rgb(args.image)
    detector = build_detector(args)
    threads = usable_threads(args.threads)
    cv2.setNumThreads(threads)
    small = cv2.resize(rgb, PAPER_IMAGE_SIZE, interpolation=cv2.INTER_AREA)

    def detect_small(preset: str) -> Callable[[], object]:
        model = preset if args.model in PRESETS else args.model
        return partial(build_detector(args, model=model, preset=preset).detect, small)

    with torch_threads(threads):
        op_seconds = _time(op_cases(args.device), args)
        stage_seconds = _time(stage_cases(detector, rgb), args)
        image_seconds = _time({preset: detect_small(preset) for preset in PRESETS}, args)

    setting = {"device": args.device, "instruction_set": ops.instruction_set(), "threads": threads}
    if args.json:
        report = {
            "ops": op_seconds,
            "stages": {name.strip(): seconds for name, seconds in stage_seconds.items()},
            "seconds_per_500x400_image": image_seconds,
            "published_on_other_hardware": PAPER_SECONDS,
        }
        print(json.dumps(setting | report, indent=2))
        return 0
    print(
        "{device}, {instruction_set} kernels, {threads} thread(s); best of repeated runs".format(
            **setting
        )
    )
    _print_table("Ops", op_seconds)
    _print_table(f"Stages of {detector!r}, on {rgb.shape[1]}x{rgb.shape[0]}", stage_seconds)
    _print_table(
        "Seconds for a 500x400 image",
        {f"handrot {preset}": seconds for preset, seconds in image_seconds.items()}
        | {f"{method} (published)": seconds for method, seconds in PAPER_SECONDS.items()},
        "{:.3g} s".format,
    )
    print(PAPER_NOTE)
    return 0


def _time(cases: Mapping[str, Callable[[], object]], args: argparse.Namespace) -> dict[str, float]:
    def finished(case: Callable[[], object]) -> None:
        case()
        torch.cuda.synchronize(args.device)

    if args.device.startswith("cuda"):
        cases = {name: partial(finished, case) for name, case in cases.items()}
    return time_together(cases, args.seconds)


def _print_table(
    title: str, rows: Mapping[str, float], show: Callable[[float], str] = format_seconds
) -> None:
    print(f"\n{title}")
    for name, seconds in rows.items():
        print(f"  {name:<46}{show(seconds):>10}")

"""The arguments of every command that writes one line for each image or frame."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from handrot.batch import Finder, Job
from handrot.batch.settings import Settings


def add_batch_options(parser: argparse.ArgumentParser, crops: bool = False) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="an image, a folder, a video, a stream's URL or a camera's index",
    )
    group = parser.add_argument_group("output")
    group.add_argument(
        "-o", "--output", metavar="FILE.jsonl", help="the results (default: standard output)"
    )
    group.add_argument("--draw", type=Path, metavar="DIR", help="save annotated images and videos")
    if crops:
        group.add_argument("--crops", type=Path, metavar="DIR", help="save each hand, upright")
    group.add_argument("--show", action="store_true", help="show them in a window; q quits")
    earlier = group.add_mutually_exclusive_group()
    earlier.add_argument("--resume", action="store_true", help="continue an interrupted --output")
    earlier.add_argument("--overwrite", action="store_true", help="replace earlier outputs")
    group.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def settings_of(args: argparse.Namespace, *names: str) -> Settings:
    """The values of some options, for `Finder.settings`."""
    return {f"--{name.replace('_', '-')}": getattr(args, name) for name in names}


def run_batch(
    args: argparse.Namespace, build_finder: Callable[[int], Finder], paths: list[str] | None = None
) -> int:
    """The exit status: 1 if any input failed. See `Job.run` for `build_finder`."""
    job = Job(
        args.paths if paths is None else paths,
        output=None if args.output in (None, "-") else Path(args.output),
        draw=args.draw,
        crops=getattr(args, "crops", None),
        resume=args.resume,
        overwrite=args.overwrite,
        show=args.show,
        threads=getattr(args, "threads", None),
        progress=not args.quiet,
        may_fork=getattr(args, "device", "cpu") == "cpu",
    )
    failures = job.run(build_finder)
    if failures:
        print(
            f"{failures} input{'s' if failures > 1 else ''} could not be done in full",
            file=sys.stderr,
        )
    return 1 if failures else 0

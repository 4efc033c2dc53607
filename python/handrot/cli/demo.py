"""handrot demo"""

import argparse
from itertools import count
from pathlib import Path

from handrot.cli.options import add_detector_options, build_detector
from handrot.demo import draw_scene
from handrot.images import write_image


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, help="the picture to write (default: a new handrot-demo.png)"
    )
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    scene = draw_scene()
    hands = build_detector(args).detect(scene)
    output = args.output or _unused_name()
    write_image(output, hands.draw(scene))
    print(f"{hands}\nSaved {output}")
    return 0


def _unused_name() -> Path:
    names = (Path(f"handrot-demo{'' if n == 1 else f'-{n}'}.png") for n in count(1))
    return next(name for name in names if not name.exists())

"""The `handrot` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import glob
import importlib
import io
import os
import sys
from collections.abc import Sequence

from handrot import __version__
from handrot.extras import naming_extras

COMMANDS = {
    "detect": "find the hands in images, folders, videos or a camera",
    "convert": "turn results into COCO, YOLO, DOTA or CSV",
    "eval": "measure accuracy on a labelled dataset",
    "train": "train or fine-tune a model",
    "label": "label images with a teacher model, to train on",
    "demo": "find the hands in a drawn scene and save the picture",
    "bench": "time the ops and the detector on this machine",
    "hog": "train, run and score a HOG sliding-window detector for any object",
    "export": "export a model's networks for the CPU engine",
    "onnx": "write the whole detector as one ONNX file, which runs without handrot",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if sys.platform == "win32":
        words = [name for word in words for name in _expanded(word)]
        # Output to a file or a pipe has a code page there, which lacks most letters.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="handrot", description="Find every hand in a picture, and which way it points."
    )
    parser.add_argument("--version", action="version", version=f"handrot {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, so that none pays for another's libraries.
        if words[:1] == [name]:
            command = importlib.import_module(f"{__name__}.{name}")
            command.add_arguments(subparser)
    args = parser.parse_args(words)
    try:
        with naming_extras():
            return command.run(args)
    except BrokenPipeError:
        # The reader left, as `head` does; without this Python complains again while exiting.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError) as error:
        print(f"handrot {args.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _expanded(word: str) -> list[str]:
    """The files that `*` and `?` match, since the shells of Windows leave that to the program."""
    if "*" not in word and "?" not in word:
        return [word]
    return sorted(glob.glob(word.replace("[", "[[]"))) or [word]  # noqa: PTH207

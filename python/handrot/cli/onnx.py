"""handrot onnx"""

import argparse
from pathlib import Path

from handrot.cli.options import add_detector_options, build_detector
from handrot.files import refuse_overwrite, write_atomically


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="the .onnx file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the file if it exists")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--float32",
        action="store_true",
        help="unquantised networks, for a GPU or a runtime without 8-bit operators",
    )
    form.add_argument(
        "--web", action="store_true", help="the same results, faster in a browser, slower elsewhere"
    )
    add_detector_options(parser)


def run(args: argparse.Namespace) -> int:
    from handrot.portable import export_onnx

    if args.output.is_dir():
        raise IsADirectoryError(f"{args.output} is a folder; --output names the file to write")
    refuse_overwrite([args.output], args.overwrite)
    # The file is the same for every device.
    model = export_onnx(build_detector(args, device="cpu"), args.float32, args.web)
    write_atomically(args.output, model)
    print(f"wrote {args.output} ({len(model) / 1e6:.1f} MB)")
    return 0

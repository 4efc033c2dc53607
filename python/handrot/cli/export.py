"""handrot export"""

import argparse
from pathlib import Path

from handrot.images import find_images
from handrot.networks import HandModel, ModelFile
from handrot.networks.model_file import refuse_onnx_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model file")
    parser.add_argument(
        "images", type=Path, help="a folder of pictures with hands, to calibrate on"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, help="the model file to write")
    parser.add_argument("--seed", type=int, default=0, help="chooses among the pictures")


def run(args: argparse.Namespace) -> int:
    refuse_onnx_name(args.output)
    from handrot.networks.export import export_model

    source = ModelFile.read(args.model)
    exported = export_model(HandModel.load(source), find_images(args.images), args.seed, True)
    exported.extras = source.extras
    exported.write(args.output)
    return 0

"""AP or landmark PCK of an ONNX file beside the Detector that has the same options.

The 8-bit networks' rounding makes one run noisy, so every picture is looked at several times, with
a few more rows cut from its foot each time.
"""

import argparse
from pathlib import Path

import numpy as np

from handrot import Hands
from handrot.cli.options import add_detector_options, build_detector
from handrot.evaluation import evaluate
from handrot.formats import read_dataset
from handrot.images import to_rgb
from handrot.networks.onnx_engine import onnxruntime  # with its telemetry off
from measure_robustness import ROWS_A_CUT


def finder_of(file, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    session = onnxruntime.InferenceSession(file, options)

    def find(rgb):
        boxes, scores, *rest = session.run(None, {"image": rgb})
        return Hands.from_boxes(boxes, scores, landmarks=rest[0] if rest else None)

    return find


def figures_of(find, samples, pictures, cut):
    return evaluate(samples, (find(rgb[: len(rgb) - cut]) for rgb in pictures)).figures()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="what `handrot onnx` wrote")
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=3)
    add_detector_options(parser)
    args = parser.parse_args()
    finders = {"file": finder_of(args.file, args.threads), "Detector": build_detector(args).detect}
    for dataset in args.datasets:
        samples = read_dataset(dataset)
        pictures = [to_rgb(sample.image) for sample in samples]
        for name, find in finders.items():
            runs = [figures_of(find, samples, pictures, ROWS_A_CUT * n) for n in range(args.runs)]
            for key in [key for key in runs[0] if key.startswith("pck")] or ["ap"]:
                values = np.array([run[key] for run in runs])
                print(f"{dataset.name}, {name}, {key}: {values.mean():.1f}", values.round(1))


if __name__ == "__main__":
    main()

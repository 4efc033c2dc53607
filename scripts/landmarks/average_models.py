"""Average a landmark model with the one that it was trained from, then export and calibrate it.

After a short run, the mean keeps most of what was learnt and little of what was lost (Wortsman et
al. 2022).
"""

import argparse
from pathlib import Path

import torch

from handrot.formats import read_dataset
from handrot.networks import LandmarkNet
from handrot.training.calibration import calibrate
from handrot.training.data.hand_crops import cut_hands
from handrot.training.landmark_trainer import exported

EXPORT_IMAGES = 400  # of each dataset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs=2)
    parser.add_argument("datasets", type=Path, nargs="+", help="for the 8-bit ranges")
    parser.add_argument("--weights", type=float, nargs="+", help="each dataset's share")
    parser.add_argument("--validation", type=Path, nargs="+", required=True, help="for the scores")
    parser.add_argument("--output", type=Path, required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    network, other = map(LandmarkNet.load, args.models)
    for own, theirs in zip(network.parameters(), other.parameters(), strict=True):
        own.data.lerp_(theirs.data, 0.5)
    datasets = [d[:: max(1, len(d) // EXPORT_IMAGES)] for d in map(read_dataset, args.datasets)]
    file = exported(network, cut_hands(datasets, args.weights, torch.device("cpu"), 0, True))
    calibrate(file, [sample for path in args.validation for sample in read_dataset(path)])
    file.write(args.output)


if __name__ == "__main__":
    main()

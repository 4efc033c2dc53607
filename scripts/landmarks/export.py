"""Export a trained landmark model to 8 bits again, and calibrate its points' scores."""

import argparse
from pathlib import Path

import torch

from handrot.formats import read_dataset
from handrot.networks import LandmarkNet
from handrot.networks.export import export_landmarks
from handrot.training.calibration import calibrate
from handrot.training.data.hand_crops import cut_hands
from handrot.training.data.landmark_patches import PatchSampler

EVERY, PATCHES = 200, 256


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="holds the files of label_hands.py and train.sh")
    parser.add_argument("validation", type=Path, help="a dataset with landmarks")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    torch.manual_seed(0)
    sets = [read_dataset(args.work / f"{name}.jsonl")[::EVERY] for name in ("photos", "closeups")]
    crops = cut_hands(sets, None, torch.device("cpu"), 0, False)
    network = LandmarkNet.load(args.work / "landmarks.safetensors")
    patches, _ = PatchSampler(crops, network.architecture.patch_size)(PATCHES)
    file = export_landmarks(network, patches.mul(255).round().byte())
    calibrate(file, read_dataset(args.validation))
    file.write(args.output)


if __name__ == "__main__":
    main()

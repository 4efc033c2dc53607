"""A model's AP on spoiled copies of a dataset, its false hands, and its knuckle angles.

One run's AP is noisy, so every picture is looked at several times, with a few more rows cut from
its foot each time.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch

from handrot._opencv import cv2
from handrot.cli.options import add_detector_options, build_detector
from handrot.detector import DEFAULT_THRESHOLD
from handrot.evaluation import evaluate
from handrot.formats import read_dataset
from handrot.geometry import box_iou, envelope, wrap_degrees
from handrot.images import find_images, to_rgb
from handrot.training.data.photometric import LUMA, compress_jpeg

CONDITIONS = {
    "clean": lambda rgb: rgb,
    "bgr": lambda rgb: rgb[..., ::-1],
    "grey": lambda rgb: cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY),
    "red": lambda rgb: rgb[..., 0],  # an infrared camera sees skin much as this channel does
    "sepia": lambda rgb: tinted(rgb, 1.2, 1, 0.75),
    "green": lambda rgb: tinted(rgb, 0.6, 1.1, 0.55),  # an image intensifier
    "violet": lambda rgb: tinted(rgb, 1.1, 0.9, 1.15),  # a colour camera with no infrared filter
    "jpeg20": lambda rgb: compress_jpeg(rgb, 20),
    "dark": lambda rgb: rgb // 4,
    "upside-down": lambda rgb: rgb[::-1, ::-1],
}
LEAST_SIDE = 256
ROWS_A_CUT = 3


def tinted(rgb, *gains):
    return cv2.transform(rgb, np.outer(gains, LUMA))


def turned_back(hands):
    center, angle = np.float32(hands.image_size) - hands.center, wrap_degrees(hands.angle + 180)
    return replace(hands, center=center, angle=angle)


def figures_of(detector, samples, condition, cut):
    pictures = (to_rgb(sample.image) for sample in samples)
    found = detector.detect_many(CONDITIONS[condition](rgb[: len(rgb) - cut]) for rgb in pictures)
    return evaluate(
        samples, map(turned_back, found) if condition == "upside-down" else found
    ).figures()


def enlarged(path):
    rgb = to_rgb(path)
    zoom = max(1, LEAST_SIDE / max(rgb.shape[:2]))
    return cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)


def knuckle_errors(detector, samples):
    """For each found hand with a knuckle label: the errors of `knuckle_angle` and of `angle`."""
    samples = [sample for sample in samples if np.isfinite(sample.knuckle_angle).any()]
    found = detector.detect_many(sample.image for sample in samples)
    for sample, hands in zip(samples, found, strict=True):
        hands = hands[hands.score >= DEFAULT_THRESHOLD]
        labelled = envelope(torch.from_numpy(sample.boxes))
        overlaps = box_iou(labelled[:, None], torch.from_numpy(hands.xyxy)).numpy()
        for truth, overlap in zip(sample.knuckle_angle, overlaps, strict=True):
            if np.isfinite(truth) and overlap.max(initial=0) >= 0.5:
                hand = hands[int(overlap.argmax())]
                yield abs(wrap_degrees(np.array([hand.knuckle_angle, hand.angle]) - truth))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", help="measure AP on it")
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=list(CONDITIONS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--knuckles", nargs="+", default=[], metavar="DATASET")
    parser.add_argument("--no-hands", nargs="+", default=[], metavar="FOLDER")
    add_detector_options(parser, threshold=0)
    args = parser.parse_args()
    detector = build_detector(args)

    if args.dataset:
        samples = read_dataset(args.dataset)
        for name in args.conditions:
            runs = [figures_of(detector, samples, name, ROWS_A_CUT * n) for n in range(args.runs)]
            means = (f"{key} {np.mean([run[key] for run in runs]):.1f}" for key in runs[0])
            print(f"{name}: {', '.join(means)}; each ap", *(f"{run['ap']:.1f}" for run in runs))
    for folder in args.no_hands:
        found = detector.detect_many(map(enlarged, find_images(folder)))
        wrong = [hands.score.max(initial=0) >= DEFAULT_THRESHOLD for hands in found]
        print(f"{folder}: a false hand in {sum(wrong)} of {len(wrong)} pictures")
    for path in args.knuckles:
        errors = np.array(list(knuckle_errors(detector, read_dataset(path))))
        knuckle, angle = 100 * (errors <= 10).mean(0)
        shares = f"knuckle_angle {knuckle:.1f}, angle {angle:.1f}"
        print(f"{path}: {len(errors)} hands, within 10 degrees: {shares}")


if __name__ == "__main__":
    main()

"""How many hands a model finds that fill the frame, are slivers, are cut out or wear gloves."""

import argparse
from itertools import chain, islice

import numpy as np
import torch

from handrot._opencv import cv2
from handrot.cli.options import add_detector_options, build_detector
from handrot.formats import read_dataset
from handrot.geometry import tight_bounds
from handrot.images import to_rgb
from tracking_scenes import HAND_LENGTH, Subject, crossing

LARGE_HAND, FRAME = 48, 320  # pixels
SLIVER_SHARE, SLIVER_VIEW = 0.3, (320, 180)
GLOVE_CLASSES = "bare_hand", "gloved_hand"


def large_hands(samples, count):
    """The first large hand of each picture that has one."""
    boxes = ((s, s.boxes[s.boxes[:, 2:4].max(1) >= LARGE_HAND]) for s in samples)
    return islice(((to_rgb(s.image), own[0]) for s, own in boxes if len(own)), count)


def filling_the_frame(oxford, signers):
    """Like the other scenes, it yields a picture, its hands' centres, and how near will do."""
    close = ((s.rgb, np.r_[s.hand.center, s.hand.size]) for s in signers[::4])
    for rgb, box in chain(large_hands(oxford, 100), close):
        for context in (1.2, 1.4):
            side = round(context * float(box[2:4].max()))
            crop = cv2.getRectSubPix(rgb, (side, side), box[:2].tolist())
            picture = cv2.resize(crop, (FRAME, FRAME), interpolation=cv2.INTER_CUBIC)
            yield picture, [FRAME / 2], FRAME / 4


def slivers(oxford):
    """Fingers that reach in from the foot of the picture."""
    for rgb, box in large_hands(oxford, 150):
        x0, y0, x1, y1 = tight_bounds(torch.from_numpy(box[None]))[0].tolist()
        for _ in range(round(box[4] / 90) % 4):
            x0, y0, x1, y1 = y0, rgb.shape[1] - x1, y1, rgb.shape[1] - x0
            rgb = np.rot90(rgb)
        foot = int(y0 + SLIVER_SHARE * (y1 - y0))
        left, top = max(0, int((x0 + x1 - SLIVER_VIEW[0]) / 2)), max(0, foot - SLIVER_VIEW[1])
        if 40 <= foot <= len(rgb):
            view = np.ascontiguousarray(rgb[top:foot, left : left + SLIVER_VIEW[0]])
            center = x0 + x1 - 2 * left, y0 + foot - 2 * top
            yield cv2.resize(view, None, fx=2, fy=2), [center], 0.7 * (x1 - x0)


def cut_outs(signers):
    """The first and last frames of tracking's crossings."""
    for seed, pair in enumerate(zip(signers[::2], signers[1::2], strict=False)):
        for frame, points in zip(*crossing(*pair, 2, seed), strict=True):
            yield frame, (np.nanmin(points, 1) + np.nanmax(points, 1)) / 2, HAND_LENGTH / 2


def glove_hits(detector, dataset, name):
    """Whether a hand's centre lies in each box of the class `name`."""
    hits = []
    for split in ("val", "test"):
        for sample in read_dataset(dataset, split=split, classes=[name]):
            centers = detector.detect(sample.image).center
            hits += [(abs(centers - box[:2]) < box[2:4] / 2).all(1).any() for box in sample.boxes]
    return hits


def scene_hits(detector, scenes):
    return [
        (np.linalg.norm(hands.center - center, axis=1) < reach).any()
        for picture, centers, reach in scenes
        for hands in [detector.detect(picture)]
        for center in centers
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("oxford", help="its validation split")
    parser.add_argument("signers", help="a dataset with landmarks")
    parser.add_argument("--gloves", help=f"a data.yaml with the classes {GLOVE_CLASSES}")
    add_detector_options(parser)
    args = parser.parse_args()
    detector, oxford = build_detector(args), read_dataset(args.oxford)
    signers = list(map(Subject.largest_in, read_dataset(args.signers)))
    hits = {
        "fill the frame": scene_hits(detector, filling_the_frame(oxford, signers)),
        "slivers": scene_hits(detector, slivers(oxford)),
        "cut-outs": scene_hits(detector, cut_outs(signers)),
    }
    if args.gloves:
        hits |= {name: glove_hits(detector, args.gloves, name) for name in GLOVE_CLASSES}
    for name, own in hits.items():
        print(f"{name}: {sum(own)} of {len(own)}")


if __name__ == "__main__":
    main()

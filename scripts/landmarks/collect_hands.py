"""Cut each training hand, with its surroundings, into a small picture of its own.

Writes OUTPUT/SET/SOURCE/boxes.jsonl for the sets photos, closeups, held-out and not-hands. A source
that has a folder is skipped, so several processes can share the work.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from pools import pictures_of
from tqdm import tqdm

from handrot import Detector
from handrot.formats import Result, read_dataset
from handrot.images import to_rgb
from handrot.training.labelling import hands_of
from handrot.training.running.mining import off_the_labels

CONTEXT = 2.5  # a picture's side over the hand's length
LONGEST_HAND = 104
SHORTEST_HAND, SHORTEST_WITH_SIDE = 20, 14
SURE_SCORE, FALSE_ALARM_SCORE = 0.55, 0.08
LABELLED = {"oxford": "photos", "stanford": "photos", "gloves": "closeups"}
# The detector's false alarms in every so-manyth picture of these sets are the not-hands.
SEARCHED = {"stanford": 4, "rooms": 1}


def record(path, rgb, hand, is_hand):
    """A picture that is not a hand gets no label: its centre is the example."""
    length, center = float(hand.size.max()), hand.center[0]
    corners = np.rint([center - CONTEXT * length / 2, center + CONTEXT * length / 2])
    if is_hand:
        corners = corners.clip(0, rgb.shape[1::-1])
    picture = Image.fromarray(rgb).crop(corners.ravel().tolist())
    scale = min(1, LONGEST_HAND / length)
    if min(picture.size) * scale < 8:
        return None
    resized = picture.resize([round(side * scale) for side in picture.size], Image.BICUBIC)
    factors = np.divide(resized.size, picture.size)
    moved = replace(hand, center=(hand.center - corners[0]) * factors, size=hand.size * scale)
    resized.save(path, quality=85 if scale < 1 else 90, optimize=True)
    return Result(path.name, *resized.size, moved[: int(is_hand)]).to_record()


def write(folder, found, is_hand=True):
    try:
        folder.mkdir(parents=True)
    except FileExistsError:
        return
    hands = ((rgb, hand[:]) for rgb, own in found for hand in own)
    with (folder / "boxes.jsonl").open("w", 1) as file:
        for index, (rgb, hand) in enumerate(hands):
            if line := record(folder / f"{index:06d}.jpg", rgb, hand, is_hand):
                print(json.dumps(line), file=file)


def labelled_hands(dataset):
    for sample in tqdm(read_dataset(dataset), dataset.name):
        labels = hands_of(sample)
        shortest = np.where(np.isnan(sample.right), SHORTEST_HAND, SHORTEST_WITH_SIDE)
        yield to_rgb(sample.image), labels[~sample.doubtful & (labels.size.max(1) >= shortest)]


def false_alarms(dataset, every):
    detector = Detector(threshold=FALSE_ALARM_SCORE, landmarks=False, threads=1)
    for sample in tqdm(read_dataset(dataset)[::every], dataset.name):
        rgb = to_rgb(sample.image)
        found = detector.detect(rgb)
        is_off = np.isin(found.center[:, 0], off_the_labels(found.boxes, sample.boxes)[:, 0])
        # A confident one is as likely a hand that the labels missed.
        is_weak = (found.score < SURE_SCORE) | (not len(sample.boxes))
        yield rgb, found[is_off & is_weak][:2]


def found_hands(pool, clones):
    preset = "balanced" if pool["set"] == "photos" else "fast"
    detector = Detector(preset, threshold=SURE_SCORE, landmarks=False, threads=1)
    for rgb in pictures_of(pool, clones):
        found = detector.detect(rgb)
        found = found[found.size.max(1) >= SHORTEST_HAND]
        yield rgb, replace(found, score=np.ones_like(found.score))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds the sets {', '.join(LABELLED | SEARCHED)}")
    parser.add_argument("clones", type=Path, help="holds each of pools.json's as OWNER+NAME")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    for source, name in LABELLED.items():
        write(args.output / name / source, labelled_hands(args.data / source))
    for pool in json.loads(Path(__file__).with_name("pools.json").read_text()):
        source = pool["repository"].replace("/", "+")
        write(args.output / pool["set"] / source, found_hands(pool, args.clones))
    for source, every in SEARCHED.items():
        write(args.output / "not-hands" / source, false_alarms(args.data / source, every), False)


if __name__ == "__main__":
    main()

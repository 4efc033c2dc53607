"""Cut each training hand, with its surroundings, into a small picture of its own.

Writes the sets photos, closeups, held-out and not-hands, each a folder with a boxes.jsonl.
"""

import argparse
import json
from collections import Counter
from contextlib import ExitStack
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
SHORTEST_HAND, SHORTEST_WITH_SIDE = 24, 14
SURE_SCORE, FALSE_ALARM_SCORE = 0.55, 0.08
# The labelled sets, and where their hands go. The detector's false alarms there are not-hands.
LABELLED = {"oxford": "photos", "stanford": "photos", "gloves": "closeups", "rooms": "photos"}


class Sets(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.counts, self.files = folder, Counter(), {}

    def add(self, name, rgb, hand, is_hand=True):
        """A picture that is not a hand gets no label: its centre is the example."""
        if name not in self.files:
            (self.folder / name).mkdir(parents=True)
            self.files[name] = self.enter_context((self.folder / name / "boxes.jsonl").open("w", 1))
        length, center = float(hand.size.max()), hand.center[0]
        corners = np.rint([center - CONTEXT * length / 2, center + CONTEXT * length / 2])
        if is_hand:
            corners = corners.clip(0, rgb.shape[1::-1])
        picture = Image.fromarray(rgb).crop(corners.ravel().tolist())
        scale = min(1, LONGEST_HAND / length)
        if min(picture.size) * scale < 8:
            return
        resized = picture.resize([round(side * scale) for side in picture.size], Image.BICUBIC)
        factors = np.divide(resized.size, picture.size)
        moved = replace(hand, center=(hand.center - corners[0]) * factors, size=hand.size * scale)
        image = f"{self.counts[name]:06d}.jpg"
        self.counts[name] += 1
        resized.save(self.folder / name / image, quality=88 if scale < 1 else 92, optimize=True)
        record = Result(image, *resized.size, moved[: int(is_hand)]).to_record()
        print(json.dumps(record), file=self.files[name])


def add_labelled(sets, detector, dataset, name):
    for sample in tqdm(read_dataset(dataset), dataset.name):
        rgb, labels = to_rgb(sample.image), hands_of(sample)
        shortest = np.where(np.isnan(sample.right), SHORTEST_HAND, SHORTEST_WITH_SIDE)
        for hand in labels[~sample.doubtful & (labels.size.max(1) >= shortest)]:
            sets.add(name, rgb, hand[:])
        found = detector.detect(rgb)
        is_off = np.isin(found.center[:, 0], off_the_labels(found.boxes, sample.boxes)[:, 0])
        # A confident one is as likely a hand that the labels missed.
        is_weak = (found.score < SURE_SCORE) | (not len(labels))
        for hand in found[is_off & is_weak][:1]:
            sets.add("not-hands", rgb, hand[:], is_hand=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=f"holds the labelled sets: {', '.join(LABELLED)}")
    parser.add_argument("clones", type=Path, help="holds each of pools.json's as OWNER+NAME")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    detector = Detector(threshold=FALSE_ALARM_SCORE, landmarks=False, threads=1)
    with Sets(args.output) as sets:
        for dataset, name in LABELLED.items():
            add_labelled(sets, detector, args.data / dataset, name)
        detector.threshold = SURE_SCORE
        for pool in json.loads(Path(__file__).with_name("pools.json").read_text()):
            for rgb in pictures_of(pool, args.clones):
                found = detector.detect(rgb)
                for hand in found[found.size.max(1) >= SHORTEST_HAND]:
                    sets.add(pool["set"], rgb, replace(hand, score=np.float32(1))[:])
    print(dict(sets.counts))


if __name__ == "__main__":
    main()

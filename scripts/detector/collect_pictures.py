"""Write the pictures of pools.json into a folder for each set."""

import argparse
import json
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image
from pools import pictures_of

LONGEST_SIDE, CROP_SIDE = 640, 192


def crop(picture, random):
    """A square near the middle, where a face or an animal fills it. Half are grey."""
    center = np.multiply(picture.size, random.uniform(0.43, 0.57, 2))
    reach = min(picture.size) * random.uniform(0.12, 0.3)
    square = picture.resize((CROP_SIDE, CROP_SIDE), box=(*center - reach, *center + reach))
    return square.convert("L") if random.random() < 0.5 else square


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="holds each of pools.json's as OWNER+NAME")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    counts, random = Counter(), np.random.default_rng(0)
    for pool in json.loads(Path(__file__).with_name("pools.json").read_text()):
        folder = args.output / pool["set"]
        folder.mkdir(parents=True, exist_ok=True)
        for rgb in pictures_of(pool, args.clones):
            whole = Image.fromarray(rgb)
            whole.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            for picture in [crop(whole, random) for _ in range(pool.get("crops", 0))] or [whole]:
                picture.save(folder / f"{counts[pool['set']]:06d}.jpg", quality=85)
                counts[pool["set"]] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()

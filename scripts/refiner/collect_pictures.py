"""Write the pictures of pools.json into a folder for each set."""

import argparse
import json
from collections import Counter
from pathlib import Path

from PIL import Image
from pools import pictures_of

LONGEST_SIDE = 640


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clones", type=Path, help="holds each of pools.json's as OWNER+NAME")
    parser.add_argument("output", type=Path)
    args = parser.parse_args()
    counts = Counter()
    for pool in json.loads(Path(__file__).with_name("pools.json").read_text()):
        folder = args.output / pool["set"]
        folder.mkdir(parents=True, exist_ok=True)
        for rgb in pictures_of(pool, args.clones):
            picture = Image.fromarray(rgb)
            picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
            picture.save(folder / f"{counts[pool['set']]:06d}.jpg", quality=95)
            counts[pool["set"]] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()

"""Turn the output of `handrot label` into the detector's training labels."""

import argparse
import json
from pathlib import Path

# Boxes this much wider and longer than the labels score best on Oxford's validation split.
BOX_GROWTH = (1.05, 1.02)
KEPT_FIELDS = ("center", "size", "angle", "knuckle_angle", "doubtful")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("labels", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--grow", action="store_true", help="to the size of the shipped model's")
    parser.add_argument(
        "--need-hand",
        action="store_true",
        help="every picture shows a hand: leave out those in which none is sure",
    )
    args = parser.parse_args()
    growth, lines = BOX_GROWTH if args.grow else (1, 1), []
    for record in map(json.loads, args.labels.read_text().splitlines()):
        hands = [{key: hand[key] for key in KEPT_FIELDS if key in hand} for hand in record["hands"]]
        for hand in hands:
            hand["size"] = [side * by for side, by in zip(hand["size"], growth, strict=True)]
        if not args.need_hand or not all(hand.get("doubtful") for hand in hands):
            lines.append(json.dumps(record | {"hands": hands}) + "\n")
    args.output.write_text("".join(lines))


if __name__ == "__main__":
    main()

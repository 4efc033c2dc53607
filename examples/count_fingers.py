"""Count each hand's raised fingers.

usage: python count_fingers.py [PHOTO]
"""

import sys

import numpy as np

import handrot
from handrot.demo import draw_scene

hands = handrot.Detector().detect(sys.argv[1] if len(sys.argv) > 1 else draw_scene())

# World landmarks are in metres, so the same rule holds however the hand is turned.
points = hands.world_landmarks


def distance(first, second):
    return np.linalg.norm(points[:, first] - points[:, second], axis=-1)


# A raised finger has its tip further from the wrist than its middle joint.
fingers = distance([8, 12, 16, 20], [0]) > 1.1 * distance([6, 10, 14, 18], [0])
# A raised thumb has its tip further from the little finger's knuckle than its own knuckle.
thumbs = distance(4, 17) > 1.1 * distance(2, 17)
counts = fingers.sum(1) + thumbs

for side, count in zip(hands.side, counts, strict=True):
    print(f"{side} hand: {count}")

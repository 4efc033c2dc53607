"""Upright crops for a pose model, and its landmarks back in the photo.

usage: python pose_crops.py [PHOTO]
"""

import sys

import numpy as np

import handrot
from handrot.demo import draw_scene

SIZE = 224


def pose_model(crops):
    """Put yours here: (N, SIZE, SIZE, 3) in, (N, K, 2) crop pixels out. This one marks where the
    wrist and the fingertips lie in an upright crop with a margin of 0.25."""
    return np.tile([[SIZE / 2, SIZE * 5 / 6], [SIZE / 2, SIZE / 6]], (len(crops), 1, 1))


image = sys.argv[1] if len(sys.argv) > 1 else draw_scene()
hands = handrot.Detector().detect(image)

# Pose models expect the line from the wrist to the middle knuckle to point up.
crops, to_image = hands.crops(image, SIZE, 0.25, align="knuckle_angle", return_transforms=True)
landmarks = pose_model(crops) @ to_image[:, :, :2].swapaxes(1, 2) + to_image[:, None, :, 2]

for wrist, fingertips in landmarks.round():
    print(f"wrist {wrist}, fingertips {fingertips}")

"""Upright crops with their landmarks, to train a pose model or to run one of your own.

usage: python pose_crops.py [PHOTO]
"""

import sys

import numpy as np

import handrot
from handrot.demo import draw_scene

SIZE = 224

image = sys.argv[1] if len(sys.argv) > 1 else draw_scene()
hands = handrot.Detector().detect(image)

# Pose models expect the line from the wrist to the middle knuckle to point up.
crops, to_image = hands.crops(image, SIZE, 0.25, align="knuckle_angle", return_transforms=True)
linear, origin = to_image[:, :, :2], to_image[:, None, :, 2]

# From the photo into each crop: labels to train on.
in_crops = (hands.landmarks - origin) @ np.linalg.inv(linear).swapaxes(1, 2)

# From each crop back into the photo: do this to your own model's points.
landmarks = in_crops @ linear.swapaxes(1, 2) + origin

for side, points, back in zip(hands.side, in_crops.round(), landmarks.round(), strict=True):
    print(f"{side} wrist: {points[0]} in the crop, {back[0]} in the photo")

"""Blur every hand, out to its fingertips.

usage: python blur_hands.py PHOTO OUTPUT
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import handrot
from handrot.images import to_rgb

if len(sys.argv) != 3:
    sys.exit(__doc__)
rgb = to_rgb(sys.argv[1])
# A missed hand costs more here than a blurred patch of background.
hands = handrot.Detector(threshold=0.25).detect(rgb)

width = round(float(hands.size.max(initial=4)) / 4)
blurred = np.where(hands.mask(rgb)[..., None], cv2.blur(rgb, (width, width)), rgb)
with Path(sys.argv[2]).open("xb") as file:  # never over an existing file
    Image.fromarray(blurred).save(file)

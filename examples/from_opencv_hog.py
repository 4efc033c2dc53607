"""Moving from `cv2.HOGDescriptor`. The comments show what each step replaces.

The features follow VLFeat, not OpenCV, so OpenCV's SVM weights do not carry over: train again.
This script learns a drawn face.
"""

import cv2
import numpy as np
import torch

import handrot
from handrot import ops

random = np.random.default_rng(0)


def clutter(side):
    blotches = random.integers(60, 200, (side // 6, side // 6), np.uint8)
    return cv2.resize(blotches, (side, side), interpolation=cv2.INTER_CUBIC)


def with_face(image, x, y, radius):
    cv2.circle(image, (x, y), radius, 230, cv2.FILLED)
    for eye in (x - radius // 3, x + radius // 3):
        cv2.circle(image, (eye, y - radius // 4), radius // 5, 20, cv2.FILLED)
    cv2.ellipse(image, (x, y), (radius // 2, radius // 2), 0, 30, 150, 20, radius // 6)
    return image


crops = [with_face(clutter(36), 18, 18, int(random.integers(15, 18))) for _ in range(60)]
backgrounds = [clutter(120) for _ in range(6)]
scene = with_face(clutter(240), 150, 90, 32)

# hog.compute(image), a flat vector. Here: a map of (images, channels, rows, columns).
features = ops.hog(torch.from_numpy(scene)[None, None], 8, variant="dalal-triggs")
print("features", tuple(features.shape))

# cv2.ml.SVM on hog.compute of each crop, your own mining loop, then hog.setSVMDetector(weights)
detector = handrot.HogDetector.train(crops, backgrounds, mining_rounds=1, progress=False)

# rects, weights = hog.detectMultiScale(scene, hitThreshold=0.3), with rects as x, y, w, h
found = detector.detect(scene, threshold=0.3)
rects = np.hstack([found.xyxy[:, :2], found.xyxy[:, 2:] - found.xyxy[:, :2]])
for rect, weight in zip(rects.round(), found.score, strict=True):
    print(f"rect {rect}, weight {weight:.2f}")

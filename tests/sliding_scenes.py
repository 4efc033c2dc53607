"""Drawn objects and clutter, for the sliding-window detector's tests."""

from unittest import mock

import cv2
import numpy as np

from handrot.sliding import training

_ALL_VIEWS = {name: getattr(training, name) for name in ("POSITIVE_VIEWS", "_SMALLEST_VIEWS")}


def every_positive_view():
    """Undoes the tests' smaller training set, which lowers scores and so moves the threshold."""
    return mock.patch.multiple(training, **_ALL_VIEWS)


def clutter(rng, width=200, height=150):
    scene = cv2.resize(rng.uniform(70, 190, (5, 6)), (width, height)).astype(np.uint8)
    for _ in range(width * height // 1500):
        start = rng.integers((width, height))
        shade, end = int(rng.integers(256)), start + rng.integers(-40, 40, 2)
        if rng.random() < 0.7:
            cv2.line(scene, start.tolist(), end.tolist(), shade, 2, cv2.LINE_AA)
        else:
            cv2.circle(scene, start.tolist(), int(rng.integers(4, 25)), shade, 2, cv2.LINE_AA)
    return scene


def draw_sign(scene, xyxy):
    """A letter F on a pale oval: an object whose mirror image is another."""
    left, top, right, bottom = xyxy
    size = np.array([right - left, bottom - top])

    def at(x, y):
        return np.rint([left, top] + size * (x, y)).astype(int).tolist()

    cv2.ellipse(scene, (at(0.5, 0.5), (size * 0.8).tolist(), 0), 225, -1, cv2.LINE_AA)
    for stroke in ((0.37, 0.28, 0.37, 0.74), (0.37, 0.28, 0.68, 0.28), (0.37, 0.5, 0.6, 0.5)):
        thickness = max(2, round(size.min() / 14))
        cv2.line(scene, at(*stroke[:2]), at(*stroke[2:]), 30, thickness, cv2.LINE_AA)
    return scene


def crops(rng, count=30, aspect=1.0):
    heights = rng.integers(40, 80, count)
    sizes = [(round(height * aspect), int(height)) for height in heights]
    return [draw_sign(clutter(rng, *size), (0, 0, *size)) for size in sizes]


def scene_with(boxes, width=320, height=240, seed=9):
    scene = clutter(np.random.default_rng(seed), width, height)
    for box in boxes:
        draw_sign(scene, box)
    return scene

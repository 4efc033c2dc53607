"""Random turned, scaled and mirrored views of a labelled picture."""

from dataclasses import dataclass

import numpy as np

from handrot._opencv import cv2
from handrot.training.data.targets import (
    HAND,
    HARD_NEGATIVE,
    KIND,
    box_axes,
    box_size,
    move_targets,
)

# The picture's long side in a view, in pixels: what the presets show the proposer, and beyond.
LONG_SIDES = (260, 850)
# And in mean sides of the view: a shorter picture wastes it, and a longer one leaves out the arms.
VIEW_SPANS = (0.9, 3.0)
ZOOM_SHARE = 0.08
SUBJECT_SHARE = 0.65
FULL_CIRCLE_SHARE = 0.35
TILT_DEGREES = 8
MAX_HAND_SHARE = 0.8
# What fills much of a picture is found by the coarsest scan, which sees it small and whole.
LARGE_SUBJECT, WHOLE_PICTURE_SHARE, WHOLE_PICTURE_SPANS = 0.3, 0.5, (0.35, 0.65)


@dataclass
class View:
    pixels: np.ndarray
    covered: np.ndarray
    """(H, W) uint8: 1 where `pixels` shows the picture."""
    targets: np.ndarray


def warp(
    image: np.ndarray, similarity: np.ndarray, shape: tuple[int, ...], border: int
) -> np.ndarray:
    # OpenCV puts pixel centres on whole numbers; handrot puts them on halves.
    matrix = similarity.copy()
    matrix[:, 2] += similarity[:, :2].sum(1) / 2 - 0.5
    return cv2.warpAffine(image, matrix, (shape[1], shape[0]), borderMode=border)


def similarity_between(
    source: np.ndarray, target: np.ndarray, scale: float, degrees: float, mirror: bool
) -> np.ndarray:
    """The (2, 3) map that mirrors, turns and scales about `source`, and puts it on `target`."""
    linear = scale * box_axes(degrees) * [-1 if mirror else 1, 1]
    return np.column_stack([linear, target - linear @ source])


def random_view(
    image: np.ndarray, targets: np.ndarray, shape: tuple[int, int], random: np.random.Generator
) -> View:
    """A view of (height, width) pixels, mostly on a hand or a mined false alarm."""
    shortest, longest = np.clip(np.multiply(VIEW_SPANS, np.sqrt(np.prod(shape))), *LONG_SIDES)
    scale = shortest * (longest / shortest) ** random.random() / max(image.shape[:2])
    if random.random() < ZOOM_SHARE:
        scale *= random.uniform(1, 2.5)
    kinds = targets[:, KIND]
    subjects = targets[(kinds == HAND) | (kinds == HARD_NEGATIVE)]
    extent, middle = np.array(shape[::-1]), np.array(image.shape[1::-1]) / 2
    if len(subjects) and random.random() < SUBJECT_SHARE:
        subject = subjects[random.integers(len(subjects))]
        scale = min(scale, MAX_HAND_SHARE * min(shape) / box_size(subject))
        is_large = box_size(subject) > LARGE_SUBJECT * max(image.shape[:2])
        if is_large and random.random() < WHOLE_PICTURE_SHARE:
            scale = random.uniform(*WHOLE_PICTURE_SPANS) * min(shape) / max(image.shape[:2])
        focus, reach = subject[:2], 0.36 * extent / scale
    else:
        focus, reach = middle, middle
    center = focus + random.uniform(-1, 1, 2) * reach
    # Slide towards the picture's middle, so that little of the view is wasted outside it.
    slack = np.maximum(middle - 0.45 * extent / scale, 0.1 * middle)
    center = center.clip(middle - slack, middle + slack).clip(focus - reach, focus + reach)
    is_spun = random.random() < FULL_CIRCLE_SHARE
    degrees = random.uniform(-180, 180) if is_spun else random.normal(0, TILT_DEGREES)
    similarity = similarity_between(center, extent / 2, scale, degrees, random.random() < 0.5)
    return View(
        _resampled(image, similarity, scale, shape),
        _footprint(image, similarity, shape),
        move_targets(targets, similarity),
    )


def _resampled(
    image: np.ndarray, similarity: np.ndarray, scale: float, shape: tuple[int, int]
) -> np.ndarray:
    """Halves the picture first where bilinear sampling alone would skip pixels."""
    while scale < 0.42 and min(image.shape[:2]) > 1:
        height, width = image.shape[0] // 2, image.shape[1] // 2
        image = cv2.resize(image[: 2 * height, : 2 * width], (width, height))
        similarity, scale = similarity * [2, 2, 1], 2 * scale
    return warp(image, similarity, shape, cv2.BORDER_REPLICATE)


def _footprint(image: np.ndarray, similarity: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    height, width = image.shape[:2]
    corners = np.array([[0, 0, 1], [width, 0, 1], [width, height, 1], [0, height, 1]])
    points = np.rint(corners @ similarity.T - 0.5).astype(np.int32)
    return cv2.fillConvexPoly(np.zeros(shape, np.uint8), points, (1,))

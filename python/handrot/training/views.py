"""Random turned, scaled and mirrored views of a labelled picture."""

from dataclasses import dataclass

import numpy as np

from handrot._opencv import cv2
from handrot.training.targets import HAND, HARD_NEGATIVE, KIND, box_axes, box_size, move_targets

# The picture's long side in a view, in pixels: what the presets show the proposer, and beyond.
LONG_SIDES = (230, 800)
ZOOM_SHARE = 0.06
FULL_CIRCLE_SHARE = 0.3
TILT_DEGREES = 8
MAX_HAND_SHARE = 0.8


@dataclass
class View:
    pixels: np.ndarray
    covered: np.ndarray
    """(H, W) uint8: 1 where `pixels` shows the picture."""
    targets: np.ndarray


def warp(image: np.ndarray, similarity: np.ndarray, size: int, border: int) -> np.ndarray:
    # OpenCV puts pixel centres on whole numbers; handrot puts them on halves.
    matrix = similarity.copy()
    matrix[:, 2] += similarity[:, :2].sum(1) / 2 - 0.5
    return cv2.warpAffine(image, matrix, (size, size), borderMode=border)


def similarity_between(
    source: np.ndarray, target: np.ndarray, scale: float, degrees: float, mirror: bool
) -> np.ndarray:
    """The (2, 3) map that mirrors, turns and scales about `source`, and puts it on `target`."""
    linear = scale * box_axes(degrees) * [-1 if mirror else 1, 1]
    return np.column_stack([linear, target - linear @ source])


def shrink(image: np.ndarray, targets: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    height, width = image.shape[:2]
    size = max(1, round(width * scale)), max(1, round(height * scale))
    targets = targets.copy()
    targets[:, :4] *= [size[0] / width, size[1] / height, scale, scale]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA), targets


def random_view(
    image: np.ndarray, targets: np.ndarray, size: int, random: np.random.Generator
) -> View:
    scale = np.exp(random.uniform(*np.log(LONG_SIDES))) / max(image.shape[:2])
    if random.random() < ZOOM_SHARE:
        scale *= random.uniform(1, 2.5)
    subjects = np.flatnonzero(np.isin(targets[:, KIND], (HAND, HARD_NEGATIVE)))
    subject = random.choice(subjects) if len(subjects) and random.random() < 0.7 else None
    if subject is not None:
        scale = min(scale, MAX_HAND_SHARE * size / box_size(targets[subject]))
    if scale < 0.45:
        # Bilinear sampling alone would skip pixels.
        image, targets = shrink(image, targets, 1.5 * scale)
        scale = 1 / 1.5

    if subject is None:
        center = np.array(image.shape[1::-1]) * random.uniform(0.25, 0.75, 2)
    else:
        center = targets[subject, :2] + random.uniform(-0.38, 0.38, 2) * size / scale
        # Slide towards the picture's middle, so that little of the view is wasted outside it.
        middle, reach = np.array(image.shape[1::-1]) / 2, 0.4 * size / scale
        slack = np.maximum(middle - reach, 0.15 * middle)
        center = center.clip(middle - slack, middle + slack)
        center = center.clip(targets[subject, :2] - reach, targets[subject, :2] + reach)
    is_spun = random.random() < FULL_CIRCLE_SHARE
    degrees = random.uniform(-180, 180) if is_spun else random.normal(0, TILT_DEGREES)
    similarity = similarity_between(
        center, np.full(2, size / 2), scale, degrees, mirror=random.random() < 0.5
    )
    return View(
        warp(image, similarity, size, cv2.BORDER_REPLICATE),
        warp(np.ones(image.shape[:2], np.uint8), similarity, size, cv2.BORDER_CONSTANT),
        move_targets(targets, similarity),
    )

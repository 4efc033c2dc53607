"""Scenes with drawn hands, for the demo and for tests that need no photographs."""

from collections.abc import Sequence

import numpy as np
import torch

from handrot._opencv import cv2
from handrot.geometry import direction_of, rotate

SKIN_TONES = ((224, 172, 140), (198, 134, 96), (141, 88, 58))
DEMO_HANDS = ((150, 190, 96, 140, -25), (340, 300, 88, 128, 60), (520, 170, 80, 116, 165))

# Strokes of an upright hand whose box spans -0.5..0.5 each way: from, to, and half the thickness.
_FOREARM = ((0.03, 0.5), (0.05, 1.25), 0.22)
_PALM = (((-0.06, 0.12), (-0.03, 0.28), 0.22), ((0.14, 0.12), (0.08, 0.28), 0.22))
_FINGERS = (
    ((-0.17, 0.3), (-0.45, 0.02), 0.08),
    ((-0.17, 0.05), (-0.25, -0.38), 0.068),
    ((-0.01, 0.03), (-0.03, -0.45), 0.068),
    ((0.14, 0.05), (0.19, -0.4), 0.066),
    ((0.28, 0.1), (0.4, -0.25), 0.06),
)


def draw_scene(
    boxes: Sequence[Sequence[float]] | np.ndarray = DEMO_HANDS,
    size: tuple[int, int] = (640, 480),
    seed: int = 0,
) -> np.ndarray:
    """An RGB picture of (width, height) with a hand in each box of cx, cy, w, h and degrees."""
    random = np.random.default_rng(seed)
    blotches = random.normal((95, 115, 125), 14, (6, 8, 3)) + random.normal(0, 18, (6, 8, 1))
    scene = cv2.resize(blotches.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)
    for index, box in enumerate(boxes):
        draw_hand(scene, box, SKIN_TONES[index % len(SKIN_TONES)])
    return scene


def draw_hand(
    rgb: np.ndarray, box: Sequence[float] | np.ndarray, skin: Sequence[int] = SKIN_TONES[0]
) -> None:
    """Draw in place an open hand and its forearm, as rounded and shaded strokes."""
    x, y, width, height, degrees = map(float, box)
    reach = 1.6 * max(width, height)
    left, top = max(0, int(x - reach)), max(0, int(y - reach))
    region = rgb[top : max(0, int(y + reach)), left : max(0, int(x + reach))]
    rows, columns = np.indices(region.shape[:2], np.float32)
    offsets = torch.from_numpy(np.dstack([columns + (left + 0.5 - x), rows + (top + 0.5 - y)]))
    points = rotate(offsets, direction_of(torch.tensor(-degrees))).numpy()
    scale = np.array([width, height], np.float32)
    depth = np.full(region.shape[:2], -np.inf, np.float32)
    for start, end, radius in (_FOREARM, *_PALM, *_FINGERS):
        inset = radius * width - _distance_to_segment(points, start * scale, end * scale)
        depth = np.maximum(depth, inset)
    shade = 0.55 + 0.45 * np.sqrt((depth / (0.09 * width)).clip(0, 1))
    cover = (depth + 0.5).clip(0, 1)[..., None]
    region[:] = np.rint(region * (1 - cover) + shade[..., None] * skin * cover)


def _distance_to_segment(points: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    along = end - start
    share = ((points - start) @ along / (along @ along)).clip(0, 1)
    return np.linalg.norm(points - start - share[..., None] * along, axis=-1)

"""Labels as files state them, and their conversion to samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from handrot import geometry
from handrot.formats.readers.classes import hand_classes, right_by_name
from handrot.formats.readers.directions import Turn, directed_boxes
from handrot.formats.sample import LANDMARK_SHAPES, Sample
from handrot.skeleton import MIDDLE_KNUCKLE, WRIST

SIDES = {"left": 0.0, "right": 1.0}


@dataclass(frozen=True)
class Label:
    """Four corners x, y in pixels, starting at the fingertips if the box has a direction."""

    corners: Sequence[float]
    name: str = "hand"
    doubtful: bool = False
    turn: Turn = Turn.STATED
    landmarks: np.ndarray | None = None
    knuckle_angle: float = math.nan
    landmark_scores: np.ndarray | None = None
    world_landmarks: np.ndarray | None = None
    right: float | None = None
    """By default, what the class name says."""
    declared: frozenset[str] = frozenset()
    """Every class that the dataset lists."""

    def __post_init__(self) -> None:
        x1, y1, x2, y2, x3, y3, x4, y4 = self.corners
        width = math.hypot(x2 + x3 - x1 - x4, y2 + y3 - y1 - y4)
        height = math.hypot(x3 + x4 - x1 - x2, y3 + y4 - y1 - y2)
        diagonals = math.hypot(x3 - x1, y3 - y1) + math.hypot(x4 - x2, y4 - y2)
        sides = math.hypot(x3 - x2, y3 - y2) + math.hypot(x4 - x1, y4 - y1)
        if width < 1e-3 * height and diagonals < sides:
            raise ValueError("the corners cross over: list them in order around the box")

    @classmethod
    def upright(
        cls,
        xyxy: Sequence[float],
        name: str = "hand",
        doubtful: bool = False,
        keypoints: np.ndarray | None = None,
    ) -> Label:
        """`keypoints` is (21, 2), with NaN for those that are not marked."""
        x1, y1, x2, y2 = xyxy
        if x2 < x1 or y2 < y1:
            raise ValueError(f"the box ({x1:g}, {y1:g}) to ({x2:g}, {y2:g}) has a negative size")
        return cls((x1, y1, x2, y1, x2, y2, x1, y2), name, doubtful, Turn.NONE, keypoints)

    @classmethod
    def around(cls, points: np.ndarray, name: str = "hand", doubtful: bool = False) -> Label:
        """The bounds of an outline or of keypoints, (K, 2)."""
        return cls.upright([*np.nanmin(points, 0), *np.nanmax(points, 0)], name, doubtful)

    @classmethod
    def turned(cls, box: Sequence[float], name: str, doubtful: bool, turn: Turn) -> Label:
        """From cx, cy, w, h, degrees."""
        if min(box[2:4]) < 0:
            raise ValueError(f"the box has a negative size, {box[2]:g} x {box[3]:g}")
        corners = geometry.corners(torch.tensor(box, dtype=torch.float64))
        return cls(corners.flatten().tolist(), name, doubtful, turn)

    def share_inside(self, points: np.ndarray) -> float:
        """Of the marked points (K, 2), those within the box's bounds, give or take a tenth."""
        corners = np.reshape(self.corners, (4, 2))
        offsets = abs(points[~np.isnan(points[:, 0])] - corners.mean(0))
        return float((offsets <= 0.6 * np.ptp(corners, axis=0)).all(1).sum() / max(len(offsets), 1))


type Labelled = tuple[Path, list[Label]]


def to_samples(
    images: Sequence[Labelled], source: Path, classes: Sequence[str] | None, direction: bool | None
) -> list[Sample]:
    used = {x.name for _, labels in images for x in labels}
    declared = set().union(*{x.declared for _, labels in images for x in labels})
    hand_names = hand_classes(used, declared, classes, source)
    kept = [[x for x in labels if x.name in hand_names] for _, labels in images]
    labels = [label for group in kept for label in group]

    corners = torch.tensor([x.corners for x in labels], dtype=torch.float64).reshape(-1, 4, 2)
    turned = geometry.from_corners(corners)
    boxes, bounds = turned.numpy().copy(), geometry.tight_bounds(turned).numpy()
    turns = np.array([x.turn for x in labels], int)
    directed = directed_boxes(boxes, corners.numpy(), turns, direction, source)
    upright = ~directed
    boxes[upright, 2:4] = bounds[upright, 2:] - bounds[upright, :2]
    boxes[upright, 4] = 0
    bounds[directed] = np.nan
    doubtful = np.array([x.doubtful for x in labels], bool) | (boxes[:, 2:4].min(axis=1) < 1e-6)

    knuckle_angle = np.full(len(labels), np.nan)
    for i, label in enumerate(labels if direction is not False else ()):
        knuckle_angle[i] = label.knuckle_angle
        if label.landmarks is not None and not (doubtful[i] or directed[i]):
            dx, dy = label.landmarks[MIDDLE_KNUCKLE] - label.landmarks[WRIST]
            if math.hypot(dx, dy) > 0:
                knuckle_angle[i] = math.degrees(math.atan2(dx, -dy))
                boxes[i] = _turned_to_fit(boxes[i], label.landmarks, knuckle_angle[i])
                directed[i] = True

    ends = np.cumsum([len(group) for group in kept])
    details = {
        n: np.full((len(labels), *s), np.nan, np.float32) for n, s in LANDMARK_SHAPES.items()
    }
    details["right"][:] = [right_by_name(label.name) for label in labels]
    for name, values in details.items():
        for index, label in enumerate(labels):
            if (value := getattr(label, name)) is not None:
                values[index] = value
    columns = (boxes, directed, doubtful, bounds, knuckle_angle, *details.values())
    return [
        Sample(image, *(column[end - len(group) : end] for column in columns))
        for (image, _), group, end in zip(images, kept, ends, strict=True)
    ]


def _turned_to_fit(upright: np.ndarray, keypoints: np.ndarray, degrees: float) -> np.ndarray:
    """The box at `degrees`, shaped like the keypoints, whose tight bounds have the label's area."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along_axes = keypoints[~np.isnan(keypoints[:, 0])] @ [[cos, -sin], [sin, cos]]
    extent = np.ptp(along_axes, axis=0)
    width, height = np.maximum(extent, 0.5 * extent.max())
    bounds_area = math.hypot(width * cos, height * sin) * math.hypot(width * sin, height * cos)
    scale = math.sqrt(upright[2] * upright[3] / bounds_area)
    return np.array([*upright[:2], width * scale, height * scale, degrees])

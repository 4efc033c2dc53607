"""Labels as files state them, and their conversion to samples."""

from __future__ import annotations

import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from handrot import geometry
from handrot.formats.sample import LANDMARK_SHAPES, DatasetError, Sample
from handrot.skeleton import LANDMARKS, MIDDLE_KNUCKLE, WRIST

_SIDE = r"(?:my|your|own|other|human|left|right|l|r|[\W_])*"
_PLAIN_HAND = re.compile(f"{_SIDE}hands?{_SIDE}|(?:my|your)[ _]?(?:left|right)")
_NAMED_SIDE = re.compile(
    "(?:my|your|own|other)?(left|right|l|r)hands?|hands?(left|right|l|r)|(?:my|your)(left|right)"
)
_MENTIONS_HAND = re.compile(r"hands?(?![a-z])")
_GENERAL_CLASSES = {"person", "face", "head", "body"}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Label:
    """Four corners x, y in pixels, starting with the edge at the fingertips if `rotated`."""

    corners: Sequence[float]
    name: str = "hand"
    doubtful: bool = False
    rotated: bool = True
    landmarks: np.ndarray | None = None
    knuckle_angle: float = math.nan
    landmark_scores: np.ndarray | None = None
    world_landmarks: np.ndarray | None = None
    right: float | None = None
    """By default, what the class name says."""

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
        return cls((x1, y1, x2, y1, x2, y2, x1, y2), name, doubtful, False, keypoints)

    @classmethod
    def turned(cls, box: Sequence[float], name: str = "hand", doubtful: bool = False) -> Label:
        """From cx, cy, w, h, degrees."""
        if min(box[2:4]) < 0:
            raise ValueError(f"the box has a negative size, {box[2]:g} x {box[3]:g}")
        corners = geometry.corners(torch.tensor(box, dtype=torch.float64))
        return cls(corners.flatten().tolist(), name, doubtful)


Labelled = tuple[Path, list[Label]]


def marked_keypoints(values: Sequence[float]) -> np.ndarray:
    """(21, 2) from x, y or x, y, visibility. Both formats write a missing point as zeros."""
    table = np.array(values).reshape(LANDMARKS, -1)
    marked = table[:, 2:] > 0 if table.shape[1] == 3 else table.any(axis=1, keepdims=True)
    return np.where(marked, table[:, :2], np.nan)


def to_samples(
    images: Sequence[Labelled], source: Path, classes: Sequence[str] | None, direction: bool
) -> list[Sample]:
    hand_names = _hand_classes({x.name for _, labels in images for x in labels}, classes, source)
    kept = [[x for x in labels if x.name in hand_names] for _, labels in images]
    labels = [label for group in kept for label in group]

    corners = torch.tensor([x.corners for x in labels], dtype=torch.float64).reshape(-1, 4, 2)
    turned = geometry.from_corners(corners)
    boxes, bounds = turned.numpy().copy(), geometry.tight_bounds(turned).numpy()
    directed = np.array([x.rotated for x in labels], bool)
    # Tools write plain boxes in rotated formats too. Real hands never all point exactly one way.
    angles = boxes[directed, 4]
    if not direction or not angles.size or (np.ptp(angles) < 1e-6 and angles[0] % 90 < 1e-6):
        directed[:] = False
    upright = ~directed
    boxes[upright, 2:4] = bounds[upright, 2:] - bounds[upright, :2]
    boxes[upright, 4] = 0
    bounds[directed] = np.nan
    doubtful = np.array([x.doubtful for x in labels], bool) | (boxes[:, 2:4].min(axis=1) < 1e-6)

    knuckle_angle = np.array([x.knuckle_angle if direction else np.nan for x in labels], float)
    for i, label in enumerate(labels):
        if direction and label.landmarks is not None and not (doubtful[i] or label.rotated):
            dx, dy = label.landmarks[MIDDLE_KNUCKLE] - label.landmarks[WRIST]
            if math.hypot(dx, dy) > 0:
                knuckle_angle[i] = math.degrees(math.atan2(dx, -dy))
                boxes[i] = _turned_to_fit(boxes[i], label.landmarks, knuckle_angle[i])
                directed[i] = True

    ends = np.cumsum([len(group) for group in kept])
    details = {
        n: np.full((len(labels), *s), np.nan, np.float32) for n, s in LANDMARK_SHAPES.items()
    }
    details["right"][:] = [_right_by_name(label.name) for label in labels]
    for name, values in details.items():
        for index, label in enumerate(labels):
            if (value := getattr(label, name)) is not None:
                values[index] = value
    columns = (boxes, directed, doubtful, bounds, knuckle_angle, *details.values())
    return [
        Sample(image, *(column[end - len(group) : end] for column in columns))
        for (image, _), group, end in zip(images, kept, ends, strict=True)
    ]


@lru_cache(maxsize=256)
def _right_by_name(name: str) -> float:
    """Only a name such as "left_hand" gives a side: "point_left" and "R" are gestures."""
    match = _NAMED_SIDE.fullmatch(re.sub(r"[\W_]", "", name.lower()))
    side = match and next(filter(None, match.groups()))
    return float(side[0] == "r") if side else math.nan


def _turned_to_fit(upright: np.ndarray, keypoints: np.ndarray, degrees: float) -> np.ndarray:
    """The box at `degrees`, shaped like the keypoints, whose tight bounds have the label's area."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    along_axes = keypoints[~np.isnan(keypoints[:, 0])] @ [[cos, -sin], [sin, cos]]
    extent = np.ptp(along_axes, axis=0)
    width, height = np.maximum(extent, 0.5 * extent.max())
    bounds_area = math.hypot(width * cos, height * sin) * math.hypot(width * sin, height * cos)
    scale = math.sqrt(upright[2] * upright[3] / bounds_area)
    return np.array([*upright[:2], width * scale, height * scale, degrees])


def _hand_classes(used: set[str], asked: Sequence[str] | None, source: Path) -> set[str]:
    listing = ", ".join(sorted(used))
    if asked is not None:
        if not used & set(asked):
            raise DatasetError(f"{source} has no class {', '.join(asked)}; it has: {listing}")
        return set(asked)
    folded = {name: unicodedata.normalize("NFKC", name).lower().strip() for name in used}
    if hands := {name for name in used if _PLAIN_HAND.fullmatch(folded[name])}:
        hands |= {name for name in used if _MENTIONS_HAND.search(folded[name])}
    elif _GENERAL_CLASSES.intersection(folded.values()):
        raise DatasetError(f"{source}: say with --classes which of these are hands: {listing}")
    else:
        hands = used  # gestures, letters or plain numbers
    if len(used) > 1:
        logger.info(
            "%s: of the classes %s, hands are %s", source, listing, ", ".join(sorted(hands))
        )
    return hands

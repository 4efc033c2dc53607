"""A dataset's keypoints, put in the order of handrot's 21 landmarks."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from handrot.skeleton import LANDMARKS, NAMES, WRIST

_FINGERS = ("thumb", "index fore", "middle", "ring", "pinky little")
_SIDE_PREFIX = re.compile("^(left|right)(hand)?")


def marked_points(table: np.ndarray) -> np.ndarray:
    """(K, 2) from rows of x, y or x, y, visibility, with NaN for each point that is missing."""
    points = table[:, :2]
    if table.shape[1] == 2:
        missing = (points < 0).any(1) | (points == 0).all(1)
    else:  # a visible point may lie past the picture's edge, but (-1, -1) stands for none
        missing = (table[:, 2] <= 0) | (points == 0).all(1) | (points == -1).all(1)
    return np.where(missing[:, None], np.nan, points)


def to_landmarks(points: np.ndarray, names: Sequence[str] = ()) -> np.ndarray | None:
    """(21, 2) by the points' names, or else in the order given. None if they are not a hand's."""
    indices = landmark_indices(tuple(names)) if len(names) == len(points) else None
    if indices is None:
        return points if len(points) == LANDMARKS else None
    landmarks = np.full((LANDMARKS, 2), np.nan)
    landmarks[list(indices)] = points
    return landmarks


@lru_cache(maxsize=256)
def landmark_indices(names: tuple[str, ...]) -> tuple[int, ...] | None:
    """Which landmark each name stands for, if all are known and none is there twice."""
    if len(names) == LANDMARKS and all(name.isdecimal() for name in names):
        first = min(map(int, names))
        indices = [int(name) - first for name in names]
    else:
        indices = [landmark_index(name) for name in names]
    known = set(indices) & set(range(LANDMARKS))
    return tuple(indices) if names and len(known) == len(names) else None


def landmark_index(name: str) -> int:
    """By MediaPipe's names, such as "index_finger_mcp", or COCO-WholeBody's; otherwise -1."""
    return _spellings().get(_SIDE_PREFIX.sub("", _folded(name)), -1)


def _folded(name: str) -> str:
    return re.sub(r"[\W_]|finger", "", name.lower())


@lru_cache(maxsize=1)
def _spellings() -> dict[str, int]:
    spellings = dict.fromkeys(("wrist", "root", "handroot"), WRIST)
    for index, name in enumerate(NAMES[1:]):
        for finger in _FINGERS[index // 4].split():
            for joint in (name.rpartition("_")[2], index % 4 + 1):
                spellings[f"{finger}{joint}"] = index + 1
    return spellings

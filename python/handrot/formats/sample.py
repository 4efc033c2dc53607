"""Labelled images, in the one form that every dataset reader produces."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from handrot.skeleton import LANDMARKS

LANDMARK_SHAPES = {
    "landmarks": (LANDMARKS, 2),
    "landmark_scores": (LANDMARKS,),
    "world_landmarks": (LANDMARKS, 3),
    "right": (),
}


def _absent() -> np.ndarray:
    return np.empty(0)


class DatasetError(ValueError):
    """A dataset or a results file cannot be read. The message names the file and the line."""


@dataclass(frozen=True, eq=False)
class Sample:
    """An image and its N labelled hands.

    Attributes:
        image: The image file.
        boxes: (N, 5) cx, cy, w, h, degrees. A box with no direction is upright, with angle 0.
        directed: (N,) whether the label says which way the hand points.
        doubtful: (N,) boxes that count neither as a hand nor as background.
        upright_xyxy: (N, 4) the label, where it was drawn as an upright box; otherwise NaN.
        knuckle_angle: (N,) degrees from wrist to middle knuckle, where the label gives it;
            otherwise NaN.
        landmarks: (N, 21, 2) pixels, with NaN for each point that is not labelled.
        landmark_scores: (N, 21) from the model that labelled the points; otherwise NaN.
        world_landmarks: (N, 21, 3) metres, or NaN.
        right: (N,) 1 for a right hand and 0 for a left, a model's chance of a right hand, or NaN.
    """

    image: Path
    boxes: np.ndarray
    directed: np.ndarray
    doubtful: np.ndarray
    upright_xyxy: np.ndarray
    knuckle_angle: np.ndarray
    landmarks: np.ndarray = field(default_factory=_absent)
    landmark_scores: np.ndarray = field(default_factory=_absent)
    world_landmarks: np.ndarray = field(default_factory=_absent)
    right: np.ndarray = field(default_factory=_absent)

    def __post_init__(self) -> None:
        for name, shape in LANDMARK_SHAPES.items():
            if not getattr(self, name).size:
                object.__setattr__(
                    self, name, np.full((len(self.boxes), *shape), np.nan, np.float32)
                )

    @classmethod
    def from_boxes(cls, image: str | Path, boxes: np.ndarray) -> Sample:
        """A sample of rotated boxes (N, 5) that all carry a direction."""
        boxes = np.asarray(boxes, np.float64).reshape(-1, 5)
        count = len(boxes)
        return cls(
            Path(image),
            boxes,
            directed=np.ones(count, bool),
            doubtful=np.zeros(count, bool),
            upright_xyxy=np.full((count, 4), np.nan),
            knuckle_angle=np.full(count, np.nan),
        )

"""Labelled images, in the one form that every dataset reader produces."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np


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
    """

    image: Path
    boxes: np.ndarray
    directed: np.ndarray
    doubtful: np.ndarray
    upright_xyxy: np.ndarray
    knuckle_angle: np.ndarray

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

"""The paper's hard negative mining: what the model wrongly finds is added to its training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from handrot.detector import Detector
from handrot.geometry import box_iou, envelope
from handrot.training.data.scenes import Example
from handrot.training.data.targets import HARD_NEGATIVE, make_targets

FALSE_ALARM_SCORE = 0.4
# A detection that touches a label more than this is a poor box, not background.
MAX_OVERLAP = 0.1
WEIGHT_FACTOR = 2


def off_the_labels(boxes: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """The boxes that overlap none of the labelled ones."""
    ours, theirs = (envelope(torch.from_numpy(rows[:, :5])) for rows in (boxes, labelled))
    return boxes[(box_iou(ours[:, None], theirs) <= MAX_OVERLAP).all(1).numpy()]


def find_false_alarms(
    detector: Detector, examples: Sequence[Example], indices: Sequence[int]
) -> list[list[float]]:
    """Rows of example index and box, for detections on no label and no earlier row."""
    rows = []
    found = detector.detect_many(examples[index].image for index in indices)
    for index, hands in zip(indices, found, strict=True):
        boxes = off_the_labels(hands.boxes, examples[index].targets)
        rows += [[index, *box] for box in boxes.tolist()]
    return rows


def with_false_alarms(examples: Sequence[Example], rows: list[list[float]]) -> list[Example]:
    """Examples with false alarms are drawn more often, and views and patches seek those boxes."""
    extended, table = list(examples), np.reshape(rows, (-1, 6))
    for index in np.unique(table[:, 0]).astype(int):
        example = examples[index]
        negatives = make_targets(table[table[:, 0] == index, 1:], HARD_NEGATIVE)
        extended[index] = replace(
            example,
            targets=np.concatenate([example.targets, negatives]),
            weight=WEIGHT_FACTOR * example.weight,
        )
    return extended

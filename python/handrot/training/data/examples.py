"""Labelled samples as weighted training examples."""

from collections.abc import Sequence

import numpy as np

from handrot.formats import Sample
from handrot.training.data.scenes import Example
from handrot.training.data.targets import (
    HAND,
    HAS_DIRECTION,
    HAS_KNUCKLE,
    IGNORED,
    KIND,
    KNUCKLE,
    make_targets,
)

MAX_HELD_OUT = 200


def targets_of(sample: Sample) -> np.ndarray:
    targets = make_targets(sample.boxes, np.where(sample.doubtful, IGNORED, HAND))
    targets[:, HAS_DIRECTION] = sample.directed
    targets[:, HAS_KNUCKLE] = ~np.isnan(sample.knuckle_angle)
    targets[:, KNUCKLE] = np.nan_to_num(sample.knuckle_angle)
    return targets


def check_weights(weights: Sequence[float], count: int) -> None:
    if len(weights) != count or not all(0 < weight < np.inf for weight in weights):
        raise ValueError(
            f"give one positive weight for each of the {count} datasets, got {list(weights)}"
        )


def weighted_examples(
    datasets: Sequence[Sequence[Sample]], weights: Sequence[float] | None = None
) -> list[Example]:
    """A dataset's weight is its share of the scenes. By default every image counts the same."""
    shares = [len(samples) for samples in datasets] if weights is None else weights
    check_weights(shares, len(datasets))
    examples = [
        Example(sample.image, targets_of(sample), share / len(samples))
        for samples, share in zip(datasets, shares, strict=True)
        for sample in samples
    ]
    if not any((example.targets[:, KIND] == HAND).any() for example in examples):
        raise ValueError("the training data has no labelled hand")
    return examples


def hold_out(samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. The last ones go, as neighbouring frames are near copies."""
    kept = len(samples) - min(len(samples) // 10, MAX_HELD_OUT)
    return list(samples[:kept]), list(samples[kept:])

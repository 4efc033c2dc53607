"""Scores landmarks against labelled ones. A hand that was missed counts as wrong points."""

from typing import NamedTuple

import numpy as np

from handrot.formats import Sample
from handrot.hands import Hands

PCK_LIMITS = (0.1, 0.2)
SAME_HAND = 0.6  # mean error


class LandmarkMatch(NamedTuple):
    errors: np.ndarray
    """(labels, 21) over the long side of the labelled points' bounds.

    A missed hand's are infinite, and a point that is not labelled has NaN.
    """
    hands: np.ndarray
    """(labels,) the index of each label's detection, or -1."""


def has_landmarks(sample: Sample) -> np.ndarray:
    """Which labels have enough points to give the hand a length."""
    return (np.isfinite(sample.landmarks[..., 0]).sum(1) >= 2) & ~sample.doubtful


def match_landmarks(sample: Sample, hands: Hands) -> LandmarkMatch:
    """Pairs the labels that have landmarks with detections, closest first."""
    truth = sample.landmarks[has_landmarks(sample)]
    errors, matched = np.where(np.isnan(truth[..., 0]), np.nan, np.inf), np.full(len(truth), -1)
    if hands.landmarks is None or not len(truth) or not len(hands):
        return LandmarkMatch(errors, matched)
    lengths = (np.nanmax(truth, 1) - np.nanmin(truth, 1)).max(1).clip(1e-6)
    found = np.nan_to_num(hands.landmarks, nan=np.inf)
    distances = np.linalg.norm(truth[:, None] - found, axis=-1) / lengths[:, None, None]
    means = np.nanmean(distances, 2)
    pairs = np.argwhere(means < SAME_HAND)
    for label, hand in pairs[means[tuple(pairs.T)].argsort(kind="stable")]:
        if matched[label] < 0 and hand not in matched:
            matched[label], errors[label] = hand, distances[label, hand]
    return LandmarkMatch(errors, matched)

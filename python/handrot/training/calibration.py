"""Fits the three numbers that turn the spread of a heat map into a point's score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import logit

from handrot.detector import Detector
from handrot.evaluation.landmarks import PCK_LIMITS, match_landmarks
from handrot.formats import Sample
from handrot.networks import LandmarkFile

_MOST_IMAGES = 1000
_PULL = 20.0  # towards the old numbers, so that a few hands cannot undo them


def calibrate(file: LandmarkFile, validation: Sequence[Sample]) -> None:
    """Logistic regression on whether each labelled point was found within 0.1 hand lengths."""
    old = file.weights["calibration"].double().numpy()
    # With these numbers a score's logit is the first of `score_features`, and the rest follow.
    probe = replace(file, weights=file.weights | {"calibration": torch.tensor([1.0, 0, 0])})
    samples = [s for s in validation if np.isfinite(s.landmarks).any()][:_MOST_IMAGES]
    found = Detector(landmarks=probe).detect_many(sample.image for sample in samples)
    features, hits = [np.empty((0, 3))], [np.empty(0)]
    for sample, hands in zip(samples, found, strict=True):
        errors, matched = match_landmarks(sample, hands)
        for own, hand in zip(errors[matched >= 0], hands[matched[matched >= 0]], strict=True):
            spreads, is_labelled = logit(hand.landmark_scores), ~np.isnan(own)
            features.append(
                np.stack(np.broadcast_arrays(spreads, spreads.mean(), 1), 1)[is_labelled]
            )
            hits.append(own[is_labelled] < PCK_LIMITS[0])
    rows, signs = np.concatenate(features), 2 * np.concatenate(hits) - 1

    def loss(weights: np.ndarray) -> float:
        misfit = np.logaddexp(0, -signs * (rows @ weights)).sum()
        return misfit + _PULL * np.square(weights - old).sum()

    file.weights["calibration"] = torch.from_numpy(minimize(loss, old).x).float()

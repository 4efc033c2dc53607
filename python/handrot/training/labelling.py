"""Labels from models, as the hands that `handrot label` writes and `handrot train` reads."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from handrot import skeleton
from handrot.detector import Detector
from handrot.formats import Sample
from handrot.hands import Hands, side_fields
from handrot.skeleton import MIDDLE_KNUCKLE, WRIST
from handrot.training.running.mining import off_the_labels

SURE_SCORE = 0.6
DOUBTFUL_SCORE = 0.3
_SURE_POINT = 0.6
# An axis that points at the camera is short in the image, and its direction there is noise.
_SHORTEST_AXIS = 0.3  # of the hand's size

Landmarker = Callable[[np.ndarray, Hands], Hands]
"""Gives the same hands with landmarks, their scores, world landmarks and sides."""


def sure_knuckle_angles(hands: Hands) -> np.ndarray:
    """The angles that the landmarks give, with NaN where they are not fit to be labels."""
    if hands.landmarks is None or hands.landmark_scores is None:
        return np.full_like(hands.angle, np.nan)
    axis = hands.landmarks[:, MIDDLE_KNUCKLE] - hands.landmarks[:, WRIST]
    is_long = np.linalg.norm(axis, axis=1) >= _SHORTEST_AXIS * np.sqrt(hands.size.prod(1))
    is_sure = hands.landmark_scores[:, [WRIST, MIDDLE_KNUCKLE]].min(1) >= _SURE_POINT
    return np.where(is_long & is_sure, skeleton.knuckle_angle(hands.landmarks), np.float32("nan"))


def hands_of(sample: Sample) -> Hands:
    return Hands.from_boxes(
        sample.boxes,
        ~sample.doubtful,
        sample.knuckle_angle,
        landmarks=sample.landmarks.copy(),
        landmark_scores=sample.landmark_scores.copy(),
        world_landmarks=sample.world_landmarks.copy(),
        doubtful=sample.doubtful.copy(),
        **side_fields(sample.right),
    )


def with_landmarks(rgb: np.ndarray, labels: Hands, landmarker: Landmarker) -> Hands:
    """Labels whose missing landmarks, sides and knuckle angles are a model's.

    Points and sides that a model labelled before are averaged with the new ones. Where the model
    sees the other side than a person did, it has misread the hand, and its points are left out.
    """
    wanted = np.flatnonzero(labels.score > 0)
    old = labels[wanted]
    new = landmarker(rgb, old)
    ours, theirs = old.per_hand(), new.per_hand()
    # Only a person's label is certain.
    old_right, new_right = np.asarray(old.right), np.asarray(new.right).clip(1e-3, 1 - 1e-3)
    is_certain = ours["side_score"] == 1
    is_misread = is_certain & (abs(old_right - new_right) > 0.5)
    is_marked = np.isfinite(ours["landmarks"][..., 0]) & np.isnan(ours["landmark_scores"])
    is_kept = is_misread | is_marked.any(1)
    old_scores = np.nan_to_num(ours["landmark_scores"])
    new_scores = np.where(is_kept[:, None], 0, np.nan_to_num(theirs["landmark_scores"]))
    share = new_scores**2 / (old_scores**2 + new_scores**2).clip(1e-12)
    whole = share.mean(1)
    world_share = np.where(np.isnan(ours["world_landmarks"][:, 0, 0]), whole > 0, whole)
    side_share = np.where(np.isnan(old_right), 1, whole * ~is_certain)
    merged = replace(
        old,
        landmarks=_mix(ours["landmarks"], theirs["landmarks"], share[..., None]),
        landmark_scores=_mix(ours["landmark_scores"], theirs["landmark_scores"], share),
        world_landmarks=_mix(
            ours["world_landmarks"], theirs["world_landmarks"], world_share[:, None, None]
        ),
        **side_fields(_mix(old_right, new_right, side_share)),
    )
    angles = np.where(np.isnan(old.knuckle_angle), sure_knuckle_angles(merged), old.knuckle_angle)
    for name, values in replace(merged, knuckle_angle=angles).per_hand().items():
        getattr(labels, name)[wanted] = values
    return labels


def with_missed_hands(rgb: np.ndarray, labels: Hands, detector: Detector) -> Hands:
    """Adds as doubtful what the detector finds on no label, which would be learnt as background."""
    missed = off_the_labels(detector.detect(rgb).boxes, labels.boxes)
    doubted = replace(Sample.from_boxes("", missed), doubtful=np.ones(len(missed), bool))
    return Hands.concatenate([labels, hands_of(doubted)])


def _mix(old: np.ndarray, new: np.ndarray, share: np.ndarray) -> np.ndarray:
    return np.where(share <= 0, old, np.where(np.isnan(old), new, old + share * (new - old)))

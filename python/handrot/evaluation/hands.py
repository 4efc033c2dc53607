"""Scores detected hands against labelled ones."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from handrot import geometry
from handrot.detector import DEFAULT_THRESHOLD
from handrot.evaluation.curves import Curve, plot_curves
from handrot.evaluation.landmarks import PCK_LIMITS, LandmarkMatch, has_landmarks, match_landmarks
from handrot.formats import Sample
from handrot.hands import Hands

MATCH_IOU = 0.5
ANGLE_TOLERANCES = (10, 20, 30)

# The Oxford dataset's own protocol counts only big hands. It drops a detection when this much of
# it lies on a small hand, unless more than half of it lies on a big one.
BIG_AREA = 1500
_ON_SMALL_HAND = 0.35


@dataclass(frozen=True, eq=False)
class Report:
    """The outcome of `evaluate`.

    Attributes:
        curve: Precision and recall on all hands.
        big_curve: The same under Oxford's own protocol; None without big rotated boxes.
        angle_errors: Degrees, for each found hand whose label has a direction.
        landmark_errors: For each labelled point, over its hand's length; infinite if it was missed.
        correct_sides: For each found hand whose label has a side, whether that was named correctly.
    """

    images: int
    hands: int
    curve: Curve
    big_curve: Curve | None
    angle_errors: np.ndarray
    landmark_errors: np.ndarray
    correct_sides: np.ndarray

    def figures(self) -> dict[str, float]:
        """Percentages. Those that the labels cannot give are left out."""
        shares = {"ap": self.curve.ap}
        if self.big_curve is not None:
            shares["ap_big_11pt"] = self.big_curve.ap_11_point
        shares["recall"] = self.curve.max_recall
        if len(self.angle_errors):
            shares |= {f"within_{d}": (self.angle_errors <= d).mean() for d in ANGLE_TOLERANCES}
        if len(self.landmark_errors):
            shares |= {
                f"pck_{limit}": (self.landmark_errors < limit).mean() for limit in PCK_LIMITS
            }
        if len(self.correct_sides):
            shares["side"] = self.correct_sides.mean()
        return {name: 100 * float(share) for name, share in shares.items()}

    def plot(self, path: str | os.PathLike[str], title: str = "") -> None:
        curves = {f"All hands: AP {100 * self.curve.ap:.1f}": self.curve}
        if big := self.big_curve:
            curves[f"Big hands: 11-point AP {100 * big.ap_11_point:.1f}"] = big
        plot_curves(curves, path, title)


def evaluate(samples: Sequence[Sample], detections: Iterable[Hands]) -> Report:
    """Score one `Hands` for each sample. For a full curve, detect with `threshold=0`.

    A detection is right when it overlaps an unclaimed hand at IoU 0.5: envelope against envelope
    for a rotated label, and `tight_xyxy` against an upright one.

    Landmarks and sides are scored on the hands that the default threshold keeps.
    """
    everything, big = _Tally(), _Tally()
    errors, landmark_errors, correct_sides = [], [], []
    gives_landmarks = False
    for sample, hands in zip(samples, detections, strict=True):
        hands = hands[np.argsort(-hands.score, kind="stable")]
        upright = ~np.isnan(sample.upright_xyxy[:, 0])
        wanted = ~sample.doubtful

        iou, cover = _overlaps(hands, sample, upright, pad=0)
        matched = _match(iou * wanted)
        excused = (matched < 0) & (cover[:, sample.doubtful] >= 0.5).any(axis=1)
        everything.add(hands.score[~excused], matched[~excused], wanted)
        errors.append(_angle_errors(hands[matched >= 0], sample, matched[matched >= 0]))
        gives_landmarks |= hands.landmarks is not None
        kept = hands.score >= DEFAULT_THRESHOLD
        match = match_landmarks(sample, hands[kept])
        landmark_errors.append(match.errors[~np.isnan(match.errors)])
        correct_sides.append(_correct_sides(sample, hands[kept], matched[kept], match))

        wanted = wanted & (sample.boxes[:, 2] * sample.boxes[:, 3] > BIG_AREA)
        if wanted.any() and not upright.any():
            iou, cover = _overlaps(
                hands, sample, upright, pad=0.5
            )  # boxes include their last pixel
            on_small = (cover[:, ~wanted] > _ON_SMALL_HAND).any(axis=1)
            counted = ~on_small | (cover[:, wanted] > 0.5).any(axis=1)
            big.add(hands.score[counted], _match(iou[counted] * wanted), wanted)
    if not everything.total:
        raise ValueError("the dataset has no labelled hands to score against")
    big_curve = big.curve() if big.total else None
    return Report(
        len(samples),
        everything.total,
        everything.curve(),
        big_curve,
        np.concatenate(errors),
        np.concatenate(landmark_errors) if gives_landmarks else np.empty(0),
        np.concatenate(correct_sides),
    )


class _Tally:
    def __init__(self) -> None:
        self.scores: list[np.ndarray] = []
        self.hits: list[np.ndarray] = []
        self.total = 0

    def add(self, scores: np.ndarray, matched: np.ndarray, wanted: np.ndarray) -> None:
        self.scores.append(scores)
        self.hits.append(matched >= 0)
        self.total += int(wanted.sum())

    def curve(self) -> Curve:
        return Curve.from_hits(np.concatenate(self.scores), np.concatenate(self.hits), self.total)


def _overlaps(
    hands: Hands, sample: Sample, upright: np.ndarray, pad: float
) -> tuple[np.ndarray, np.ndarray]:
    """IoU, and the share of the detection that lies on the label: (detections, labels) each."""
    found = torch.tensor(hands.boxes, dtype=torch.float64)
    ours = np.where(upright[:, None], hands.tight_xyxy[:, None], geometry.envelope(found)[:, None])
    envelopes = geometry.envelope(torch.tensor(sample.boxes, dtype=torch.float64))
    # `tight_xyxy` ends at the picture's edge, so the label that it meets does too.
    visible = (
        sample.upright_xyxy.clip(0, hands.image_size * 2)
        if hands.image_size
        else sample.upright_xyxy
    )
    theirs = np.where(upright[:, None], visible, envelopes)
    ours, theirs = (xyxy + np.array([-pad, -pad, pad, pad]) for xyxy in (ours, theirs))
    common = _area(np.maximum(ours, theirs)[..., :2], np.minimum(ours, theirs)[..., 2:])
    our_area = np.maximum(_area(ours[..., :2], ours[..., 2:]), 1e-12)
    return common / (our_area + _area(theirs[:, :2], theirs[:, 2:]) - common), common / our_area


def _area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return (high - low).clip(min=0).prod(axis=-1)


def _match(iou: np.ndarray) -> np.ndarray:
    """For each detection in turn, the unclaimed label that it overlaps most, or -1."""
    matched = np.full(len(iou), -1)
    free = np.ones(iou.shape[1], bool)
    for i in np.flatnonzero((iou >= MATCH_IOU).any(axis=1)):
        best = (iou[i] * free).argmax()
        if free[best] and iou[i, best] >= MATCH_IOU:
            matched[i], free[best] = best, False
    return matched


def _angle_errors(hands: Hands, sample: Sample, labels: np.ndarray) -> np.ndarray:
    """A direction that comes from keypoints is compared with `knuckle_angle`, if there is one."""
    from_keypoints = sample.knuckle_angle[labels] == sample.boxes[labels, 4]
    from_keypoints &= ~np.isnan(hands.knuckle_angle)
    difference = (
        np.where(from_keypoints, hands.knuckle_angle, hands.angle) - sample.boxes[labels, 4]
    )
    return np.abs((difference + 180) % 360 - 180)[sample.directed[labels]]


def _correct_sides(
    sample: Sample, hands: Hands, labels_by_box: np.ndarray, by_landmarks: LandmarkMatch
) -> np.ndarray:
    """A label with landmarks is paired by them, and any other by its box."""
    if (right := hands.right) is None:
        return np.empty(0, bool)
    hand_of_label = np.full(len(sample.boxes), -1)
    (paired,) = (labels_by_box >= 0).nonzero()
    hand_of_label[labels_by_box[paired]] = paired
    hand_of_label[has_landmarks(sample)] = by_landmarks.hands
    counted = (hand_of_label >= 0) & ~np.isnan(sample.right)
    named = right[hand_of_label[counted]]  # NaN, for a hand with no side, is wrong either way
    return np.where(sample.right[counted] >= 0.5, named >= 0.5, named < 0.5)

"""Finds the hands of one frame, with the help of the tracks so far."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from handrot.geometry import side_of, wrap_degrees
from handrot.hands import Hands
from handrot.pipeline import Pipeline
from handrot.pipeline.runner import run_steps
from handrot.pipeline.suppress import final_scores
from handrot.tracking.assignment import assign
from handrot.tracking.track import Track

# The refiner learned from proposals, and is unsure of an empty place that a hand has left.
_FOUND_SCORE = 0.7
_SAME_PLACE = 0.5  # of a hand's size
# A hand this close to its expected box was seen as well as from a fresh proposal.
_EXPECTED_SHIFT, _EXPECTED_TURN = 0.15, 15


class Sighting(NamedTuple):
    track: Track | None
    hand: Hands
    support: float
    """The proposer's score."""


class FrameSearch:
    """Use it inside `pipeline.runner.running()`."""

    def __init__(self, pipeline: Pipeline, threshold: float, rgb: np.ndarray, now: float) -> None:
        self._pipeline, self._threshold, self._now = pipeline, threshold, now
        self._batch = pipeline.runner.load(rgb, "rgb")

    def follow(self, tracks: list[Track]) -> list[Sighting]:
        """Without the proposer: every track's hand, or none unless all are where expected."""
        expected, hands, is_found = self._refine(tracks)
        shifts = np.linalg.norm(hands.center - expected[:, :2], axis=1) / side_of(expected)
        turns = abs(wrap_degrees(hands.angle - expected[:, 4]))
        is_sure = is_found & (shifts < _EXPECTED_SHIFT) & (turns < _EXPECTED_TURN)
        is_alone = _same_places(hands.boxes, hands.boxes).sum(1) == 1
        return self._sightings(tracks, hands) if (is_sure & is_alone).all() else []

    def scan(self, tracks: list[Track]) -> tuple[Hands, list[Sighting]]:
        """What `detect` finds, and the same hands with their tracks."""
        hands, proposals = run_steps(self._pipeline.steps(self._threshold), self._batch)
        owners = {index: track for track, index in assign(tracks, hands, self._now).items()}
        supports = proposals.scores.tolist()
        return hands, [Sighting(owners.get(n), hand, supports[n]) for n, hand in enumerate(hands)]

    def recover(self, lost: list[Track], found: Hands) -> tuple[list[Sighting], list[Track]]:
        """The lost hands that the refiner finds, and the tracks whose place is free but empty."""
        _, hands, is_found = self._refine(lost)
        is_free = ~_same_places(hands.boxes, found.boxes).any(1)
        is_free &= ~np.tril(_same_places(hands.boxes, hands.boxes), -1).any(1)
        again = np.flatnonzero(is_free & is_found)
        sightings = self._sightings([lost[n] for n in again], hands[again])
        return sightings, [lost[n] for n in np.flatnonzero(is_free & ~is_found)]

    def _refine(self, tracks: list[Track]) -> tuple[np.ndarray, Hands, np.ndarray]:
        """Each track's expected box, the hand there, and whether it counts as found."""
        expected = np.array([track.expected_box(self._now) for track in tracks])
        supports = np.array([track.support(self._now) for track in tracks], np.float32)
        hands = self._pipeline.refiner.one_pass(self._batch, expected, _one_image(tracks))()
        scores = final_scores(supports, hands.score)
        is_found = (hands.score >= _FOUND_SCORE) & (scores >= self._threshold)
        return expected, replace(hands, score=scores), is_found

    def _sightings(self, tracks: list[Track], hands: Hands) -> list[Sighting]:
        if tracks and self._pipeline.landmarker:
            hands = self._pipeline.landmarker(self._batch, hands, _one_image(tracks))()
        pairs = zip(tracks, hands, strict=True)
        return [Sighting(track, hand, track.support(self._now)) for track, hand in pairs]


def _one_image(tracks: list[Track]) -> np.ndarray:
    return np.zeros(len(tracks), np.int64)


def _same_places(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(boxes[:, None, :2] - others[:, :2], axis=2)
    return gaps < _SAME_PLACE * np.maximum(side_of(boxes)[:, None], side_of(others))

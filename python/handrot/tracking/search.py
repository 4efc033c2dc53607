"""Finds the hands of one frame, with the help of the tracks so far."""

import math
from typing import NamedTuple

import numpy as np

from handrot.arrays import join
from handrot.geometry import as_complex, side_of, wrap_degrees
from handrot.hands import Hands
from handrot.pipeline import Pipeline
from handrot.pipeline.runner import run_steps
from handrot.pipeline.suppress import final_scores
from handrot.tracking.assignment import assign
from handrot.tracking.carry import carry_boxes
from handrot.tracking.track import Track

# The refiner learned from proposals, and is unsure of an empty place that a hand has left.
_FOUND_SCORE = 0.7
_SAME_PLACE = 0.5  # of a hand's size
# A hand this close to its expected box was seen as well as from a fresh proposal.
_EXPECTED_SHIFT, _EXPECTED_TURN = 0.15, 15
_CLEAR_POINTS, _SLOW_SHIFT = 0.5, 0.25  # a mean landmark score, and hand sizes a frame
_PRESENT_LOGIT = 5.0  # the landmark network gives about 10 on a hand, and 2 beside one
_MOST_BENDING = 0.08  # hand sizes; with more, a carried box strays from the refiner's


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
        """Without the proposer: every track's hand, or none unless all are found and apart."""
        sightings = self._follow_landmarks(tracks) if all(map(self._is_plain, tracks)) else []
        followed = {sighting.track for sighting in sightings}
        if rest := [track for track in tracks if track not in followed]:
            hands = self._follow_boxes(rest)
            if hands is None or not _are_apart([*hands, *(each.hand for each in sightings)]):
                return []
            return sightings + self._sightings(rest, hands)
        return sightings if _are_apart([each.hand for each in sightings]) else []

    def scan(self, tracks: list[Track]) -> tuple[Hands, list[Sighting]]:
        """What `detect` finds, and the same hands with their tracks."""
        hands, proposals = run_steps(self._pipeline.steps(self._threshold), self._batch)
        owners = {index: track for track, index in assign(tracks, hands, self._now).items()}
        supports = proposals.scores.tolist()
        return hands, [Sighting(owners.get(n), hand, supports[n]) for n, hand in enumerate(hands)]

    def recover(self, lost: list[Track], found: Hands) -> tuple[list[Sighting], list[Track]]:
        """The lost hands that the refiner finds, and the tracks whose place is free but empty."""
        hands, is_found = self._refine(lost, self._expected(lost))
        is_free = ~_same_places(hands.boxes, found.boxes).any(1)
        is_free &= ~np.tril(_same_places(hands.boxes, hands.boxes), -1).any(1)
        again = np.flatnonzero(is_free & is_found)
        sightings = self._sightings([lost[n] for n in again], hands[again])
        return sightings, [lost[n] for n in np.flatnonzero(is_free & ~is_found)]

    def _expected(self, tracks: list[Track]) -> np.ndarray:
        return np.array([track.expected_box(self._now) for track in tracks])

    def _is_plain(self, track: Track) -> bool:
        """Whether its landmarks are likely to be followed, so that a try is not wasted."""
        scores = track.last.landmark_scores
        return bool(
            scores is not None
            and scores.sum() > _CLEAR_POINTS * scores.size
            and track.last.score >= self._threshold
            and math.hypot(*track.travel(self._now).tolist()) < _SLOW_SHIFT * side_of(track.box)
        )

    def _follow_landmarks(self, tracks: list[Track]) -> list[Sighting]:
        """The hands that the landmark network alone is sure of. They keep their scores."""
        assert self._pipeline.landmarker
        # Smoothed values give a still hand a steadier patch, and so steadier points.
        values = [track.values(track.seen_at) for track in tracks]
        center, size, angle, knuckle_angle, landmarks, scores = (
            np.array([own[name] for own in values])
            for name in ("center", "size", "angle", "knuckle_angle", "landmarks", "score")
        )
        travel = np.array([track.travel(self._now) for track in tracks])
        expected = join(center + travel, size, angle[:, None])
        fields, presence_logit = self._pipeline.landmarker.locate(
            self._batch, join(expected[:, :4], knuckle_angle[:, None]), _one_image(tracks)
        )()
        boxes, bending = carry_boxes(join(center, expected[:, 2:]), landmarks, fields["landmarks"])
        hands = tracks[0].last._replace(
            center=boxes[:, :2], size=boxes[:, 2:4], angle=boxes[:, 4], score=scores, **fields
        )
        is_sure = (presence_logit > _PRESENT_LOGIT) & (bending < _MOST_BENDING)
        (sure,) = (is_sure & _is_as_expected(boxes, expected)).nonzero()
        return [self._sighting(tracks[n], hands[n]) for n in sure.tolist()]

    def _follow_boxes(self, tracks: list[Track]) -> Hands | None:
        """The refiner's hands, if all are near their expected boxes."""
        expected = self._expected(tracks)
        hands, is_found = self._refine(tracks, expected)
        return hands if (is_found & _is_as_expected(hands.boxes, expected)).all() else None

    def _refine(self, tracks: list[Track], boxes: np.ndarray) -> tuple[Hands, np.ndarray]:
        """The hand in each track's box, and whether it counts as found."""
        supports = np.array([track.support(self._now) for track in tracks], np.float32)
        hands = self._pipeline.refiner.one_pass(self._batch, boxes, _one_image(tracks))()
        scores = final_scores(supports, hands.score)
        is_found = (hands.score >= _FOUND_SCORE) & (scores >= self._threshold)
        return hands._replace(score=scores), is_found

    def _sightings(self, tracks: list[Track], hands: Hands) -> list[Sighting]:
        if tracks and self._pipeline.landmarker:
            hands = self._pipeline.landmarker(self._batch, hands, _one_image(tracks))()
        return list(map(self._sighting, tracks, hands))

    def _sighting(self, track: Track, hand: Hands) -> Sighting:
        return Sighting(track, hand, track.support(self._now))


def _one_image(tracks: list[Track]) -> np.ndarray:
    return np.zeros(len(tracks), np.int64)


def _is_as_expected(boxes: np.ndarray, expected: np.ndarray) -> np.ndarray:
    change = boxes - expected
    is_near = np.hypot(change[:, 0], change[:, 1]) < _EXPECTED_SHIFT * side_of(expected)
    return is_near & (abs(wrap_degrees(change[:, 4])) < _EXPECTED_TURN)


def _are_apart(hands: list[Hands]) -> bool:
    if len(hands) == 1:
        return True
    boxes = np.array([hand.boxes for hand in hands])
    return np.count_nonzero(_same_places(boxes, boxes)) == len(boxes)


def _same_places(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    gaps = abs(as_complex(boxes[:, None, :2] - others[:, :2]))
    return gaps < _SAME_PLACE * np.maximum(side_of(boxes)[:, None], side_of(others))

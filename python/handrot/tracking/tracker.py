"""The detector with a memory: the last frame's hands join the next frame's proposals."""

from itertools import count
from typing import Protocol

import numpy as np

from handrot.hands import Hands
from handrot.images import Color, ImageLike, to_rgb
from handrot.pipeline import Pipeline, Search
from handrot.pipeline.propose import Proposals
from handrot.pipeline.suppress import final_scores
from handrot.threads import torch_threads
from handrot.tracking.stillness import has_moved, thumbnails
from handrot.tracking.track import HELD_FRAMES, REMEMBERED_FRAMES, Track

_SUPPORT_KEPT_A_FRAME = 0.93
# The refiner learned from proposals, and is unsure of an empty place that a hand has left.
_LEAST_SCORE_FROM_MEMORY = 0.7
# How far from its expected place a hand is still the same, in hand sizes. A hand is mostly lost in
# the blur of a quick move, so the reach grows for a few frames.
_REACH, _REACH_A_MISSED_FRAME, _LONGEST_REACH = 1.5, 0.5, 3.5


class PipelineSource(Protocol):
    """A pipeline and the settings to run it with. A `Detector` is one."""

    search: Search
    max_hands: int | None

    @property
    def threshold(self) -> float: ...

    def pipeline(self) -> Pipeline: ...


class Tracker:
    """Give it the frames of one video in order. `Detector.track` does so for you."""

    def __init__(self, detector: PipelineSource) -> None:
        self._detector = detector
        self._tracks: list[Track] = []
        self._identities = count(1)
        self._frame = 0
        self._shape: tuple[int, ...] = ()

    def update(self, image: ImageLike, seconds: float | None = None, color: Color = "rgb") -> Hands:
        """The smoothed hands of the next frame, with their `track_id`."""
        rgb = to_rgb(image, color)
        if rgb.shape != self._shape:
            self._tracks, self._shape = [], rgb.shape
        poses, scores, supports = self._look(rgb)
        with torch_threads(1):
            self._check_stillness(rgb)
        self._assign(poses, scores, supports)
        shown = [track for track in self._tracks if track.is_shown]
        shown = sorted(shown, key=lambda track: -track.score)[: self._detector.max_hands]
        smoothed = np.array([track.pose for track in shown]).reshape(-1, 6)
        self._frame += 1
        return Hands.from_boxes(
            smoothed[:, :5],
            [track.score for track in shown],
            smoothed[:, 5],
            track_id=np.array([track.identity for track in shown], np.int64),
            frame=self._frame - 1,
            seconds=seconds,
        )

    def _look(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """This frame's poses, their final scores, and their proposals' scores."""
        detector, pipeline = self._detector, self._detector.pipeline()
        followed = [track for track in self._tracks if track.is_shown]
        for track in followed:
            track.support *= _SUPPORT_KEPT_A_FRAME
        rows = np.array([[*t.expected_box(), t.support] for t in followed], np.float32)
        remembered = rows.reshape(-1, 6)
        proposals = Proposals.of_one_image(remembered[:, :5], remembered[:, 5])
        all_is_well = followed and not any(track.missed_frames for track in followed)
        with pipeline.runner.running():
            batch = pipeline.runner.load(rgb, "rgb")
            if not all_is_well or self._frame % detector.search.preset.frames_a_scan == 0:
                fresh = pipeline.propose(detector.threshold, batch)()
                proposals = Proposals(*map(np.concatenate, zip(fresh, proposals, strict=True)))
            hands, sources = pipeline.refine(detector.threshold, batch, proposals)()
        is_fresh = ~np.isin(sources.scores, remembered[:, 5])
        kept = is_fresh | (hands.score >= final_scores(sources.scores, _LEAST_SCORE_FROM_MEMORY))
        poses = np.column_stack([hands.boxes, hands.knuckle_angle]).astype(float)
        return poses[kept], hands.score[kept], sources.scores[kept]

    def _check_stillness(self, rgb: np.ndarray) -> None:
        watched = [(t, *t.reference) for t in self._tracks if t.reference is not None]
        if watched:
            tracks, boxes, before = zip(*watched, strict=True)
            moved = has_moved(np.array(before), thumbnails(rgb, np.array(boxes)))
            for track, is_moving in zip(tracks, moved, strict=True):
                track.still_frames = 0 if is_moving else track.still_frames + 1
        if moving := [track for track in self._tracks if track.still_frames == 0]:
            places = np.array([track.expected_box() for track in moving])
            for track, box, view in zip(moving, places, thumbnails(rgb, places), strict=True):
                track.reference = box, view

    def _assign(self, poses: np.ndarray, scores: np.ndarray, supports: np.ndarray) -> None:
        matches = _match(self._tracks, poses)
        for index, track in enumerate(self._tracks):
            if (found := matches.get(index)) is None:
                track.miss()
            else:
                track.observe(poses[found], scores[found], supports[found])
        self._tracks = [t for t in self._tracks if t.missed_frames <= REMEMBERED_FRAMES]
        for found in sorted(set(range(len(poses))) - set(matches.values())):
            # The remembered box and a fresh one can both outlast suppression on a blurred hand.
            if not any(track.covers(poses[found]) for track in self._tracks):
                identity = next(self._identities)
                self._tracks.append(Track(identity, poses[found], scores[found], supports[found]))


def _match(tracks: list[Track], poses: np.ndarray) -> dict[int, int]:
    """The index of each track's pose, nearest pairs first."""
    if not tracks:
        return {}
    expected = np.array([track.expected_box() for track in tracks])[:, None]
    old, new = np.sqrt(expected[..., 2] * expected[..., 3]), np.sqrt(poses[:, 2] * poses[:, 3])
    distance = np.hypot(expected[..., 0] - poses[:, 0], expected[..., 1] - poses[:, 1]) / old
    distance += np.abs(np.log(new / old))
    unlike = (1 - np.cos(np.radians(expected[..., 4] - poses[:, 4]))) * 0.25
    missed = np.array([[track.missed_frames] for track in tracks])
    reach = np.minimum(_REACH + _REACH_A_MISSED_FRAME * missed, _LONGEST_REACH)
    candidates = np.argwhere(distance < reach)
    cost = (distance + unlike + 0.5 * (missed > HELD_FRAMES))[tuple(candidates.T)]
    matches: dict[int, int] = {}
    for track, found in candidates[cost.argsort(kind="stable")].tolist():
        if track not in matches and found not in matches.values():
            matches[track] = found
    return matches

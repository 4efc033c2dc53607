"""The detector with a memory: the last frame's hands join the next frame's proposals."""

from itertools import count
from typing import TYPE_CHECKING

import numpy as np
import torch

from handrot.channel_order import propose_in_better_order, swap_red_blue
from handrot.hands import Hands
from handrot.images import Color, ImageLike, to_rgb
from handrot.proposals import Proposals
from handrot.refinement import final_scores
from handrot.threads import torch_threads
from handrot.tracking.stillness import has_moved, thumbnails
from handrot.tracking.track import HELD_FRAMES, REMEMBERED_FRAMES, Track

if TYPE_CHECKING:
    from handrot.detector import Detector

_SUPPORT_KEPT_A_FRAME = 0.93
# The second stage learned from proposals, and is unsure of an empty place that a hand has left.
_LEAST_SCORE_FROM_MEMORY = 0.7
# How far from its expected place a hand is still the same, in hand sizes. A hand is mostly lost in
# the blur of a quick move, so the reach grows for a few frames.
_REACH, _REACH_A_MISSED_FRAME, _LONGEST_REACH = 1.5, 0.5, 3.5


class Tracker:
    """Give it the frames of one video in order. `Detector.track` does so for you."""

    def __init__(self, detector: "Detector") -> None:
        self._detector = detector
        self._tracks: list[Track] = []
        self._identities = count(1)
        self._frame = 0
        self._swaps_red_blue = False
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
        detector, backend = self._detector, self._detector.backend
        rgb = swap_red_blue(rgb) if self._swaps_red_blue else rgb
        followed = [track for track in self._tracks if track.is_shown]
        for track in followed:
            track.support *= _SUPPORT_KEPT_A_FRAME
        rows = np.array([[*t.expected_box(), t.support] for t in followed], np.float32)
        remembered = torch.from_numpy(rows.reshape(-1, 6))
        proposals = Proposals(remembered[:, :5], remembered[:, 5])
        all_is_well = followed and not any(track.missed_frames for track in followed)
        if not all_is_well or self._frame % detector.search.preset.frames_a_scan == 0:
            rgb, fresh = self._scan(rgb)
            fresh = fresh.at_least(detector.threshold**2)
            proposals = Proposals(*map(torch.cat, zip(fresh, proposals, strict=True)))
        found, sources = backend.judge(backend.load(rgb, "rgb"), proposals)
        scores, supports = found.scores, proposals.scores.numpy()[sources]
        is_fresh = sources < len(proposals.scores) - len(followed)
        is_sure = scores >= final_scores(supports, _LEAST_SCORE_FROM_MEMORY)
        kept = (scores >= detector.threshold) & (is_fresh | is_sure)
        poses = np.column_stack([found.boxes, found.knuckle_angles]).astype(float)
        return poses[kept], scores[kept], supports[kept]

    def _scan(self, rgb: np.ndarray) -> tuple[np.ndarray, Proposals]:
        """The channel order that wins here also serves the frames up to the next scan."""
        backend = self._detector.backend

        def propose(frame: np.ndarray) -> Proposals:
            return backend.propose(backend.load(frame, "rgb"))

        if not self._detector.search.doubts_channel_order:
            return rgb, propose(rgb)
        better, proposals = propose_in_better_order(propose, rgb)
        self._swaps_red_blue ^= better is not rgb
        return better, proposals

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

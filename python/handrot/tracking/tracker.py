"""The detector with a memory: each hand keeps its id, and is looked for where it was."""

import math
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np

from handrot.arrays import sigmoid
from handrot.geometry import side_of, wrap_degrees
from handrot.hands import FIELDS, Hands, side_fields
from handrot.images import Color, ImageLike, to_rgb
from handrot.pipeline import Pipeline, Search
from handrot.pipeline.runner import Batch, run_steps
from handrot.pipeline.suppress import final_scores
from handrot.threads import torch_threads
from handrot.tracking.assignment import assign
from handrot.tracking.cuts import View
from handrot.tracking.motion import motion_between, thumbnails
from handrot.tracking.track import Track

DEFAULT_FPS = 30.0
HELD_SECONDS, REMEMBERED_SECONDS = 0.11, 2.0
_HIDDEN_SECONDS = 5.0  # while there are other hands, behind which it may be
_SEARCHED_SECONDS = 0.21  # for which a lost hand is looked for at its expected place
# The refiner learned from proposals, and is unsure of an empty place that a hand has left.
_FOUND_SCORE, _HELD_SCORE = 0.7, 0.4
_SAME_PLACE = 0.5  # of a hand's size
# A hand this close to its expected box was seen as well as from a fresh proposal.
_EXPECTED_SHIFT, _EXPECTED_TURN = 0.15, 15


class PipelineSource(Protocol):
    """A pipeline and the settings to run it with. A `Detector` is one."""

    search: Search
    max_hands: int | None

    @property
    def threshold(self) -> float: ...

    def pipeline(self) -> Pipeline: ...


class _Sighting(NamedTuple):
    track: Track | None
    hand: Hands
    support: float


class Tracker:
    """Give it the frames of one video in order. `Detector.track` does so for you.

    Args:
        smoothing: 0 gives each frame's own values, and more than 1 is steadier but lags more.
        fps: the frame rate to assume for frames that come without a time.
    """

    def __init__(
        self, detector: PipelineSource, smoothing: float = 1.0, fps: float = DEFAULT_FPS
    ) -> None:
        if not 0 <= smoothing < math.inf:
            raise ValueError(f"smoothing must be a finite number of 0 or more, got {smoothing}")
        if not 0 < fps < math.inf:
            raise ValueError(f"fps must be a positive number, got {fps}")
        self._detector, self._smoothing, self._fps = detector, float(smoothing), float(fps)
        self._tracks: list[Track] = []
        self._identities = count(1)
        self._frame = 0
        self._shape: tuple[int, ...] = ()
        self._seconds: float | None = None
        self._now = 0.0
        """A clock that only goes forward, whatever times the frames state."""
        self._nothing: Hands
        """No hands, with the fields that the pipeline gives."""

    def update(self, image: ImageLike, seconds: float | None = None, color: Color = "rgb") -> Hands:
        """The smoothed hands of the next frame, with their `track_id` and `seen`."""
        if seconds is not None and not math.isfinite(seconds):
            raise ValueError(f"seconds must be a finite number or None, got {seconds}")
        rgb = to_rgb(image, color)
        if rgb.shape != self._shape:
            self._tracks, self._shape = [], rgb.shape
        before, view = self._now, View(rgb)
        self._advance(seconds)
        is_busy = any(self._away(track) < REMEMBERED_SECONDS for track in self._tracks)
        memory = _HIDDEN_SECONDS if is_busy else REMEMBERED_SECONDS
        self._tracks = [t for t in self._tracks if t.seen_at == before or self._away(t) < memory]
        in_scene = [track for track in self._tracks if view.continues(track.view)]
        pipeline = self._detector.pipeline()
        with pipeline.runner.running():
            sightings, held = self._look(
                pipeline, pipeline.runner.load(rgb, "rgb"), in_scene, before
            )
        with torch_threads(1):
            seen = self._observe(rgb, view, sightings)
        self._frame += 1
        return self._report(seen + held, seconds)

    def _advance(self, seconds: float | None) -> None:
        elapsed = 0.0 if seconds is None or self._seconds is None else seconds - self._seconds
        self._now += float(elapsed) if elapsed > 1e-6 else 1 / self._fps
        self._seconds = seconds

    def _away(self, track: Track) -> float:
        return self._now - track.seen_at

    def _look(
        self, pipeline: Pipeline, batch: Batch, tracks: list[Track], before: float
    ) -> tuple[list[_Sighting], list[Track]]:
        """The hands that are found, and the tracks to hold although theirs is not."""
        recent = [track for track in tracks if self._away(track) < _SEARCHED_SECONDS]
        is_due = self._frame % self._detector.search.preset.frames_a_scan == 0
        if self._smoothing and not is_due and recent and all(t.seen_at == before for t in recent):
            expected, refined, is_found = self._refine(pipeline, batch, recent)
            if is_found.all() and _is_as_expected(expected, refined) and not _is_crowded(refined):
                return self._sightings(pipeline, batch, recent, refined), []

        found = run_steps(pipeline.steps(self._detector.threshold), batch)
        self._nothing = found.hands[:0]
        matches = assign(tracks, found.hands, self._now)
        owners = {index: track for track, index in matches.items()}
        sightings = [
            _Sighting(owners.get(index), hand, float(found.proposals.scores[index]))
            for index, hand in enumerate(found.hands)
        ]
        lost = [track for track in recent if track not in matches and track.sightings > 1]
        if not lost:
            return sightings, []
        expected, refined, is_found = self._refine(pipeline, batch, lost)
        is_free = ~_same_places(refined.boxes, found.hands.boxes).any(1)
        is_free &= ~np.tril(_same_places(refined.boxes, refined.boxes), -1).any(1)
        is_held = is_free & ~is_found & (refined.score > _HELD_SCORE)
        if len(again := np.flatnonzero(is_free & is_found)):
            sightings += self._sightings(pipeline, batch, [lost[n] for n in again], refined[again])
        held = [lost[n] for n in np.flatnonzero(is_held)]
        return sightings, [track for track in held if self._away(track) < HELD_SECONDS]

    def _refine(
        self, pipeline: Pipeline, batch: Batch, tracks: list[Track]
    ) -> tuple[np.ndarray, Hands, np.ndarray]:
        """Each track's expected box, the refiner's hand there, and whether it counts as found."""
        expected = np.array([track.expected_box(self._now) for track in tracks])
        refined = pipeline.refiner.one_pass(batch, expected, np.zeros(len(tracks), np.int64))()
        scores = final_scores(self._supports(tracks), refined.score)
        is_found = (refined.score >= _FOUND_SCORE) & (scores >= self._detector.threshold)
        return expected, refined, is_found

    def _supports(self, tracks: list[Track]) -> np.ndarray:
        return np.array([track.support(self._now) for track in tracks], np.float32)

    def _sightings(
        self, pipeline: Pipeline, batch: Batch, tracks: list[Track], refined: Hands
    ) -> list[_Sighting]:
        supports = self._supports(tracks)
        hands = replace(refined, score=final_scores(supports, refined.score))
        if pipeline.landmarker:
            hands = pipeline.landmarker(batch, hands, np.zeros(len(hands), np.int64))()
        return list(map(_Sighting, tracks, hands, supports.tolist()))

    def _observe(self, rgb: np.ndarray, view: View, sightings: list[_Sighting]) -> list[Track]:
        """Updates or starts each sighting's track."""
        references = {t: t.reference for t, *_ in sightings if t and t.reference}
        motions = {}
        if references:
            boxes, before = map(np.array, zip(*references.values(), strict=True))
            shifts = motion_between(before, thumbnails(rgb, boxes))
            motions = dict(zip(references, shifts.tolist(), strict=True))
        seen = []
        for track, hand, support in sightings:
            if track:
                track.observe(
                    hand, support, view, self._now, motions.get(track, 0), self._smoothing
                )
            else:
                track = Track(next(self._identities), hand, support, view, self._now)
                self._tracks.append(track)
            seen.append(track)
        # A still hand keeps its reference, so that slow motion adds up until it shows.
        moved = [track for track in seen if self._smoothing and motions.get(track) != 0]
        if moved:
            boxes = np.array([track.last.boxes for track in moved])
            for track, box, thumbnail in zip(moved, boxes, thumbnails(rgb, boxes), strict=True):
                track.reference = box, thumbnail
        return seen

    def _report(self, tracks: list[Track], seconds: float | None) -> Hands:
        tracks = sorted(tracks, key=lambda t: -t.values(t.seen_at)["score"])
        tracks = tracks[: self._detector.max_hands]
        rows = [track.values(self._now) for track in tracks]
        columns: dict[str, Any] = {
            name: np.array([row[name] for row in rows], empty.dtype).reshape(
                -1, *FIELDS[name].shape
            )
            for name, empty in self._nothing.per_hand().items()
        }
        if "side" in columns:
            columns |= side_fields(sigmoid(np.array([track.steady_side_logit for track in tracks])))
        return Hands(
            **columns,
            track_id=np.array([track.identity for track in tracks], np.int64),
            seen=np.array([track.seen_at == self._now for track in tracks], bool),
            frame=self._frame - 1,
            seconds=seconds,
            image_size=(self._shape[1], self._shape[0]),
        )


def _same_places(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    gaps = np.linalg.norm(boxes[:, None, :2] - others[:, :2], axis=2)
    return gaps < _SAME_PLACE * np.maximum(side_of(boxes)[:, None], side_of(others))


def _is_crowded(hands: Hands) -> bool:
    return _same_places(hands.boxes, hands.boxes).sum() > len(hands)


def _is_as_expected(expected: np.ndarray, hands: Hands) -> bool:
    shifts = np.linalg.norm(hands.center - expected[:, :2], axis=1) / side_of(expected)
    turns = abs(wrap_degrees(hands.angle - expected[:, 4]))
    return bool((shifts < _EXPECTED_SHIFT).all() and (turns < _EXPECTED_TURN).all())

"""The detector with a memory: each hand keeps its id, and is looked for where it was."""

import math
from itertools import compress, count
from typing import Any, Protocol

import numpy as np

from handrot.arrays import sigmoid
from handrot.hands import Hands, side_fields
from handrot.images import Color, ImageLike, to_rgb
from handrot.pipeline import Pipeline, Search
from handrot.threads import torch_threads
from handrot.tracking.cuts import View
from handrot.tracking.motion import motion_between, resembles, thumbnails
from handrot.tracking.search import FrameSearch, Sighting
from handrot.tracking.track import Track

DEFAULT_FPS = 30.0
HELD_SECONDS, REMEMBERED_SECONDS = 0.11, 2.0
_HIDDEN_SECONDS = 5.0  # while there are other hands, behind which it may be
_SEARCHED_SECONDS = 0.21  # for which a lost hand is looked for at its expected place


class PipelineSource(Protocol):
    """A pipeline and the settings to run it with. A `Detector` is one."""

    search: Search
    max_hands: int | None

    @property
    def threshold(self) -> float: ...

    def pipeline(self) -> Pipeline: ...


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
        self._frame = self._next_scan = 0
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
        sightings, missing = self._search(rgb, in_scene, before)
        with torch_threads(1):
            shown = self._observe(rgb, view, sightings) + self._held(rgb, missing)
        self._frame += 1
        return self._report(shown, seconds)

    def _advance(self, seconds: float | None) -> None:
        elapsed = 0.0 if seconds is None or self._seconds is None else seconds - self._seconds
        self._now += float(elapsed) if elapsed > 1e-6 else 1 / self._fps
        self._seconds = seconds

    def _away(self, track: Track) -> float:
        return self._now - track.seen_at

    def _search(
        self, rgb: np.ndarray, tracks: list[Track], before: float
    ) -> tuple[list[Sighting], list[Track]]:
        """The hands that are found, and the tracks whose hand has just gone missing."""
        detector, pipeline = self._detector, self._detector.pipeline()
        recent = [track for track in tracks if self._away(track) < _SEARCHED_SECONDS]
        is_due = not self._smoothing or self._frame >= self._next_scan
        may_follow = not is_due and recent and all(track.seen_at == before for track in recent)
        with pipeline.runner.running():
            search = FrameSearch(pipeline, detector.threshold, rgb, self._now)
            if may_follow and (sightings := search.follow(recent)):
                return sightings, []
            found, sightings = search.scan(tracks)
            self._next_scan = self._frame + detector.search.preset.frames_a_scan
            self._nothing, matched = found[:0], {sighting.track for sighting in sightings}
            lost = [track for track in recent if track not in matched and track.sightings > 1]
            recovered, missing = search.recover(lost, found) if lost else ([], [])
        return sightings + recovered, missing

    def _held(self, rgb: np.ndarray, missing: list[Track]) -> list[Track]:
        """The tracks whose hand is still there, to judge by the pixels."""
        tracks = [track for track in missing if self._away(track) < HELD_SECONDS]
        if not tracks:
            return []
        now = thumbnails(rgb, np.array([track.expected_box(self._now) for track in tracks]))
        return list(compress(tracks, resembles(np.array([t.thumbnail for t in tracks]), now)))

    def _observe(self, rgb: np.ndarray, view: View, sightings: list[Sighting]) -> list[Track]:
        """Updates or starts each sighting's track."""
        if not sightings:
            return []
        known = [sighting.track for sighting in sightings if sighting.track]
        boxes = [sighting.hand.boxes for sighting in sightings]
        pixels = thumbnails(rgb, np.array(boxes + [track.thumbnail_box for track in known]))
        motions: dict[Track, float] = {}
        if known:
            before, after = np.array([track.thumbnail for track in known]), pixels[len(boxes) :]
            motions = dict(zip(known, motion_between(before, after).tolist(), strict=True))
        seen = []
        for (track, hand, support), thumbnail in zip(sightings, pixels, strict=False):
            if track:
                track.observe(hand, support, view, self._now, motions[track], self._smoothing)
            else:
                track = Track(next(self._identities), hand, support, view, self._now)
                self._tracks.append(track)
            # A still hand keeps its thumbnail, so that slow motion adds up until it shows.
            if motions.get(track) != 0:
                track.thumbnail_box, track.thumbnail = track.box, thumbnail
            seen.append(track)
        return seen

    def _report(self, tracks: list[Track], seconds: float | None) -> Hands:
        tracks = sorted(tracks, key=lambda t: -t.values(t.seen_at)["score"])
        tracks = tracks[: self._detector.max_hands]
        rows = [track.values(self._now) for track in tracks]
        columns: dict[str, Any] = {
            name: np.array([row[name] for row in rows], empty.dtype) if rows else empty
            for name, empty in self._nothing.per_hand().items()
        }
        if "side" in columns:
            columns |= side_fields(sigmoid(np.array([track.steady_side_logit for track in tracks])))
        return self._nothing._replace(
            **columns,
            track_id=np.array([track.identity for track in tracks], np.int64),
            seen=np.array([track.seen_at == self._now for track in tracks], bool),
            frame=self._frame - 1,
            seconds=seconds,
            image_size=(self._shape[1], self._shape[0]),
        )

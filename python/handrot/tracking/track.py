"""One hand over time. A pose is cx, cy, w, h, angle and knuckle angle."""

import math

import numpy as np

from handrot.geometry import wrap_degrees

HELD_FRAMES = 3
REMEMBERED_FRAMES = 15

_CONFIRMING_SIGHTINGS = 2
_FOLLOWING = np.array([0.8, 0.8, 0.5, 0.5, 0.7, 0.7])
_SETTLING_FRAMES = 5
_JUMP_DEGREES = 45
_DOUBTED_JUMPS = 1
_FASTEST_TURN = 40  # degrees a frame, which at 30 frames a second is over three turns a second
_SAME_PLACE = 0.3  # of the hand's size
_PLAIN_SHIFT = 0.5  # of the hand's size: too much to be noise, whatever the pixels say


class Track:
    def __init__(self, identity: int, pose: np.ndarray, score: float, support: float) -> None:
        self.identity, self.pose, self.score = identity, pose.copy(), score
        self.support = support
        """The proposer's score when it last saw this hand, fading since."""
        self.missed_frames = 0
        self.still_frames = 0
        self.reference: tuple[np.ndarray, np.ndarray] | None = None
        """The box in which the hand last moved, and its thumbnail then."""
        self._seen, self._velocity = pose.copy(), np.zeros(2)
        self._sightings, self._jumps = 1, 0

    @property
    def is_shown(self) -> bool:
        """A lost hand is held briefly, unless it was only ever a flicker."""
        held = HELD_FRAMES if self._sightings >= _CONFIRMING_SIGHTINGS else 0
        return self.missed_frames <= held

    def covers(self, pose: np.ndarray) -> bool:
        """Whether this hand is in view, with its centre where that pose has its own."""
        reach = _SAME_PLACE * math.sqrt(self._seen[2] * self._seen[3])
        return not self.missed_frames and math.dist(pose[:2], self._seen[:2]) < reach

    def expected_box(self) -> np.ndarray:
        box = self.pose[:5].copy()
        box[:2] = self._seen[:2] + self._velocity
        return box

    def miss(self) -> None:
        self.missed_frames += 1
        self._velocity *= 0.5
        self._seen[:2] += self._velocity
        if self.still_frames == 0:
            self.pose[:2] += self._velocity

    def observe(self, pose: np.ndarray, score: float, support: float) -> None:
        if not self.is_shown:
            self.pose, self._seen, self.still_frames = pose.copy(), pose.copy(), 0
        change = pose - self.pose
        change[4:] = wrap_degrees(change[4:])
        self._jumps = self._jumps + 1 if abs(change[4]) > _JUMP_DEGREES else 0
        if 0 < self._jumps <= _DOUBTED_JUMPS:
            change[2:] = 0
        if math.hypot(*change[:2]) > _PLAIN_SHIFT * math.sqrt(pose[2] * pose[3]):
            self.still_frames = 0
        if self.still_frames < _SETTLING_FRAMES:
            # The mean of what was seen since the hand came to rest.
            change *= _FOLLOWING / (1 + self.still_frames * _FOLLOWING)
            change[4:] = change[4:].clip(-_FASTEST_TURN, _FASTEST_TURN)
            self.pose += change
        self._velocity += 0.5 * (pose[:2] - self._seen[:2] - self._velocity)
        self._seen, self.score, self.support = pose.copy(), score, support
        self.missed_frames = 0
        self._sightings += 1

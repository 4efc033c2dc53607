"""One hand over time."""

import math
from typing import Any

import numpy as np

from handrot.fields import POINT
from handrot.geometry import as_complex, wrap_degrees
from handrot.hands import FIELDS, Hands
from handrot.tracking.cuts import View

_SMOOTHED = [name for name, field in FIELDS.items() if field.kind.smoothed]
_NOISE = 0.004  # hand lengths; about the most that the filter lags by, at a smoothing of 1
_STILL_SECONDS = 1.0  # the span over which a still hand is averaged, at a smoothing of 1
_LEAST_WEIGHT = 0.02  # of the past, below which blending it in is not worth the time
_OUTLIER_DEGREES, _OUTLIER_SHIFT = 40, 0.2
_VELOCITY_SECONDS, _COASTING_SECONDS = 0.1, 0.4
_SIDE_SECONDS, _SURE_SIDE_LOGIT, _SIDE_CHANGE_LOGIT = 2.0, 4.0, 0.7
_SUPPORT_HALF_LIFE = 0.35  # seconds


class Track:
    """A Kalman filter with one variance for all of a hand's values, and measured process noise."""

    def __init__(self, identity: int, hand: Hands, support: float, view: View, now: float) -> None:
        self.identity, self.last, self.view, self.seen_at = identity, hand, view, now
        self.box = hand.boxes
        """Of `last`, as it was seen and not smoothed."""
        self.thumbnail_box: np.ndarray
        self.thumbnail: np.ndarray
        """The pixels of the box in which the hand last moved. The tracker sets both."""
        self.sightings = 1
        self.side_logit = _side_logit(hand)
        self._side_sign = math.copysign(1, self.side_logit)
        self._values: dict[str, Any] = hand.per_hand()
        self._weight = 1.0
        """The inverse of the variance: how many sightings the values are worth."""
        self._velocity = np.zeros(2, np.float32)
        self._support, self._supported_at = support, now

    @property
    def steady_side_logit(self) -> float:
        """The side that was reported stays, as a toss-up, until the other is clearly likelier."""
        return self._side_sign * max(self._side_sign * self.side_logit, 1e-3)

    def support(self, now: float) -> float:
        """The proposer's score when it last saw this hand, fading since."""
        return self._support * 0.5 ** ((now - self._supported_at) / _SUPPORT_HALF_LIFE)

    def expected_box(self, now: float) -> np.ndarray:
        box = self.box.copy()
        box[:2] += self.travel(now)
        return box

    def values(self, now: float) -> dict[str, Any]:
        """The per-hand fields. A hand that was not seen just now goes on at its last velocity."""
        if now == self.seen_at:
            return self._values
        travel = self.travel(now)
        return {
            name: value + travel if FIELDS[name].kind is POINT else value
            for name, value in self._values.items()
        }

    def observe(
        self, hand: Hands, support: float, view: View, now: float, motion: float, smoothing: float
    ) -> None:
        elapsed, start = now - self.seen_at, self._values["center"]
        self._filter(hand, elapsed, motion, smoothing)
        velocity = (self._values["center"] - start) / np.float32(elapsed)
        share = 1 if self.sightings == 1 else 1 - math.exp(-elapsed / _VELOCITY_SECONDS)
        self._velocity += share * (velocity - self._velocity)
        self.sightings += 1
        share = max(1 / self.sightings, min(elapsed, 0.1) / _SIDE_SECONDS)
        self.side_logit += share * (_side_logit(hand) - self.side_logit)
        if self._side_sign * self.side_logit < -_SIDE_CHANGE_LOGIT:
            self._side_sign *= -1
        self.last, self.box, self.view, self.seen_at = hand, hand.boxes, view, now
        self._support, self._supported_at = support, now

    def _filter(self, hand: Hands, elapsed: float, motion: float, smoothing: float) -> None:
        drift = (motion / _NOISE) ** 2 + (elapsed / _STILL_SECONDS) ** 2
        weight = 1 / (1 / self._weight + drift / smoothing**2) if smoothing else 0
        new = hand.per_hand()
        if weight < _LEAST_WEIGHT:
            self._values, self._weight = new, 1
            return
        # The mean of two readings of an ambiguous hand is neither, so they are put to a vote.
        is_outlier = self._is_outlier(new)
        if is_outlier and weight > 1.5:
            self._weight = weight - 1
            return
        self._weight = 1 if is_outlier else weight + 1
        if self._weight > 1:
            for name in _SMOOTHED:
                if name in new:
                    blend = FIELDS[name].kind.blend
                    new[name] = blend(self._values[name], new[name], 1 / self._weight)
        self._values = new

    def _is_outlier(self, new: dict[str, Any]) -> bool:
        old, points = self._values, "landmarks" if "landmarks" in new else "center"
        gaps = abs(as_complex(new[points] - old[points]))
        shift = gaps.sum() / (gaps.size * max(new["size"].tolist()))
        turn = abs(wrap_degrees(float(new["angle"] - old["angle"])))
        return shift > _OUTLIER_SHIFT or turn > _OUTLIER_DEGREES

    def travel(self, now: float) -> np.ndarray:
        return self._velocity * min(now - self.seen_at, _COASTING_SECONDS)


def _side_logit(hand: Hands) -> float:
    if hand.side_score is None:
        return 0.0
    sure = min(float(hand.side_score), 1 / (1 + math.exp(-_SURE_SIDE_LOGIT)))
    return math.log(sure / (1 - sure)) * (1 if hand.side == "right" else -1)

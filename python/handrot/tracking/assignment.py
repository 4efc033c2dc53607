"""Which track each of a frame's hands continues."""

from collections.abc import Sequence

import numpy as np

from handrot.geometry import as_complex, side_of
from handrot.hands import Hands
from handrot.tracking.track import Track

# A cost counts hand sizes from the expected place. A hand is mostly lost in the blur of a quick
# move, so distance counts for less the longer it was away.
_NEW_TRACK_COST = 3.5
_YOUTH_COST = 0.7  # so that a stray second box does not take a hand from its track
_STOPPING_COST = 0.7  # of a hand that is still where it was, and not where it was going
_DOUBLING_SECONDS, _WIDEST_SPREAD = 0.15, 4.0
_SIZE_COST, _TURN_COST, _SHAPE_COST, _SIDE_COST, _ABSENCE_COST = 1.0, 0.25, 0.8, 1.5, 0.6


def assign(tracks: Sequence[Track], hands: Hands, now: float) -> dict[Track, int]:
    """The index of each track's hand, in the pairing with the least total cost."""
    if not (tracks and len(hands)):
        return {}
    from scipy.optimize import linear_sum_assignment  # slow to import

    costs = _costs(tracks, hands, now)
    is_near = costs < _NEW_TRACK_COST
    costs += _YOUTH_COST / np.array([[track.sightings] for track in tracks])
    rows, columns = linear_sum_assignment(np.where(is_near, costs, _NEW_TRACK_COST + _YOUTH_COST))
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return {tracks[row]: column for row, column in pairs if is_near[row, column]}


def _costs(tracks: Sequence[Track], hands: Hands, now: float) -> np.ndarray:
    expected = np.array([track.expected_box(now) for track in tracks])[:, None]
    away = np.array([[now - track.seen_at] for track in tracks])
    spread = np.minimum(1 + away / _DOUBLING_SECONDS, _WIDEST_SPREAD)
    old, new = side_of(expected), side_of(hands.boxes)
    last, centers = np.array([track.last.center for track in tracks]), as_complex(hands.center)
    size = np.maximum(old, new)
    costs = np.minimum(
        abs(as_complex(expected[..., :2]) - centers) / size,
        abs(as_complex(last)[:, None] - centers) / size + _STOPPING_COST,
    )
    costs += _TURN_COST * (1 - np.cos(np.radians(expected[..., 4] - hands.angle)))
    if hands.landmarks is not None:
        shapes = _shapes(np.array([track.last.landmarks for track in tracks]))[:, None]
        costs += _SHAPE_COST * abs(shapes - _shapes(hands.landmarks)).mean(2)
    costs = costs / spread + _SIZE_COST * abs(np.log(new / old))
    if hands.right is not None:
        leanings = np.tanh(np.array([[track.side_logit / 2] for track in tracks]))
        costs += _SIDE_COST * (1 - leanings * (2 * hands.right - 1)) / 2
    return costs + _ABSENCE_COST * (spread - spread.min()) / (_WIDEST_SPREAD - 1)


def _shapes(landmarks: np.ndarray) -> np.ndarray:
    """The points about their centre, in hand lengths."""
    lengths = (landmarks.max(1) - landmarks.min(1)).max(1) + 1e-6
    points = as_complex(landmarks)
    return (points - points.mean(1, keepdims=True)) / lengths[:, None]

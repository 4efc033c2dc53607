"""Two hands beside each other are mostly one person's, so a clear side settles an unclear one."""

from handrot.arrays import Array, library_of
from handrot.hands import side_fields
from handrot.pipeline.presets import DEFAULT_THRESHOLD
from handrot.pipeline.suppress import Found

# From Oxford's training split: how often two close hands are a left and a right one, and the
# distance in hand lengths at which little of that is left.
_OPPOSITE_SHARE, _REACH = 0.9, 10
_SIZE_RATIO = 2


def with_paired_sides(found: Found) -> Found:
    hands = found.hands
    if len(hands) < 2 or (right := hands.right) is None:
        return found
    right = paired_sides(hands.boxes, hands.score, right, found.proposals.owners)
    return found._replace(hands=hands._replace(**side_fields(right)))


def paired_sides(boxes: Array, scores: Array, right: Array, owners: Array) -> Array:
    """Each chance of a right hand, by Bayes' rule with its neighbours' sides as the prior.

    Two hands are a pair as far as each is nearer to the other than to any third, so that a side
    does not jump when a hand moves.
    """
    lengths, x, y = library_of(boxes).maximum(boxes[:, 2], boxes[:, 3]), boxes[:, 0], boxes[:, 1]
    squared_gaps = ((x[:, None] - x) ** 2 + (y[:, None] - y) ** 2) / (lengths[:, None] * lengths)
    is_not_larger = lengths[:, None] < _SIZE_RATIO * lengths
    may_pair = (owners[:, None] == owners) & is_not_larger & is_not_larger.T & (squared_gaps > 0)
    # So that a lower threshold does not change the sides of the hands that the default one finds.
    may_pair = may_pair & (scores[:, None] >= DEFAULT_THRESHOLD) & (scores >= DEFAULT_THRESHOLD)
    nearness = may_pair * (_REACH**2 / (squared_gaps + 1)) ** 2
    shares = nearness / (1 + nearness.sum(1)[:, None])
    prior = 0.5 + (2 * _OPPOSITE_SHARE - 1) * (shares * shares.T * (0.5 - right)).sum(1)
    return right * prior / (right * prior + (1 - right) * (1 - prior))

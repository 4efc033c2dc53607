import numpy as np
import pytest
import torch

from handrot.detector import DEFAULT_THRESHOLD
from handrot.pipeline.sides import paired_sides


def sides(places, right, lengths=50, owners=0, scores=1):
    boxes = np.zeros((len(places), 5), np.float32)
    boxes[:, 0], boxes[:, 2], boxes[:, 3] = places, 20, lengths
    scores, owners = (np.broadcast_to(values, len(places)) for values in (scores, owners))
    return paired_sides(boxes, scores, np.float32(right), owners)


def test_a_clear_side_settles_its_unclear_neighbour():
    first, second = sides([0, 100], [0.99, 0.6])
    assert first > 0.98 and second < 0.2


def test_a_handshake_of_two_clear_right_hands_stays():
    assert (sides([0, 40], [0.97, 0.95]) > 0.5).all()


def test_a_hand_below_the_default_threshold_changes_no_side():
    scores = [1, DEFAULT_THRESHOLD, DEFAULT_THRESHOLD - 0.01]
    paired = sides([0, 100, 110], [0.99, 0.6, 0.01], scores=scores)
    np.testing.assert_allclose(paired, [*sides([0, 100], [0.99, 0.6]), 0.01], atol=1e-6)


def test_a_side_changes_smoothly_between_two_neighbours():
    chances = [sides([0, x, 200], [1, 0.5, 0])[1] for x in range(20, 181, 5)]
    assert chances[0] < 0.15 and chances[-1] > 0.85 and abs(np.diff(chances)).max() < 0.1


@pytest.mark.parametrize(
    "options", [{"places": [0, 1500]}, {"lengths": [50, 101]}, {"owners": [0, 1]}], ids=str
)
def test_far_unlike_or_separate_hands_are_no_pair(options):
    paired = sides(**{"places": [0, 100]} | options, right=[1, 0.6])
    np.testing.assert_allclose(paired, [1, 0.6], atol=1e-3)


@pytest.mark.parametrize("count", [0, 1, 2, 5, 40])
def test_sides_are_chances_that_mirror_and_agree_between_libraries(count):
    random = np.random.default_rng(count)
    boxes = np.float32(random.integers([0, 0, 1, 1, 0], [6, 6, 3, 3, 9], (count, 5)) * 40)
    right, owners = (
        np.float32(random.choice([0, 0.2, 0.7, 1], count)),
        random.integers(2, size=count),
    )
    scores = np.float32(random.uniform(0.3, 1, count))
    paired = paired_sides(boxes, scores, right, owners)
    assert ((paired >= 0) & (paired <= 1)).all()
    np.testing.assert_allclose(
        paired_sides(boxes, scores, 1 - right, owners), 1 - paired, atol=1e-6
    )
    tensors = map(torch.from_numpy, (boxes, scores, right, owners))
    np.testing.assert_allclose(paired_sides(*tensors), paired, atol=1e-6)

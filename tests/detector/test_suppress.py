import numpy as np
import pytest

from handrot import Hands
from handrot.pipeline.propose import Proposals
from handrot.pipeline.suppress import suppress


def survivors(xs, scores, owners=(0, 0, 0), height=40):
    boxes = np.array([[x, 50, 40, height, 0] for x in xs], np.float32)
    scores = np.array(scores, np.float32)
    proposals = Proposals(boxes, scores, np.array(owners))
    return sorted(suppress(0.4, proposals, Hands.from_boxes(boxes, scores)).hands.center[:, 0])


def test_a_weak_box_between_two_close_hands_is_dropped():
    assert survivors([50, 70, 90], [0.9, 0.6, 0.8]) == [50, 90]


def test_a_row_of_slim_hands_stays():
    assert survivors([50, 90, 130], [0.9, 0.6, 0.8], height=130) == [50, 90, 130]


@pytest.mark.parametrize(
    ("xs", "scores", "owners"),
    [
        ([50, 84, 118], [0.9, 0.6, 0.8], (0, 0, 0)),  # three hands that touch
        ([50, 70, 90], [0.9, 0.6, 0.5], (0, 0, 0)),  # the middle one is not the weakest
        ([50, 70, 90], [0.9, 0.75, 0.8], (0, 0, 0)),  # all are sure
        ([50, 70, 90], [0.9, 0.6, 0.8], (0, 0, 1)),  # they are in two pictures
    ],
)
def test_other_rows_of_three_stay(xs, scores, owners):
    assert survivors(xs, scores, owners) == xs

import numpy as np

from handrot.geometry import wrap_degrees


def assert_found(hands, boxes, degrees=20):
    """Each of the (cx, cy, w, h, degrees) boxes has a hand of its own, and there is no other."""
    boxes = np.array(boxes, float)
    assert len(hands) == len(boxes), hands
    distances = np.linalg.norm(boxes[:, None, :2] - hands.center, axis=-1)
    nearest = distances.argmin(1)
    assert len(set(nearest)) == len(boxes)
    sides = np.sqrt(boxes[:, 2:4].prod(1))
    assert (distances.min(1) < 0.25 * sides).all()
    np.testing.assert_allclose(np.sqrt(hands.size[nearest].prod(1)), sides, rtol=0.3)
    assert np.abs(wrap_degrees(hands.angle[nearest] - boxes[:, 4])).max() < degrees


def assert_same(actual, expected):
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)
    np.testing.assert_allclose(actual.score, expected.score, atol=1e-5)

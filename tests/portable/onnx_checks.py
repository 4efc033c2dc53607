import numpy as np
import onnx

from handrot import Hands
from handrot.geometry import side_of, wrap_degrees
from handrot.hands import side_fields
from handrot.networks.onnx_engine import onnxruntime  # with its telemetry off


def session_of(model):
    """For a serialised model, which must be valid and hold only standard operators."""
    parsed = onnx.load_from_string(model)
    onnx.checker.check_model(parsed, full_check=True)
    assert [opset.domain for opset in parsed.opset_import] == [""]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def hands_in(session, rgb):
    boxes, scores, *more = session.run(None, {"image": rgb})
    fields = more and {"landmarks": more[0], "landmark_scores": more[1], **side_fields(more[2])}
    return Hands.from_boxes(boxes, scores, **(fields or {}))


def assert_alike(actual, expected, share=0.08, worst=0.12):
    """The same hands, to a `share` of their size: the pixels are sampled a little differently.

    The 8-bit networks turn any such difference into noise of about 0.025 in each of a box's values.
    """
    assert len(actual) == len(expected)
    assert (np.diff(actual.score) <= 0).all()
    actual = actual[np.linalg.norm(expected.center[:, None] - actual.center, axis=2).argmin(1)]
    reach = share * side_of(expected.boxes)
    gaps = abs(actual.boxes - expected.boxes)[:, :4] / side_of(expected.boxes)[:, None]
    assert gaps.mean() < share / 2 and gaps.max() < worst
    assert (abs(wrap_degrees(actual.angle - expected.angle)) < 100 * share).all()
    np.testing.assert_allclose(actual.score, expected.score, atol=share)
    if expected.landmarks is not None:
        errors = np.linalg.norm(actual.landmarks - expected.landmarks, axis=2)
        assert (errors.mean(1) < reach).all()

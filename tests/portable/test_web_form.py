import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from handrot.networks.onnx_engine import onnxruntime
from handrot.portable import export_onnx
from handrot.portable.web import with_float_depthwise
from portable.onnx_checks import hands_in, session_of


def run(nodes, constants, maps):
    source, result = (helper.make_tensor_value_info(x, TensorProto.UINT8, None) for x in "xy")
    graph = helper.make_graph(list(nodes), "layer", [source], [result], constants)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
    return onnxruntime.InferenceSession(model).run(None, {"x": maps})[0]


@pytest.mark.parametrize("channels", [32, 96])
@pytest.mark.parametrize("kernel", [3, 5])
@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_layer_gives_the_same_bytes(channels, kernel, stride):
    random = np.random.default_rng(0)
    values = [
        *(np.float32(1), np.uint8(90)),
        random.integers(-63, 64, (channels, 1, kernel, kernel), np.int8),
        *(random.uniform(0.001, 0.01, channels).astype(np.float32), np.int8(0)),
        *(np.float32(1), np.uint8(100), random.integers(-5000, 5000, channels, np.int32)),
    ]
    constants = [numpy_helper.from_array(np.asarray(x), f"c{n}") for n, x in enumerate(values)]
    how = {"group": channels, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
    inputs = ["x", *(constant.name for constant in constants)]
    layer = helper.make_node(
        "QLinearConv", inputs, ["y"], domain="com.microsoft", channels_last=1, **how
    )
    nodes = list(with_float_depthwise(helper.make_graph([layer], "layer", [], [], constants)))
    assert "QLinearConv" not in [node.op_type for node in nodes]
    for sides in [(1, 1), (4, 4), (13, 8)]:
        maps = random.integers(0, 256, (1, *sides, channels), np.uint8)
        np.testing.assert_array_equal(run(nodes, constants, maps), run([layer], constants, maps))


def test_finds_what_the_plain_file_finds(web_file, fast_file, scene, capfd):
    web, plain = (session_of(path.read_bytes()) for path in (web_file, fast_file))
    assert not capfd.readouterr().err
    actual, expected = (session.run(None, {"image": scene}) for session in (web, plain))
    assert len(expected[0]) == 3
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert not hands_in(web, np.full((1, 1, 3), 90, np.uint8))


def test_is_not_float32(fast_detector):
    with pytest.raises(ValueError, match="cannot be float32"):
        export_onnx(fast_detector, float32=True, web=True)

"""Depthwise convolutions in a form that is faster in WebAssembly, with the same results.

onnxruntime-web multiplies 8-bit matrices twice as fast as float ones, but its 8-bit depthwise
kernel is slow. Floats hold the sums of 8-bit products exactly.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# Layers with few channels have large maps, which Conv handles well. It is slow on small maps.
_MOST_CHANNELS_FOR_CONV = 64


def with_float_depthwise(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """The nodes of a model file's graph, whose tensors are channels-last."""
    constants = {value.name: numpy_helper.to_array(value) for value in graph.initializer}
    for node in graph.node:
        how = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        if node.op_type != "QLinearConv" or how.get("group", 1) == 1:
            yield node
            continue
        zero, weights, gains, biases = (constants[node.input[index]] for index in (2, 3, 4, 8))
        kernels = weights.astype(np.float32)
        offsets = (biases - int(zero) * weights.sum((1, 2, 3), np.int64)).astype(np.float32)
        op, pads = _Nodes(node.output[0]), how["pads"]
        padded = op("Pad", node.input[0], [0, *pads[:2], 0, 0, *pads[2:], 0], zero)
        # Not DequantizeLinear, after which ONNX Runtime would quantise Conv again.
        maps = op("Cast", padded, to=onnx.TensorProto.FLOAT)
        convolve = _conv if len(weights) <= _MOST_CHANNELS_FOR_CONV else _sums_of_windows
        sums = convolve(op, maps, kernels, offsets, how["strides"])
        # With the gains second, ONNX Runtime would fold them into Conv, and round differently.
        scaled = op("Mul", gains, sums)
        yield from op.nodes
        yield helper.make_node("QuantizeLinear", [scaled, *node.input[6:8]], node.output)


class _Nodes:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node, whose inputs are names or constants, and names its output."""
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        output = f"{self._prefix}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = value if isinstance(value, np.ndarray) else np.array(value, np.int64)
        return self("Constant", value=numpy_helper.from_array(array))


def _conv(op: _Nodes, maps: str, kernels: np.ndarray, offsets: np.ndarray, strides: list) -> str:
    planes = op("Transpose", maps, perm=[0, 3, 1, 2])
    sums = op("Conv", planes, kernels, offsets, group=len(kernels), strides=strides)
    return op("Transpose", sums, perm=[0, 2, 3, 1])


def _sums_of_windows(
    op: _Nodes, maps: str, kernels: np.ndarray, offsets: np.ndarray, strides: list
) -> str:
    """For one map. Each step runs along the channels, however small the map is."""
    channels, _, height, width = kernels.shape
    sides = op("Shape", maps, start=1, end=3)
    cells = op("Reshape", op("Range", 0, op("ReduceProd", sides, keepdims=0), 1), sides)
    corners = op("Slice", cells, [0, 0], [1 - height, 1 - width], [0, 1], strides)
    first_window = op("Reshape", op("Slice", cells, [0, 0], [height, width]), [height * width])
    indices = op("Add", op("Unsqueeze", corners, [0, 3]), first_window)
    windows = op("Gather", op("Reshape", maps, [-1, channels]), indices)
    products = op("Mul", windows, kernels.reshape(channels, -1).T)
    return op("Add", op("MatMul", np.ones(height * width, np.float32), products), offsets)

"""Quantised layers as an ONNX graph that keeps its tensors in 8 bits and channels-last."""

from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, fx, nn

from handrot.networks.export.layers import Layer, Stack
from handrot.networks.export.quantisation import (
    Statistics,
    choose_encodings,
    round_weights,
    takes_pixels,
)

_RUNTIME_DOMAIN = "com.microsoft"


def build_graph(stack: Stack, statistics: Statistics, border: int) -> bytes:
    """Pixels come in as bytes and features as floats. Maps go out with `border` cells of zeros."""
    return _Builder(stack, statistics).build(border)


class _Builder:
    def __init__(self, stack: Stack, statistics: Statistics) -> None:
        self.stack, self.moments = stack, statistics.moments
        self.encodings = choose_encodings(stack, statistics)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.names: dict[fx.Node, str] = {}
        self.floats = {layer.output for layer in stack.layers if layer.kind in ("head", "pool")}

    def build(self, border: int) -> bytes:
        source, pixels = self.stack.input, takes_pixels(self.stack)
        self.names[source] = (
            "input" if pixels else self.op("QuantizeLinear", "input", *self.scale_and_zero(source))
        )
        for layer in self.stack.layers:
            self.names[layer.output] = getattr(self, layer.kind)(layer)
        outputs = [self.as_float(node, border) for node in self.stack.outputs]
        input_type = TensorProto.UINT8 if pixels else TensorProto.FLOAT
        graph = helper.make_graph(
            self.nodes,
            "handrot",
            [helper.make_tensor_value_info("input", input_type, [None] * 4)],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            self.constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, whose inputs are names or constants, and name its output."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def scale_and_zero(self, node: fx.Node) -> tuple[np.float32, np.uint8]:
        return np.float32(self.encodings[node].scale), np.uint8(self.encodings[node].zero)

    def encoded(self, node: fx.Node) -> tuple[str, np.float32, np.uint8]:
        return self.names[node], *self.scale_and_zero(node)

    def as_float(self, node: fx.Node, border: int = 0) -> str:
        name, scale, zero = self.encoded(node)
        if node in self.floats:
            return name
        if border:
            name = self.op("Pad", name, np.array([0, border, border, 0] * 2, np.int64), zero)
        return self.op("DequantizeLinear", name, scale, zero)

    def rounded(self, layer: Layer) -> tuple[Tensor, Tensor, Tensor]:
        """Integer weights and biases, and what turns their sums into the output's bytes."""
        source = self.encodings[layer.inputs[0]]
        weights, biases, units = round_weights(layer, source, self.moments[layer.output])
        return weights, biases, (units / self.encodings[layer.output].steps).float()

    def integer_conv(
        self, layer: Layer, source: str, weights: Tensor, biases: Tensor, gains: Tensor, **how: Any
    ) -> str:
        one = np.float32(1)
        return self.op(
            "QLinearConv",
            *(source, one, self.scale_and_zero(layer.inputs[0])[1]),
            *(weights.numpy(), gains.numpy(), np.int8(0)),
            *(one, self.scale_and_zero(layer.output)[1], biases.numpy()),
            domain=_RUNTIME_DOMAIN,
            channels_last=1,
            **how,
        )

    def conv(self, layer: Layer) -> str:
        if layer.inputs[0] is self.stack.input and takes_pixels(self.stack):
            return self.stem(layer)
        conv = layer.module
        assert isinstance(conv, nn.Conv2d)
        source, (weights, biases, gains) = self.names[layer.inputs[0]], self.rounded(layer)
        if any(
            later.kind == "shuffle" and layer.output in later.inputs for later in self.stack.layers
        ):
            order = torch.arange(len(weights)).view(-1, 4).T.flatten()
            weights, biases, gains = weights[order], biases[order], gains[order]
        how = {"strides": conv.stride, "pads": [*conv.padding] * 2, "group": conv.groups}
        return self.integer_conv(layer, source, weights, biases, gains, **how)

    def stem(self, layer: Layer) -> str:
        """The first 3x3 convolution of stride 2, on four pixels at a time.

        The engine's direct kernel needs a multiple of four channels. Reading four RGB pixels as
        one of twelve channels, and writing two outputs as one, is over twice as fast.
        """
        weights, biases, gains = self.rounded(layer)
        count = len(weights)
        spread = torch.zeros(2, count, 3, 3, 8, dtype=torch.int8)
        spread[0, ..., 3:6], spread[1, ..., 5:8] = weights, weights
        packed = spread.view(2 * count, 3, 3, 2, 4).permute(0, 4, 1, 2, 3).flatten(1, 2)
        pixels = self.op("Reshape", "input", np.array([0, 0, -1, 12], np.int64))
        how = {"strides": [2, 1], "pads": [1, 1, 0, 0]}
        pairs = self.integer_conv(layer, pixels, packed, biases.repeat(2), gains.repeat(2), **how)
        return self.op("Reshape", pairs, np.array([0, 0, -1, count], np.int64))

    def dense(self, layer: Layer) -> str:
        weights, biases, gains = self.rounded(layer)
        channels = len(self.encodings[layer.inputs[0]].balance)
        channels_last = weights.unflatten(1, (channels, -1)).mT.flatten(1)[..., None, None]
        flat = self.op("Reshape", self.names[layer.inputs[0]], np.array([0, 1, 1, -1], np.int64))
        return self.integer_conv(layer, flat, channels_last, biases, gains)

    def head(self, layer: Layer) -> str:
        weights = layer.weight * self.encodings[layer.inputs[0]].balance
        hidden = self.op("Flatten", self.as_float(layer.inputs[0]))
        return self.op("Gemm", hidden, weights.numpy(), layer.bias.numpy(), transB=1)

    def add(self, layer: Layer) -> str:
        first, second = map(self.encoded, layer.inputs)
        if layer.inputs[1].target is torch.nn.functional.interpolate:
            second = self.op("Reshape", second[0], self.op("Shape", first[0])), *second[1:]
        result = self.scale_and_zero(layer.output)
        return self.op("QLinearAdd", *first, *second, *result, domain=_RUNTIME_DOMAIN)

    def upsample(self, layer: Layer) -> str:
        """Each cell twice, then each row twice: ten times faster than Resize. `add` shapes it."""
        source = self.names[layer.inputs[0]]
        wide = self.op("Concat", source, source, axis=3)
        return self.op("Concat", wide, wide, axis=2)

    def shuffle(self, layer: Layer) -> str:
        """Pixel shuffle by 2. The convolution before it has put its channels in this order."""
        channels = len(self.encodings[layer.output].balance)
        source = self.names[layer.inputs[0]]
        halves = self.op("Reshape", source, np.array([0, 0, 0, 2, -1], np.int64))
        rows = self.op("Transpose", halves, perm=[0, 1, 3, 2, 4])
        height = self.op("Mul", self.op("Shape", source, end=3), np.array([1, 2, 2], np.int64))
        shape = self.op("Concat", height, np.array([channels], np.int64), axis=0)
        return self.op("Reshape", rows, shape)

    def pool(self, layer: Layer) -> str:
        return self.op("ReduceMean", self.as_float(layer.inputs[0]), axes=[1, 2])

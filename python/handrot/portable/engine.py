"""A model file's 8-bit graphs, as parts of the portable model."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor

from handrot.networks import ModelFile
from handrot.networks.layers import fold_red_blue
from handrot.networks.onnx_engine import OnnxEngine
from handrot.networks.proposer import STRIDES
from handrot.portable.linking import DOMAIN, Linker
from handrot.portable.web import with_float_depthwise


class EmbeddedEngine:
    """An `Engine` for traced code, whose calls become the graphs that the CPU engine runs."""

    def __init__(self, file: ModelFile, linker: Linker, web: bool = False) -> None:
        self._folds_red_blue, self._real = file.folds_red_blue, OnnxEngine(file, threads=1)
        for name, serialised in file.graphs.items():
            graph = onnx.load_from_string(serialised).graph
            nodes = with_float_depthwise(graph) if web else graph.node
            nodes = [standard for node in nodes for standard in _in_standard_operators(node)]
            linker.add(
                name, helper.make_graph(nodes, name, graph.input, graph.output, graph.initializer)
            )

    def pyramid(self, images: Tensor) -> list[Tensor]:
        count, _, height, width = images.shape
        least = self._real.output_shapes("pyramid", (1, STRIDES[-1], STRIDES[-1], 3))
        shapes = [
            (count, height // stride + 2, width // stride + 2, shape[3])
            for stride, shape in zip(STRIDES, least, strict=True)
        ]
        return self._call("pyramid", self._pixels(images), shapes)

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features, direction = self._call("rotation", self._pixels(patches))
        return features, direction

    def detect(self, upright_features: Tensor) -> Tensor:
        return self._call("detection", upright_features.permute(0, 2, 3, 1))[0]

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        heat, whole = self._call("landmarks", self._pixels(patches))
        return heat, whole

    def _pixels(self, images: Tensor) -> Tensor:
        if self._folds_red_blue:
            images = fold_red_blue(images.float()).byte()
        return images.permute(0, 2, 3, 1)

    def _call(self, name: str, channels_last: Tensor, shapes: Sequence[Any] = ()) -> list[Tensor]:
        shapes = shapes or self._real.output_shapes(name, channels_last.shape)
        dtypes = [torch.float32] * len(shapes)
        outputs = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::{name}", [channels_last], dtypes=dtypes, shapes=shapes, version=1
        )
        return [y.permute(0, 3, 1, 2) if y.ndim == 4 else y for y in outputs]


def _in_standard_operators(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """ONNX Runtime turns these back into its own channels-last operators, at the same speed."""
    inputs, (output,), make = list(node.input), node.output, helper.make_node
    first, second, third = (f"{output}_{step}" for step in range(3))
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    if node.op_type == "QLinearConv":
        del attributes["channels_last"]
        yield make("Transpose", inputs[:1], [first], perm=[0, 3, 1, 2])
        yield make("QLinearConv", [first, *inputs[1:]], [second], **attributes)
        yield make("Transpose", [second], [output], perm=[0, 2, 3, 1])
    elif node.op_type == "QLinearAdd":
        yield make("DequantizeLinear", inputs[:3], [first])
        yield make("DequantizeLinear", inputs[3:6], [second])
        yield make("Add", [first, second], [third])
        yield make("QuantizeLinear", [third, *inputs[6:]], [output])
    elif node.op_type == "ReduceMean":  # its axes are an input from opset 18 on
        yield make("Constant", [], [first], value_ints=attributes.pop("axes"))
        yield make("ReduceMean", [*inputs, first], [output], **attributes)
    else:
        yield node

"""The exported 8-bit graphs on handrot's own kernels, which give ONNX Runtime's bytes sooner."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from handrot.networks.exported_engine import ExportedEngine, Graph
from handrot.networks.onnx_reader import Node, read_graph
from handrot.ops import kernels

_own = threading.local()

type FloatValue = Callable[[list[np.ndarray]], np.ndarray]
"""Computed from the outputs of the native layers."""


class NativeEngine(ExportedEngine):
    def _load(self, serialised: bytes, threads: int) -> tuple[Graph, int]:
        graph = NativeGraph(serialised, kernels.Network(), threads)
        return graph, len(graph.outputs)


class NativeGraph:
    """Finds again the layers that `export.onnx_graph` spelled out in ONNX's operators."""

    def __init__(self, serialised: bytes, network: Any, threads: int) -> None:
        self._network, self._threads = network, threads
        self._values: dict[str, Any] = {"input": 0}
        self._padded: set[str] = set()
        self._native_outputs = 0
        nodes, outputs = read_graph(serialised)
        for node in nodes:
            self._values[node.output] = self._add(node)
        self.outputs: list[FloatValue] = [self._values[name] for name in outputs]

    def __call__(self, channels_last: np.ndarray) -> list[np.ndarray]:
        maps = self._network.run(channels_last, _workspace, self._threads)
        return [output(maps) for output in self.outputs]

    def _add(self, node: Node) -> Any:
        """The number of the native layer that gives the node's value, or a `FloatValue`."""
        network, source = self._network, self._values[node.inputs[0]]
        rest = node.inputs[1:]
        match node.kind:
            case "QuantizeLinear":
                return network.quantise(*(value.item() for value in rest))
            case "QLinearConv":
                return self._convolve(source, node)
            case "QLinearAdd":
                a_scale, a_zero, other, b_scale, b_zero, scale, zero = rest
                a_gain, b_gain = a_scale / scale, b_scale / scale
                offset = zero - (a_gain * a_zero + b_gain * b_zero)
                return network.add(source, self._values[other], a_gain, b_gain, offset)
            case "Concat" if node.attributes["axis"] == [3]:
                return network.enlarge(source, False)
            case "Transpose":
                return network.enlarge(source, True)
            case "Reshape" if np.array_equal(rest[0], [0, 1, 1, -1]):
                return network.flatten(source)
            case "Reshape" | "Concat" | "Shape" | "Mul":  # the other parts of the layers above
                return source
            case "Pad":
                self._padded.add(node.output)
                return source
            case "DequantizeLinear":
                border = int(node.inputs[0] in self._padded)
                network.dequantise(source, *(value.item() for value in rest), border)
                index, self._native_outputs = self._native_outputs, self._native_outputs + 1
                return lambda maps: maps[index]
            case "ReduceMean":
                return lambda maps: source(maps).mean((1, 2), keepdims=True)
            case "Flatten":
                return lambda maps: source(maps)[:, 0, 0]
            case "Gemm":
                # Unlike a matrix product, this starts no threads and rounds alike in any batch.
                weights, biases = rest
                return lambda maps: np.einsum("ni,oi->no", source(maps), weights) + biases
        raise ValueError(f"it has an unknown operator, {node.kind}")

    def _convolve(self, source: int, node: Node) -> int:
        _, _, input_zero, weights, gains, _, _, zero, biases = node.inputs
        weights = weights.transpose(0, 2, 3, 1)
        if source == 0:  # the stem, whose first half of filters holds its 3x3 kernels
            count = len(weights) // 2
            weights = weights[:count].reshape(count, 3, 8, 3)[:, :, 3:6]
            gains, biases = gains[:count], biases[:count]
        stride, groups = (node.attributes.get(name, [1])[0] for name in ("strides", "group"))
        zeros = input_zero.item(), zero.item()
        return self._network.convolve(source, weights, biases, gains, stride, groups > 1, *zeros)


def _workspace(size: int) -> np.ndarray:
    """One for each thread. Fresh memory would cost a page fault for every 4 KB of every picture."""
    if len(getattr(_own, "workspace", ())) < size:
        _own.workspace = np.empty(size, np.uint8)
    return _own.workspace

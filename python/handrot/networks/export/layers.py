"""A torch module, read as a list of layers with their batch norms and ReLUs folded in."""

import operator
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval


@dataclass
class Layer:
    """`dense` is a linear layer on a whole map; `head` is the last one, which stays in float."""

    kind: Literal["conv", "dense", "head", "add", "upsample", "shuffle", "pool"]
    inputs: tuple[fx.Node, ...]
    output: fx.Node
    module: nn.Conv2d | nn.Linear | None = None

    @property
    def weight(self) -> Tensor:
        assert self.module is not None
        return self.module.weight.detach()

    @property
    def bias(self) -> Tensor:
        assert self.module is not None and self.module.bias is not None
        return self.module.bias.detach()


@dataclass
class Stack:
    """The layers from the first convolution on. The engine prepares that one's input."""

    traced: fx.GraphModule
    layers: list[Layer]
    outputs: list[fx.Node]

    @property
    def input(self) -> fx.Node:
        return self.layers[0].inputs[0]


def trace_layers(net: nn.Module, method: str) -> Stack:
    tracer = fx.Tracer()
    tracer.traced_func_name = method
    traced = fx.GraphModule(net, tracer.trace(net))
    layers: dict[fx.Node, Layer] = {}
    for node in traced.graph.nodes:
        module = traced.get_submodule(node.target) if node.op == "call_module" else None
        inputs = tuple(node.all_input_nodes)
        if node.op == "output":
            break
        if isinstance(module, nn.Conv2d):
            layers[node] = Layer("conv", inputs, node, module)
        elif not layers or isinstance(module, nn.Flatten):
            continue
        elif isinstance(module, nn.BatchNorm2d):
            layer = layers.pop(inputs[0])
            assert isinstance(layer.module, nn.Conv2d)
            fused = fuse_conv_bn_eval(layer.module, module)
            layers[node] = replace(layer, output=node, module=fused)
        elif isinstance(module, nn.ReLU | nn.ReLU6):
            # An unsigned 8-bit output whose zero point is 0 rectifies by itself, and clips.
            layers[node] = replace(layers.pop(inputs[0]), output=node)
        elif isinstance(module, nn.PixelShuffle):
            layers[node] = Layer("shuffle", inputs, node)
        elif isinstance(module, nn.AdaptiveAvgPool2d):
            layers[node] = Layer("pool", inputs, node)
        elif isinstance(module, nn.Linear) and inputs[0] in layers:
            layers[node] = Layer("head", inputs, node, module)
        elif isinstance(module, nn.Linear):
            (source,) = inputs[0].all_input_nodes
            kind: Any = "head" if layers[source].kind == "pool" else "dense"
            layers[node] = Layer(kind, (source,), node, module)
        elif node.target is operator.add:
            layers[node] = Layer("add", inputs, node)
        elif node.target is functional.interpolate:
            layers[node] = Layer("upsample", inputs, node)
        else:
            raise ValueError(f"the export does not know the layer {node.format_node()}")
    return Stack(traced, list(layers.values()), list(inputs))

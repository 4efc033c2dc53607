"""Joins traced functions and ready-made graphs into one ONNX model, with loops.

A part is called from traced code as an operator of a private domain, and inlined at the end.
"""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import onnx_ir
import torch
from onnx import helper
from onnx.inliner import inline_local_functions
from onnx_ir.passes import common as passes
from torch import Tensor, nn

from handrot.ops.onnx_forms import node

OPSET = 18
DOMAIN = "handrot"
_IR_VERSION = 8
_OPSETS = [helper.make_opsetid("", OPSET), helper.make_opsetid(DOMAIN, 1)]

# Shape inference forgets the rank of what a loop takes and carries, and the Reshapes tell it again.
_LOOP = f"""
<domain: "{DOMAIN}", opset_import: ["": {OPSET}, "{DOMAIN}": 1]>
each_NAME (rows, image) => (results) {{
    none = Constant <value = float[0, COLUMNS] {{}}> ()
    lengths = Shape <end = 1> (rows)
    count = Squeeze (lengths)
    always = Constant <value = bool {{1}}> ()
    joined = Loop (count, always, none) <
        body = each_row (int64 index, bool going, float[?, COLUMNS] before)
            => (bool still_going, float[?, COLUMNS] after) {{
            still_going = Identity (going)
            one = Constant <value_ints = [1]> ()
            indices = Reshape (index, one)
            picked = Gather (rows, indices)
            row_shape = Constant <value_ints = [1, WIDTH]> ()
            row = Reshape (picked, row_shape)
            result = {DOMAIN}.NAME (row, image)
            after = Concat <axis = 0> (before, result)
        }}
    >
    shape = Constant <value_ints = [-1, COLUMNS]> ()
    results = Reshape (joined, shape)
}}
"""


class Linker:
    def __init__(self) -> None:
        self._parts: list[onnx.FunctionProto] = []

    def add(self, name: str, graph: onnx.GraphProto) -> None:
        """Makes a graph callable as the operator `DOMAIN::name`."""
        constants = [
            helper.make_node("Constant", [], [value.name], value=value)
            for value in graph.initializer
        ]
        inputs, outputs = ([value.name for value in ends] for ends in (graph.input, graph.output))
        nodes = [*constants, *graph.node]
        self._parts.append(helper.make_function(DOMAIN, name, inputs, outputs, nodes, _OPSETS))

    def function(
        self, function: Callable[..., Tensor], examples: Sequence[Tensor], free: Sequence[Any]
    ) -> Callable[..., Tensor]:
        """Traces a function once, for inputs whose `free` axes may have any length."""
        name, graph = function.__name__, trace(function, examples, free).graph
        self.add(name, graph)
        columns = _columns(graph)
        return lambda *inputs: node(f"{DOMAIN}::{name}", inputs, torch.float32, (None, columns))

    def for_each(
        self, function: Callable[[Tensor, Tensor], Tensor], columns: int, one_each: bool = True
    ) -> Callable[[Tensor, Tensor], Tensor]:
        """`function(row, image)` on each (1, columns) row in turn, with the results joined.

        A loop takes no rows as easily as a hundred, and needs the memory of one. `one_each` says
        that every result is a single row.
        """
        name, examples = function.__name__, (torch.ones(1, columns), example_image())
        graph = trace(function, examples, (None, IMAGE_AXES)).graph
        self.add(name, graph)
        outputs = _columns(graph)
        loop = _LOOP.replace("NAME", name).replace("COLUMNS", str(outputs))
        loop = loop.replace("WIDTH", str(columns))
        self._parts.append(onnx.parser.parse_function(loop))

        def call(rows: Tensor, image: Tensor) -> Tensor:
            shape = rows.shape[0] if one_each else None, outputs
            return node(f"{DOMAIN}::each_{name}", (rows, image), torch.float32, shape)

        return call

    def link(self, main: onnx.ModelProto) -> onnx.ModelProto:
        """`main` with every part in its place."""
        del main.graph.value_info[:]
        model = helper.make_model(
            main.graph, functions=self._parts, opset_imports=_OPSETS, ir_version=_IR_VERSION
        )
        linked = onnx_ir.from_proto(inline_local_functions(model))
        for tidy in (
            passes.ClearMetadataAndDocStringPass(),  # tracebacks, with the user's paths
            passes.RemoveUnusedNodesPass(),  # first, as it leaves a loop's unused initializers
            passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
            passes.DeduplicateHashedInitializersPass(),
            passes.RemoveUnusedOpsetsPass(),
        ):
            tidy(linked)
        return onnx_ir.to_proto(linked)


IMAGE_AXES = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}


def example_image() -> Tensor:
    return torch.zeros(480, 640, 3, dtype=torch.uint8)


def trace(
    function: Callable[..., Any], examples: Sequence[Tensor], free: Sequence[Any], **names: Any
) -> onnx.ModelProto:
    class Traced(nn.Module):
        def forward(self, inputs: tuple[Tensor, ...]) -> Any:  # torch 2.9 fails on *inputs
            return function(*inputs)

    with torch.no_grad(), _quietly():
        program = torch.onnx.export(
            Traced().eval(),
            (tuple(examples),),
            dynamic_shapes=(tuple(free),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
            **names,
        )
    assert program is not None
    return program.model_proto


def _columns(graph: onnx.GraphProto) -> int:
    return graph.output[0].type.tensor_type.shape.dim[1].dim_value


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals, which a user can do nothing about."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)

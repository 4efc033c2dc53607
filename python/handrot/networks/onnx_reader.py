"""The nodes of an exported graph, read without the onnx package, which is large and slow to load.

The numbers below are those of the fields in onnx.proto.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

_DTYPES = {1: "<f4", 2: "u1", 3: "i1", 6: "<i4", 7: "<i8"}


class Node(NamedTuple):
    kind: str
    inputs: list[Any]
    """The name of an earlier value, or a constant's array."""
    output: str
    attributes: dict[str, list[int]]


def read_graph(serialised: bytes) -> tuple[list[Node], list[str]]:
    """The nodes in their order, and the names of the outputs."""
    (graph,) = map(_fields, _fields(serialised)[7])
    constants = {}
    for tensor in map(_fields, graph[5]):
        values = np.frombuffer(tensor[9][0], _DTYPES[tensor[2][0]])
        constants[tensor[8][0]] = values.reshape(tensor[1])
    nodes = [
        Node(
            node[4][0].decode(),
            [constants.get(name, name.decode()) for name in node[1]],
            node[2][0].decode(),
            {entry[1][0].decode(): entry[3] + entry[8] for entry in map(_fields, node[5])},
        )
        for node in map(_fields, graph[1])
    ]
    return nodes, [_fields(output)[1][0].decode() for output in graph[12]]


def _fields(message: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in UnknownFieldSet(Empty.FromString(message)):
        fields[field.field_number].append(field.data)
    return fields

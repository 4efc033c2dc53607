"""A hand model on disk: one safetensors file, with no pickle in it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from handrot.files import write_atomically

FORMAT = "handrot-hand-model"
FORMAT_VERSION = 1
SHIPPED_MODEL = Path(__file__).parent / "weights" / "small.safetensors"


@dataclass
class ModelFile:
    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    graphs: dict[str, bytes] = field(default_factory=dict)
    """The convolution stacks as ONNX, for the CPU engine."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """What else belongs to these weights, such as the conv-svm proposer."""

    @property
    def folds_red_blue(self) -> bool:
        return self.architecture.get("fold_red_blue", False)

    @classmethod
    def read(cls, path: str | os.PathLike) -> "ModelFile":
        return cls.from_bytes(Path(path).read_bytes(), os.fspath(path))

    def write(self, path: str | os.PathLike) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the data") -> "ModelFile":
        try:
            tensors = load(data)
        except SafetensorError as error:
            raise ValueError(f"{source} is not a handrot model, or is damaged ({error})") from error
        header = _checked_header(data, source)
        sections: dict[str, dict[str, Tensor]] = {"weights": {}, "graphs": {}, "extras": {}}
        for key, value in tensors.items():
            section, name = key.split("/", 1)
            sections[section][name] = value
        graphs = {name: graph.numpy().tobytes() for name, graph in sections["graphs"].items()}
        return cls(header["architecture"], sections["weights"], graphs, sections["extras"])

    def to_bytes(self) -> bytes:
        graphs = {
            name: torch.frombuffer(bytearray(data), dtype=torch.uint8)
            for name, data in self.graphs.items()
        }
        sections = {"weights": self.weights, "graphs": graphs, "extras": self.extras}
        tensors = {
            f"{section}/{name}": value.contiguous()
            for section, values in sections.items()
            for name, value in values.items()
        }
        header = {"version": FORMAT_VERSION, "architecture": self.architecture}
        return save(tensors, {FORMAT: json.dumps(header)})


def _checked_header(data: bytes, source: str) -> dict[str, Any]:
    # safetensors gives the metadata of a path only. It stands in JSON after an 8-byte length.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__", {})
    if FORMAT not in metadata:
        raise ValueError(f"{source} is a safetensors file, but not a handrot hand model")
    header = json.loads(metadata[FORMAT])
    if header["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format version {header['version']}, and this handrot reads up to "
            f"{FORMAT_VERSION}: upgrade handrot"
        )
    return header

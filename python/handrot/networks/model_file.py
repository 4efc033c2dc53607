"""A hand model on disk: one safetensors file, with no pickle in it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from handrot.atomic import write_atomically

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

    @classmethod
    def read(cls, path: str | os.PathLike) -> "ModelFile":
        try:
            with safe_open(os.fspath(path), "pt") as file:
                header = _checked_header(path, file.metadata() or {})
                sections: dict[str, dict[str, Tensor]] = {"weights": {}, "graphs": {}, "extras": {}}
                for key in file.keys():  # noqa: SIM118
                    section, name = key.split("/", 1)
                    # A copy: the mapped file may be replaced while a detector is running.
                    sections[section][name] = file.get_tensor(key).clone()
        except SafetensorError as error:
            raise ValueError(f"{path} is not a handrot model, or is damaged ({error})") from error
        graphs = {name: data.numpy().tobytes() for name, data in sections["graphs"].items()}
        return cls(header["architecture"], sections["weights"], graphs, sections["extras"])

    def write(self, path: str | os.PathLike) -> None:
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
        write_atomically(path, save(tensors, {FORMAT: json.dumps(header)}))


def _checked_header(path: str | os.PathLike, metadata: dict[str, str]) -> dict[str, Any]:
    if FORMAT not in metadata:
        raise ValueError(f"{path} is a safetensors file, but not a handrot hand model")
    header = json.loads(metadata[FORMAT])
    if header["version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['version']}, and this handrot reads up to "
            f"{FORMAT_VERSION}: upgrade handrot"
        )
    return header

"""A model on disk: one safetensors file, with no pickle in it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from handrot.files import write_atomically

SHIPPED_MODEL = Path(__file__).parent / "weights" / "small.safetensors"
SHIPPED_LANDMARKS = SHIPPED_MODEL.with_name("landmarks.safetensors")

File = TypeVar("File", bound="ModelFile")


@dataclass
class ModelFile:
    """A hand model: the proposer and the refiner."""

    FORMAT: ClassVar[str] = "handrot-hand-model"
    VERSION: ClassVar[int] = 1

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
    def read(cls: type[File], path: str | os.PathLike) -> File:
        return cls.from_bytes(Path(path).read_bytes(), os.fspath(path))

    def write(self, path: str | os.PathLike) -> None:
        write_atomically(path, self.to_bytes())

    @classmethod
    def from_bytes(cls: type[File], data: bytes, source: str = "the data") -> File:
        try:
            tensors = load(data)
        except SafetensorError as error:
            raise ValueError(f"{source} is not a handrot model, or is damaged ({error})") from error
        header = _checked_header(cls, data, source)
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
        header = {"version": self.VERSION, "architecture": self.architecture}
        return save(tensors, {self.FORMAT: json.dumps(header)})


class LandmarkFile(ModelFile):
    """A landmark model, which works beside any hand model."""

    FORMAT = "handrot-landmark-model"
    VERSION = 1

    @property
    def folds_red_blue(self) -> bool:
        return True


def stored_weights(network: nn.Module) -> dict[str, Tensor]:
    """Kernels take half precision; batch-norm statistics can leave its range."""
    weights = {name: v.detach().cpu().contiguous() for name, v in network.state_dict().items()}
    return {name: v.half() if v.ndim > 1 else v.clone() for name, v in weights.items()}


def _checked_header(kind: type[ModelFile], data: bytes, source: str) -> dict[str, Any]:
    # safetensors gives the metadata of a path only. It stands in JSON after an 8-byte length.
    metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__", {})
    if kind.FORMAT not in metadata:
        found = next((key for key in metadata if key.startswith("handrot-")), "safetensors file")
        raise ValueError(f"{source} is a " + f"{found}, and not a {kind.FORMAT}".replace("-", " "))
    header = json.loads(metadata[kind.FORMAT])
    if header["version"] > kind.VERSION:
        raise ValueError(
            f"{source} has format version {header['version']}, and this handrot reads up to "
            f"{kind.VERSION}: upgrade handrot"
        )
    return header

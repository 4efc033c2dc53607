"""A model on disk: one safetensors file, with no pickle in it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from handrot.files import write_atomically
from handrot.tensor_files import TensorFormat

SHIPPED_MODEL = Path(__file__).parent / "weights" / "small.safetensors"
SHIPPED_LANDMARKS = SHIPPED_MODEL.with_name("landmarks.safetensors")


@dataclass
class ModelFile:
    """A hand model: the proposer and the refiner."""

    FORMAT: ClassVar[str] = "handrot-hand-model"
    VERSION: ClassVar[int] = 1
    SHIPPED: ClassVar[Path] = SHIPPED_MODEL
    GRAPHS: ClassVar[dict[str, int]] = {"pyramid": 3, "rotation": 2, "detection": 1}
    """The graphs of an exported model, and how many outputs each has."""

    architecture: dict[str, Any]
    weights: dict[str, Tensor]
    graphs: dict[str, bytes] = field(default_factory=dict)
    """The convolution stacks as ONNX, for the CPU engine."""
    extras: dict[str, Tensor] = field(default_factory=dict)
    """What else belongs to these weights, such as the conv-svm proposer."""
    source: str = field(default="the model", compare=False)
    """Names the file in errors."""

    @property
    def folds_red_blue(self) -> bool:
        return self.architecture.get("fold_red_blue", False)

    @classmethod
    def read(cls, path: str | os.PathLike) -> Self:
        return cls.from_bytes(cls._format().read_bytes(path), os.fspath(path))

    def write(self, path: str | os.PathLike) -> None:
        refuse_onnx_name(path)
        write_atomically(path, self.to_bytes())

    @classmethod
    def from_bytes(cls, data: bytes, source: str = "the data") -> Self:
        header, tensors = cls._format().from_bytes(data, source)
        if not isinstance(architecture := header.get("architecture"), dict):
            raise cls._format().damaged(source, "it states no architecture")
        sections: dict[str, dict[str, Tensor]] = {"weights": {}, "graphs": {}, "extras": {}}
        for key, value in tensors.items():
            section, _, name = key.partition("/")
            if section not in sections or (section == "graphs" and value.dtype != torch.uint8):
                raise cls._format().damaged(source, f"it has an unknown tensor, {key}")
            sections[section][name] = value
        graphs = {name: graph.numpy().tobytes() for name, graph in sections["graphs"].items()}
        return cls(architecture, sections["weights"], graphs, sections["extras"], source)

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
        return self._format().to_bytes({"architecture": self.architecture}, tensors)

    def restore[Network: nn.Module](self, build: Callable[[dict[str, Any]], Network]) -> Network:
        """The network that `build` makes of the architecture, with these weights, to evaluate."""
        try:
            network = build(self.architecture)
        except (TypeError, ValueError) as error:
            raise self.damaged(f"its architecture is unknown: {error}") from error
        self.check_shapes(self.weights, {k: v.shape for k, v in network.state_dict().items()})
        network.load_state_dict(self.weights)
        return network.eval()

    def check_shapes(self, tensors: dict[str, Tensor], wanted: dict[str, Any]) -> None:
        for name, shape in wanted.items():
            if name not in tensors:
                raise self.damaged(f"the tensor {name} is missing")
            if (found := tuple(tensors[name].shape)) != tuple(shape):
                raise self.damaged(f"the tensor {name} has shape {found}, not {tuple(shape)}")
        if unknown := tensors.keys() - wanted.keys():
            raise self.damaged(f"it has an unknown tensor, {min(unknown)}")

    def damaged(self, cause: object) -> ValueError:
        return self._format().damaged(self.source, cause)

    @classmethod
    def _format(cls) -> TensorFormat:
        return TensorFormat(cls.FORMAT, cls.VERSION)


class LandmarkFile(ModelFile):
    """A landmark model, which works beside any hand model."""

    FORMAT = "handrot-landmark-model"
    VERSION = 1
    SHIPPED = SHIPPED_LANDMARKS
    GRAPHS: ClassVar[dict[str, int]] = {"landmarks": 2}

    @property
    def folds_red_blue(self) -> bool:
        return True


def refuse_onnx_name(path: str | os.PathLike) -> None:
    if Path(path).suffix.lower() == ".onnx":
        raise ValueError(
            f"{path} would be a safetensors file, and not ONNX: name it model.safetensors, "
            "and use `handrot onnx` to write an ONNX model"
        )


def stored_weights(network: nn.Module) -> dict[str, Tensor]:
    """Kernels take half precision; batch-norm statistics can leave its range."""
    weights = {name: v.detach().cpu().contiguous() for name, v in network.state_dict().items()}
    return {name: v.half() if v.ndim > 1 else v.clone() for name, v in weights.items()}

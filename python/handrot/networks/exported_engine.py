"""What the engines that run a model's exported 8-bit graphs have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from handrot.networks.checks import check_tensors
from handrot.networks.model_file import ModelFile
from handrot.ops import kernels

type Graph = Callable[[np.ndarray], list[np.ndarray]]
"""Takes and gives channels-last arrays."""


class ExportedEngine(ABC):
    """An `Engine` that any number of threads may call at once."""

    def __init__(self, file: ModelFile, threads: int) -> None:
        check_tensors(file)
        self._folds_red_blue = file.folds_red_blue
        self._graphs: dict[str, Graph] = {}
        for name, wanted in file.GRAPHS.items():
            if name not in file.graphs:
                raise file.damaged(f"its {name} graph is missing")
            try:
                self._graphs[name], outputs = self._load(file.graphs[name], threads)
            except Exception as error:  # ONNX Runtime's errors have no narrower base
                raise file.damaged(f"its {name} graph cannot be loaded: {error}") from error
            if outputs != wanted:
                raise file.damaged(f"its {name} graph has the wrong inputs or outputs")

    @abstractmethod
    def _load(self, serialised: bytes, threads: int) -> tuple[Graph, int]:
        """The graph, and its number of outputs."""

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return self._run("pyramid", self._pixels(images))

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features, direction = self._run("rotation", self._pixels(patches))
        return features, direction

    def detect(self, upright_features: Tensor) -> Tensor:
        return self._run("detection", _channels_last(upright_features))[0]

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        heat, whole = self._run("landmarks", self._pixels(patches))
        return heat, whole

    def _pixels(self, images: Tensor) -> np.ndarray:
        pixels = _channels_last(images)
        return kernels.fold_red_blue(pixels) if self._folds_red_blue else pixels

    def _run(self, name: str, channels_last: np.ndarray) -> list[Tensor]:
        outputs = self._graphs[name](channels_last)
        return [torch.from_numpy(y.transpose(0, 3, 1, 2) if y.ndim == 4 else y) for y in outputs]


def _channels_last(maps: Tensor) -> np.ndarray:
    return np.ascontiguousarray(maps.numpy().transpose(0, 2, 3, 1))

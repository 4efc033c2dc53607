"""What runs the convolution stacks, and the plain torch form of it."""

from typing import Any, Protocol

from torch import Tensor
from torch.nn import functional

from handrot.networks.hand_model import HandModel
from handrot.networks.landmarks import LandmarkNet
from handrot.networks.model_file import LandmarkFile, ModelFile


class Engine(Protocol):
    """Pixels are (N, 3, H, W) uint8 RGB, best channels-last. Results are float32."""

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """The proposer's features at strides 8, 16 and 32, with a border of one cell of zeros."""

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The shared features, and the raw direction."""

    def detect(self, upright_features: Tensor) -> Tensor:
        """The detection network's outputs."""

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs of `LandmarkNet`. An engine has either this or the other three."""


class TorchEngine:
    """Runs any model unquantised, at a fraction of an 8-bit engine's speed."""

    def __init__(self, model: HandModel | LandmarkNet) -> None:
        self.model: Any = model

    def pyramid(self, images: Tensor) -> list[Tensor]:
        levels = self.model.proposer.pyramid(images / 255)
        return [functional.pad(level, [1, 1, 1, 1]) for level in levels]

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.refiner.estimate_rotation(patches / 255)

    def detect(self, upright_features: Tensor) -> Tensor:
        return self.model.refiner.detection(upright_features)

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        return self.model(patches / 255)


def load_network(file: ModelFile) -> HandModel | LandmarkNet:
    return LandmarkNet.load(file) if isinstance(file, LandmarkFile) else HandModel.load(file)

"""Both networks as one torch module."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from torch import nn

from handrot.networks.model_file import SHIPPED_MODEL, ModelFile, stored_weights
from handrot.networks.proposer import ProposerNet
from handrot.networks.refiner import RefinerNet


@dataclass(frozen=True)
class Architecture:
    """What a model file must say for its networks to be rebuilt. The defaults are what ships."""

    trunk: str = "small"
    fold_red_blue: bool = True
    """Whether the networks see their input through `layers.fold_red_blue`."""
    knuckle_head: bool = True
    """Whether the detection network's last layers have extra units for the knuckle axis."""


# What a file means by leaving an entry out.
_UNSTATED: dict[str, Any] = {"fold_red_blue": False, "knuckle_head": False}


class HandModel(nn.Module):
    def __init__(self, architecture: Architecture | None = None, pretrained: bool = False) -> None:
        super().__init__()
        self.architecture = architecture or Architecture()
        trunk, folds = self.architecture.trunk, self.architecture.fold_red_blue
        self.proposer = ProposerNet(trunk, pretrained, folds)
        self.refiner = RefinerNet(trunk, pretrained, folds, self.architecture.knuckle_head)

    @classmethod
    def load(cls, source: ModelFile | str | os.PathLike = SHIPPED_MODEL) -> "HandModel":
        """The networks of a model file, in float32 and evaluation mode."""
        file = source if isinstance(source, ModelFile) else ModelFile.read(source)
        return file.restore(lambda stated: cls(Architecture(**_UNSTATED | stated)))

    def to_file(self) -> ModelFile:
        """The weights, not yet exported for the CPU engine."""
        return ModelFile(asdict(self.architecture), stored_weights(self))

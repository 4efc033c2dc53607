"""The proposer and the refiner: torch modules, their file, and their engines."""

from handrot.networks.hand_model import Architecture, HandModel
from handrot.networks.model_file import SHIPPED_MODEL, ModelFile

__all__ = ["SHIPPED_MODEL", "Architecture", "HandModel", "ModelFile"]

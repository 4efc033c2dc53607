"""The proposer, the refiner and the landmark network: torch modules, files and engines."""

from handrot.networks.hand_model import Architecture, HandModel
from handrot.networks.landmarks import LandmarkArchitecture, LandmarkNet
from handrot.networks.model_file import SHIPPED_LANDMARKS, SHIPPED_MODEL, LandmarkFile, ModelFile

__all__ = [
    "SHIPPED_LANDMARKS",
    "SHIPPED_MODEL",
    "Architecture",
    "HandModel",
    "LandmarkArchitecture",
    "LandmarkFile",
    "LandmarkNet",
    "ModelFile",
]

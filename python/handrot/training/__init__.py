"""Training and fine-tuning of the detector and of the landmark network."""

from handrot.training.landmark_trainer import train_landmarks
from handrot.training.recipe import Recipe
from handrot.training.trainer import train

__all__ = ["Recipe", "train", "train_landmarks"]

"""Training and fine-tuning of the proposer and the refiner."""

from handrot.training.recipe import Recipe
from handrot.training.trainer import train

__all__ = ["Recipe", "train"]

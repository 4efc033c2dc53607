"""One forward pass of the landmark network on random patches, and its losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from handrot.networks.landmarks import LandmarkNet, LandmarkOutputs, cell_steps, read_heat_maps
from handrot.training.data.hand_crops import HandCrops, LandmarkTargets
from handrot.training.data.landmark_patches import PatchSampler
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.phases import freeze
from handrot.training.objective.precision import mixed_precision
from handrot.training.recipe import Recipe

HEAT_DEVIATION = 0.0375  # of a labelled point's heat map, in patch sides
_COSTLY_BLOCKS = 5  # the first have the largest maps, and their gradients are slow on a CPU too


class LandmarkObjective(nn.Module):
    def __init__(self, network: LandmarkNet, crops: HandCrops, recipe: Recipe, count: int) -> None:
        super().__init__()
        self.network, self._count = accelerated(network), count
        self.sampler = PatchSampler(crops, network.architecture.patch_size)
        freeze(self.network, recipe)
        if recipe.freeze_depthwise and network.architecture.trunk == "mediapipe":
            self.network.parts[0][:_COSTLY_BLOCKS].requires_grad_(False)  # type: ignore[index]
        # With nothing but hands to learn from, presence would only learn to say yes.
        self._presence_weight = 0.0 if crops.targets.is_hand.all() else 0.5

    def compile_parts(self) -> None:
        self.network.compile(dynamic=False)

    def forward(self, batch: object = None) -> dict[str, Tensor]:
        with torch.no_grad():
            patches, targets = self.sampler(self._count)
        with mixed_precision(patches.device):
            heat, whole = self.network(patches)
        losses = landmark_losses(heat.float(), whole.float(), targets)
        losses["presence"] = self._presence_weight * losses["presence"]
        return losses


def landmark_losses(heat: Tensor, whole: Tensor, targets: LandmarkTargets) -> dict[str, Tensor]:
    outputs, weights = LandmarkOutputs.of(read_heat_maps(heat, whole)), targets.point_weights
    x, y = (cell_steps(heat.shape[-1], heat.device) - targets.points[..., None]).square().unbind(2)
    squared = (y[..., None] + x[:, :, None]).flatten(2)
    wanted = (-squared / (2 * HEAT_DEVIATION**2)).softmax(2)
    entropy = -(wanted * heat.flatten(2).log_softmax(2)).sum(2)
    binary = functional.binary_cross_entropy_with_logits
    return {
        "points": 20 * (weights * _distance(outputs.points, targets.points)).mean(),
        "heat": 0.4 * (weights * entropy).mean(),
        "world": 1.2
        * (targets.world_weight[:, None] * _distance(outputs.world, targets.world)).mean(),
        "side": 0.7 * binary(outputs.right_logit, targets.right, targets.side_weight),
        "presence": binary(outputs.presence_logit, targets.is_hand),
    }


def _distance(ours: Tensor, labelled: Tensor) -> Tensor:
    return ((ours - labelled).square().sum(-1) + 1e-6).sqrt()

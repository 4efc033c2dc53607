"""Which parameters and losses each phase of training uses."""

from torch import Tensor, nn

from handrot.networks.refiner import RefinerNet
from handrot.training.objective.losses import Patches, RefinerOutputs, refiner_losses
from handrot.training.recipe import LossStyle, Phase, Recipe


def freeze(network: nn.Module, recipe: Recipe) -> None:
    """Make a network trainable, but for what the recipe freezes."""
    network.train().requires_grad_(True)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and recipe.freeze_statistics:
            layer.eval()
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and recipe.freeze_depthwise:
            layer.requires_grad_(False)


def enter_phase(network: RefinerNet, phase: Phase) -> None:
    resting = {"rotation": [network.detection], "detection": [network.shared, network.rotation]}
    for part in resting.get(phase, []):
        part.eval().requires_grad_(False)


def phase_losses(
    predicted: RefinerOutputs, patches: Patches, phase: Phase, style: LossStyle
) -> dict[str, Tensor]:
    """The paper's phases: rotation alone, detection alone, then both."""
    losses = refiner_losses(predicted, patches, style)
    if phase == "rotation":
        return {"rotation": losses["rotation"]}
    if phase == "detection":
        del losses["rotation"]
    return losses

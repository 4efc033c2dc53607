"""One forward pass over a batch of scenes, and its losses."""

import torch
from torch import Tensor, nn

from handrot.networks import HandModel
from handrot.networks.proposer import window_anchors
from handrot.networks.refiner import RefinerNet, turn_upright
from handrot.training.data.batches import Batch
from handrot.training.objective.anchoring import patch_drift, window_drift
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.losses import RefinerOutputs, proposer_loss
from handrot.training.objective.phases import enter_phase, freeze, phase_losses
from handrot.training.objective.precision import mixed_precision, placed
from handrot.training.objective.sampling import choose_patches, cut_patches, proposer_peaks
from handrot.training.recipe import Phase, Recipe

# The share of the detection loss's gradient that reaches the angle. In full it is several times
# the rotation loss's own, and drowns it.
STEERING = 0.1


def run_refiner(network: RefinerNet, pixels: Tensor, may_steer: Tensor) -> RefinerOutputs:
    """The detection loss reaches the angle only on patches where `may_steer` is set."""
    with mixed_precision(pixels.device):
        features, direction = network.estimate_rotation(pixels)
        direction = direction.float()
        frame = torch.lerp(direction.detach(), direction, STEERING * may_steer[:, None])
        outputs = network.detection(turn_upright(features, frame))
    return RefinerOutputs(direction, frame, outputs.float())


class Teacher:
    """The starting model, fixed. It is no submodule, so no rank or optimiser touches it."""

    def __init__(self, model: HandModel, device: torch.device) -> None:
        model = accelerated(placed(model, device).eval().requires_grad_(False))
        self.proposer, self.refiner = model.proposer, model.refiner


class Objective(nn.Module):
    """The losses of both networks in one phase. The proposer learns in every phase."""

    def __init__(
        self, model: HandModel, recipe: Recipe, phase: Phase, teacher: Teacher | None = None
    ) -> None:
        super().__init__()
        model = accelerated(model)
        self.proposer, self.refiner = model.proposer, model.refiner
        self.recipe, self.phase, self.teacher = recipe, phase, teacher
        freeze(model, recipe)
        enter_phase(model.refiner, phase)
        self._proposer_loss, self._phase_losses = proposer_loss, phase_losses

    def compile_parts(self) -> None:
        """Fuses batch norms with their ReLUs, and the losses. Sampling and our ops stay eager."""
        network = self.refiner
        for owner, name in (
            (self, "_scan"),
            (network, "estimate_rotation"),
            (network.detection, "forward"),
            (self, "_proposer_loss"),
            (self, "_phase_losses"),
        ):
            setattr(owner, name, torch.compile(getattr(owner, name), dynamic=False))

    def _scan(self, images: Tensor) -> Tensor:
        return self.proposer(images / 255)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        recipe, size, device = self.recipe, batch.images.shape[-1], batch.images.device
        with mixed_precision(device):
            windows = self._scan(batch.images)
        anchors = window_anchors(size, size, device)
        losses = {"proposer": self._proposer_loss(windows, anchors, batch.targets)}

        peaks, logits = proposer_peaks(windows.detach(), anchors, size)
        count = len(windows) * recipe.patches_per_scene
        patches = choose_patches(peaks, logits, batch.targets, count, recipe.losses)
        pixels = cut_patches(batch.images, patches) / 255
        answers = run_refiner(self.refiner, pixels, patches.is_directed)
        losses |= self._phase_losses(answers, patches, self.phase, recipe.losses)

        if self.teacher is not None:
            with mixed_precision(device):
                taught_windows = self.teacher.proposer(batch.clean / 255)
            clean = cut_patches(batch.clean, patches) / 255
            taught = run_refiner(self.teacher.refiner, clean, patches.is_directed)
            losses["window drift"] = recipe.anchoring * window_drift(windows, taught_windows)
            losses["patch drift"] = recipe.anchoring * patch_drift(answers, taught)
        return losses

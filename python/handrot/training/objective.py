"""One forward pass over a batch of scenes, and which parameters each phase trains."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from handrot.geometry import direction_of
from handrot.networks import HandModel
from handrot.networks.proposer import window_anchors
from handrot.networks.rotation_aware import RotationAwareNet
from handrot.training.alignment import AlignedRefiner, Answers
from handrot.training.anchoring import patch_drift, window_drift
from handrot.training.batches import Batch
from handrot.training.fast_layers import Network, accelerated
from handrot.training.losses import LossStyle, Patches, proposer_loss, refiner_losses
from handrot.training.recipe import Phase, Recipe
from handrot.training.sampling import choose_patches, cut_patches, proposer_peaks
from handrot.training.targets import ANGLE, HAS_DIRECTION


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Its range is float32's, so losses need no scaling."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


@contextmanager
def tuned_convolutions(is_wanted: bool) -> Iterator[None]:
    """cuDNN times its kernels for each new shape, which takes over a minute in all."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, is_wanted
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def placed(network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def freeze(network: nn.Module, recipe: Recipe) -> None:
    """Make a network trainable, but for what the recipe freezes."""
    network.train().requires_grad_(True)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d) and recipe.freeze_statistics:
            layer.eval()
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and recipe.freeze_depthwise:
            layer.requires_grad_(False)


def enter_phase(network: RotationAwareNet, phase: Phase) -> None:
    resting = {"rotation": [network.detection], "detection": [network.shared, network.rotation]}
    for part in resting.get(phase, []):
        part.eval().requires_grad_(False)


def answer(refiner: AlignedRefiner, pixels: Tensor, patches: Patches) -> Answers:
    is_directed = patches.is_hand & (patches.targets[:, HAS_DIRECTION] > 0)
    truth = direction_of(patches.targets[:, ANGLE] - patches.boxes[:, 4])
    with mixed_precision(pixels.device):
        return refiner(pixels, torch.where(is_directed[:, None], truth, torch.nan), is_directed)


def phase_losses(
    answers: Answers, patches: Patches, phase: Phase, style: LossStyle
) -> dict[str, Tensor]:
    """The paper's phases: rotation alone, detection alone, then both."""
    losses = refiner_losses(answers, patches, style)
    if phase == "rotation":
        return {"rotation": losses["rotation"]}
    if phase == "detection":
        del losses["rotation"]
    return losses


class Teacher:
    """The starting model, fixed. It is no submodule, so no rank or optimiser touches it."""

    def __init__(self, model: HandModel, device: torch.device) -> None:
        model = accelerated(placed(model, device).eval().requires_grad_(False))
        self.proposer, self.refiner = model.proposer, AlignedRefiner(model.refiner)


class Objective(nn.Module):
    """The losses of both networks in one phase. The proposer learns in every phase."""

    def __init__(
        self, model: HandModel, recipe: Recipe, phase: Phase, teacher: Teacher | None = None
    ) -> None:
        super().__init__()
        model = accelerated(model)
        self.proposer, self.refiner = model.proposer, AlignedRefiner(model.refiner)
        self.recipe, self.phase, self.teacher = recipe, phase, teacher
        freeze(model, recipe)
        enter_phase(model.refiner, phase)
        self._proposer_loss, self._phase_losses = proposer_loss, phase_losses

    def compile_parts(self) -> None:
        """Fuses batch norms with their ReLUs, and the losses. Sampling and our ops stay eager."""
        network = self.refiner.network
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
        answers = answer(self.refiner, cut_patches(batch.images, patches), patches)
        losses |= self._phase_losses(answers, patches, self.phase, recipe.losses)

        if self.teacher is not None:
            with mixed_precision(device):
                taught_windows = self.teacher.proposer(batch.unspoiled / 255)
            taught = answer(self.teacher.refiner, cut_patches(batch.unspoiled, patches), patches)
            losses["window drift"] = recipe.anchoring * window_drift(windows, taught_windows)
            losses["patch drift"] = recipe.anchoring * patch_drift(answers, taught)
        return losses

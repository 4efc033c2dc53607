"""The ways to align a patch before the detection network, which the paper compares."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from handrot.geometry import direction_of
from handrot.networks.refiner import PATCH_CONTEXT, RefinerNet, turn_upright
from handrot.training.objective.detector import STEERING
from handrot.training.objective.losses import RefinerOutputs

Alignment = Literal["derotation", "none", "transformer", "true"]


class AlignedRefiner(nn.Module):
    """A rotation-aware network under one alignment. "derotation" is the network as it ships."""

    def __init__(self, network: RefinerNet, alignment: Alignment = "derotation") -> None:
        super().__init__()
        self.network, self.alignment = network, alignment
        if alignment == "transformer":
            self.localiser = _localiser(network.shared_channels)

    def forward(self, patches: Tensor, true_direction: Tensor, may_steer: Tensor) -> RefinerOutputs:
        """The detection loss reaches the angle only on patches where `may_steer` is set."""
        features, direction = self.network.estimate_rotation(patches)
        direction = direction.float()
        if self.alignment in ("none", "transformer"):
            unturned = direction_of(torch.zeros_like(direction[:, 0]))
            if self.alignment == "transformer":
                return RefinerOutputs(
                    direction, unturned, self._detect_transformed(patches, features)
                )
            return RefinerOutputs(direction, unturned, self.network.detection(features).float())

        frame = torch.lerp(direction.detach(), direction, STEERING * may_steer[:, None])
        if self.alignment == "true":
            frame = torch.where(true_direction.isnan(), direction.detach(), true_direction)
        outputs = self.network.detection(turn_upright(features, frame))
        return RefinerOutputs(direction, frame, outputs.float())

    def _detect_transformed(self, patches: Tensor, features: Tensor) -> Tensor:
        """A spatial transformer: an affine warp of the input patch that no label supervises."""
        change = self.localiser(features).float().view(-1, 2, 3)
        affine = torch.eye(2, 3, device=change.device) + change
        grid = functional.affine_grid(affine, list(patches.shape), align_corners=False)
        warped = functional.grid_sample(patches, grid.float(), "bilinear", "border", False)
        outputs = self.network.detection(self.network.shared_features(warped)).float()

        linear, shift = affine[..., :2], affine[..., 2]
        center = (linear * outputs[:, None, 1:3]).sum(-1) + shift * PATCH_CONTEXT / 2
        log_size = outputs[:, 3:5] + linear.norm(dim=1).clamp(min=0.1).log()
        # (cos, sin) is the image vector (sin, -cos), so the warp acts on it as its cofactor matrix.
        cofactors = linear.flip(1, 2) * (2 * torch.eye(2, device=linear.device) - 1)
        directions = (cofactors[:, None] * outputs[:, 5:].view(-1, 2, 1, 2)).sum(-1)
        return torch.cat([outputs[:, :1], center, log_size, directions.flatten(1)], 1)


def _localiser(channels: int) -> nn.Sequential:
    last = nn.Linear(64, 6)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(
        nn.Conv2d(channels, 32, 3, 2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * 6 * 6, 64),
        nn.ReLU(),
        last,
    )

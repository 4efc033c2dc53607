"""The ways to align a patch before the detection network."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from handrot.geometry import direction_of
from handrot.networks.layers import conv_block
from handrot.networks.refiner import PATCH_CONTEXT, PATCH_SIZE, RefinerNet, turn_upright
from handrot.training.objective.detector import STEERING
from handrot.training.objective.losses import RefinerOutputs

STRIDE = 8
# Cell i of the shared map lies on pixel 8 i. At this size the middle cell, about which the map
# is turned, is the middle of the patch; at the refiner's 104 it is 3.5 pixels up and left of that.
CENTRED_SIZE = 97
CORNER_CELLS = 3  # a margin that fills the corners of a 13x13 map at any angle


@dataclass(frozen=True)
class Variant:
    turns: Literal["nothing", "features", "pixels", "transformer"] = "features"
    angle: Literal["network", "label", "proposer"] = "network"
    separate: bool = False
    """The shared and rotation networks stay as the rotation phase left them."""
    steering: float = STEERING
    """The share of the detection loss's gradient that reaches the angle."""
    frozen_layers: int = 4
    """The first modules of the shared network. Four hold its three convolutions before stride 8."""
    margin: int = 0
    """Cells around the patch, which are turned with it and then cut off."""
    shallow: bool = False
    """The detection network is as small as the rotation network, as in the paper."""

    @property
    def cut_size(self) -> int:
        return CENTRED_SIZE + 2 * STRIDE * self.margin


class AlignedRefiner(nn.Module):
    """The refiner's three networks under one alignment."""

    def __init__(self, network: RefinerNet, variant: Variant) -> None:
        super().__init__()
        self.network, self.variant = network, variant
        if variant.turns == "transformer":
            self.localiser = _localiser(network.shared_channels)
        if variant.shallow:
            middle, _, _, *head = network.detection
            network.detection = nn.Sequential(middle[:3], conv_block(96, 64, 3, 2), *head)

    def forward(self, patches: Tensor, given_degrees: Tensor, may_steer: Tensor) -> RefinerOutputs:
        """A given angle takes the place of the rotation network's, unless it is NaN.

        The detection loss reaches the angle only on patches where `may_steer` is set.
        """
        network, variant = self.network, self.variant
        unturned, given = direction_of(torch.zeros(len(patches))), direction_of(given_degrees)
        if variant.turns in ("nothing", "transformer"):
            features = network.shared_features(patches)
            if variant.turns == "nothing":
                return RefinerOutputs(unturned, unturned, network.detection(features))
            return RefinerOutputs(unturned, unturned, self._detect_transformed(patches, features))

        cells, pixels = variant.margin, STRIDE * variant.margin
        if variant.turns == "features":
            features = network.shared_features(patches)
            is_proposed = variant.angle == "proposer"
            direction = given if is_proposed else network.rotation(_inner(features, cells))
        else:
            direction = network.estimate_rotation(_inner(patches, pixels))[1]
        frame = torch.lerp(direction.detach(), direction, variant.steering * may_steer[:, None])
        frame = torch.where(given.isnan(), frame, given)
        if variant.turns == "features":
            upright = _inner(turn_upright(features, frame), cells)
        else:
            frame = frame.detach()
            upright = network.shared_features(_inner(turn_upright(patches, frame), pixels))
        return RefinerOutputs(direction, frame, network.detection(upright))

    def _detect_transformed(self, patches: Tensor, features: Tensor) -> Tensor:
        """A spatial transformer: an affine warp of the input patch that no label supervises."""
        change = self.localiser(features).view(-1, 2, 3)
        affine = torch.eye(2, 3) + change
        grid = functional.affine_grid(affine, list(patches.shape), align_corners=False)
        warped = functional.grid_sample(patches, grid, "bilinear", "border", False)
        outputs = self.network.detection(self.network.shared_features(warped))

        linear, shift = affine[..., :2], affine[..., 2]
        half_side = PATCH_CONTEXT / 2 * CENTRED_SIZE / PATCH_SIZE
        center = (linear * outputs[:, None, 1:3]).sum(-1) + shift * half_side
        log_size = outputs[:, 3:5] + linear.norm(dim=1).clamp(min=0.1).log()
        # (cos, sin) is the image vector (sin, -cos), so the warp acts on it as its cofactor matrix.
        cofactors = linear.flip(1, 2) * (2 * torch.eye(2) - 1)
        directions = (cofactors[:, None] * outputs[:, 5:].view(-1, 2, 1, 2)).sum(-1)
        return torch.cat([outputs[:, :1], center, log_size, directions.flatten(1)], 1)


def _inner(maps: Tensor, margin: int) -> Tensor:
    return functional.pad(maps, [-margin] * 4).contiguous(memory_format=torch.channels_last)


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

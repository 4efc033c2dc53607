"""The refiner, which is the paper's network: shared, rotation, derotation and detection."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from handrot import ops
from handrot.arrays import Array, join, library_of, sigmoid
from handrot.geometry import degrees_of, direction_of, rotate, side_of
from handrot.networks.layers import conv_block, fold_red_blue, normalise
from handrot.networks.trunks import build_trunk

PATCH_SIZE = 104  # 13x13 cells at stride 8
PATCH_CONTEXT = 2.4  # a patch's side over sqrt(w h)
# score logit, dx, dy, log w, log h, the hand's (cos, sin), the knuckle axis's (cos, sin)
UNCHANGED_BOX = (-1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0)
KNUCKLE_CHANNELS, KNUCKLE_UNITS = 32, 64


class Refined(NamedTuple):
    """Tensors or numpy arrays, with one row a hand."""

    boxes: Any
    knuckle_angles: Any
    scores: Any


class RefinerNet(nn.Module):
    def __init__(
        self,
        trunk: str = "small",
        pretrained: bool = False,
        folds: bool = False,
        knuckle_head: bool = False,
    ) -> None:
        super().__init__()
        self.folds = folds
        (self.shared, middle, last), channels = build_trunk(trunk, pretrained)
        self.shared_channels, small = channels[0], trunk == "small"
        self.rotation = nn.Sequential(
            copy.deepcopy(middle[:3]) if small else conv_block(channels[0], 96, 3, 2),
            conv_block(96, 32, 3, 2),
            *_head(32 * 4 * 4, 128, (1.0, 0.0)),
        )
        cells = 4 * 4 if small else 3 * 3
        width, hidden = 64 + knuckle_head * KNUCKLE_CHANNELS, 256 + knuckle_head * KNUCKLE_UNITS
        self.detection = nn.Sequential(
            middle,
            last,
            conv_block(channels[2], width),
            *_head(width * cells, hidden, UNCHANGED_BOX),
        )

    def shared_features(self, patches: Tensor) -> Tensor:
        return self.shared(normalise(fold_red_blue(patches) if self.folds else patches))

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The shared features of (N, 3, 104, 104) RGB in 0..1, and their raw (N, 2) direction."""
        features = self.shared_features(patches)
        return features, self.rotation(features)

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The raw direction, and the detection network's (N, 9) outputs in the derotated frame."""
        features, direction = self.estimate_rotation(patches)
        return direction.float(), self.detection(turn_upright(features, direction)).float()


def turn_upright(features: Tensor, direction: Tensor) -> Tensor:
    """The derotation layer, on a direction of any length."""
    direction = direction.float()
    length = torch.linalg.vector_norm(direction, dim=1, keepdim=True)
    return ops.derotate(features, direction / length.clamp(min=1e-12))


def patch_boxes(boxes: Array) -> Array:
    """The squares that the network looks at, for (..., 5) proposals."""
    side = PATCH_CONTEXT * side_of(boxes)[..., None]
    return join(boxes[..., :2], side, side, boxes[..., 4:])


def decode_patches(proposals: Array, direction: Array, outputs: Array) -> Refined:
    """The network's answers in image coordinates. Angles are not wrapped."""
    side, frame = side_of(proposals)[:, None], proposals[:, 4] + degrees_of(direction)
    center = proposals[:, :2] + rotate(outputs[:, 1:3], direction_of(frame)) * side
    size = library_of(outputs).exp(outputs[:, 3:5].clip(-2, 2)) * side
    angles = frame[:, None] + degrees_of(outputs[:, 5:9].reshape(-1, 2, 2))
    return Refined(join(center, size, angles[:, :1]), angles[:, 1], sigmoid(outputs[:, 0]))


def _head(inputs: int, hidden: int, start: tuple[float, ...]) -> list[nn.Module]:
    """Two linear layers whose outputs begin near `start`."""
    last = nn.Linear(hidden, len(start))
    nn.init.normal_(last.weight, std=0.005)
    last.bias = nn.Parameter(torch.tensor(start))
    return [nn.Flatten(), nn.Linear(inputs, hidden), nn.ReLU(inplace=True), last]

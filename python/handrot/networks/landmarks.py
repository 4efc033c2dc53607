"""The landmark network: a heat map for each of 21 points, and a few numbers for the whole hand."""

import os
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from handrot.arrays import Array, join, library_of
from handrot.networks.layers import conv_layers, fold_red_blue, normalise
from handrot.networks.model_file import SHIPPED_LANDMARKS, LandmarkFile, stored_weights
from handrot.networks.trunks import mediapipe_trunk, timm_trunk
from handrot.skeleton import LANDMARKS

PATCH_CONTEXT = 1.33  # a patch's side over the box's longer side
PATCH_SIZES = {"mediapipe": 128, "large": 192}
# Patches show hands pointing down. MediaPipe pads its strided convolutions at the bottom and right,
# and turned by half a circle that is torch's padding, so its weights carry over exactly.
PATCH_TURN = 180
WORLD_UNIT = 0.05  # metres
OUTPUT_COLUMNS = 2 + 6 * LANDMARKS
_FIRST_CALIBRATION = (-2.0, -2.0, -8.0)


@dataclass(frozen=True)
class LandmarkArchitecture:
    trunk: str = "mediapipe"
    """"mediapipe", which ships, or "large" (ConvNeXt-T), for a teacher."""

    @property
    def patch_size(self) -> int:
        return PATCH_SIZES[self.trunk]


class LandmarkOutputs(NamedTuple):
    """Tensors or numpy arrays in the frame of the patch, with one row a hand."""

    points: Any
    """(N, 21, 2) offsets from the patch's centre, in patch sides."""
    spreads: Any
    """(N, 21) the standard deviation of each heat map, in patch sides."""
    world: Any
    """(N, 21, 3) in `WORLD_UNIT`."""
    right_logit: Any
    presence_logit: Any
    """Whether the patch is centred on a hand at all."""

    @classmethod
    def of(cls, rows: Array) -> "LandmarkOutputs":
        """Names the columns that `read_heat_maps` gives."""
        located, whole = rows[:, : 3 * LANDMARKS], rows[:, 3 * LANDMARKS :]
        located, world = (x.reshape(-1, LANDMARKS, 3) for x in (located, whole[:, 2:]))
        return cls(located[..., :2], located[..., 2], world, whole[:, 0], whole[:, 1])


class LandmarkNet(nn.Module):
    calibration: Tensor
    """The weights that turn `score_features` into the logit of a point's score."""

    def __init__(
        self, architecture: LandmarkArchitecture | None = None, pretrained: bool = False
    ) -> None:
        """`pretrained` downloads ImageNet weights for the large trunk."""
        super().__init__()
        self.architecture = architecture or LandmarkArchitecture()
        is_large = self.architecture.trunk == "large"
        stages, (fine, middle, coarse) = (
            timm_trunk("large", pretrained) if is_large else mediapipe_trunk()
        )
        wide, narrow, last = (192, 96, 96) if is_large else (64, 32, 48)
        self.parts = nn.ModuleList(stages)
        self.lateral = nn.ModuleList([_linear(fine, narrow), _linear(middle, wide)])
        self.up = nn.ModuleList([_doubling(wide, narrow, 3), _doubling(coarse, wide, 1)])
        self.rectify = nn.ReLU()
        self.heat = nn.Sequential(*conv_layers(narrow, last, 3), nn.Conv2d(last, LANDMARKS, 1))
        self.whole = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(coarse, 2 + 3 * LANDMARKS)
        )
        nn.init.zeros_(self.whole[-1].weight)  # type: ignore[arg-type]
        self.register_buffer("calibration", torch.tensor(_FIRST_CALIBRATION))

    def forward(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """For (N, 3, size, size) RGB in 0..1: heat map logits, and the whole hand's values."""
        features, stages = normalise(fold_red_blue(patches)), []
        for part in self.parts:
            features = part(features)
            stages.append(features)
        for level in (1, 0):
            features = self.rectify(self.up[level](features) + self.lateral[level](stages[level]))
        return self.heat(features), self.whole(stages[-1])

    @classmethod
    def load(cls, source: LandmarkFile | str | os.PathLike = SHIPPED_LANDMARKS) -> "LandmarkNet":
        """The network of a landmark file, in float32 and evaluation mode."""
        file = source if isinstance(source, LandmarkFile) else LandmarkFile.read(source)
        return file.restore(lambda stated: cls(LandmarkArchitecture(**stated)))

    def to_file(self) -> LandmarkFile:
        """The weights, not yet exported for the CPU engine."""
        return LandmarkFile(asdict(self.architecture), stored_weights(self))


def patch_boxes(boxes: Array) -> Array:
    """The squares that the network looks at, for (..., 5) boxes turned by their knuckle angle."""
    side = PATCH_CONTEXT * library_of(boxes).maximum(boxes[..., 2:3], boxes[..., 3:4])
    return join(boxes[..., :2], side, side, boxes[..., 4:] + PATCH_TURN)


def cell_steps(cells: int, device: torch.device) -> Tensor:
    """The centres of a heat map's rows or columns, as `LandmarkOutputs.points` counts."""
    return (torch.arange(cells, device=device, dtype=torch.float32) + 0.5) / cells - 0.5


def read_heat_maps(heat: Tensor, whole: Tensor) -> Tensor:
    """Rows for `LandmarkOutputs.of`. A point is the mean of its heat map."""
    steps = cell_steps(heat.shape[-1], heat.device)
    chances = heat.flatten(2).float().softmax(2).view_as(heat)
    # Sums, since a matrix product would start MKL's threads, which hang in a forked child.
    moments = torch.stack([chances.sum(2), chances.sum(3)], 2) * steps
    points = moments.sum(3)
    variance = (moments * steps).sum((2, 3)) - points.square().sum(2)
    located = torch.cat([points, variance.clamp(min=1e-8).sqrt()[..., None]], 2)
    return torch.cat([located.flatten(1), whole.float()], 1)


def score_features(outputs: LandmarkOutputs) -> Any:
    """(N, 21, 3): the log of a point's spread over the hand's length, the hand's mean of it, 1."""
    library, points = library_of(outputs.points), outputs.points
    length = library.amax(library.amax(points, 1) - library.amin(points, 1), 1)
    own = library.log(outputs.spreads / length[:, None].clip(1e-3))[..., None]
    ones = library.ones_like(own)
    return join(own, own.mean(1)[:, None] * ones, ones)


def _linear(inputs: int, outputs: int, kernel: int = 1) -> nn.Sequential:
    return nn.Sequential(*conv_layers(inputs, outputs, kernel)[:2])


def _doubling(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(*_linear(inputs, 4 * outputs, kernel), nn.PixelShuffle(2))

"""The learned proposer: a feature pyramid, and one 3x3 linear window a level."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from handrot.arrays import Array, join, library_of
from handrot.geometry import degrees_of
from handrot.networks.layers import conv_block, fold_red_blue, normalise
from handrot.networks.trunks import build_trunk

STRIDES = (8, 16, 32)
WINDOW_OUTPUTS = 7  # score logit, dx, dy, log w, log h, cos, sin


class ProposerNet(nn.Module):
    def __init__(self, trunk: str = "small", pretrained: bool = False, folds: bool = False) -> None:
        super().__init__()
        self.folds = folds
        stages, channels = build_trunk(trunk, pretrained)
        width = 64 if trunk == "small" else 128
        self.parts = nn.ModuleList(stages)
        self.lateral = nn.ModuleList(conv_block(count, width) for count in channels)
        self.mix = nn.ModuleList(_mixer(width) for _ in STRIDES)
        self.windows = nn.ModuleList(_window(width) for _ in STRIDES)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        """Features, finest first, of (N, 3, H, W) RGB in 0..1 whose sides are multiples of 32."""
        features, stages = normalise(fold_red_blue(images) if self.folds else images), []
        for part in self.parts:
            features = part(features)
            stages.append(features)
        levels: list[Tensor] = []
        for level in reversed(range(len(STRIDES))):
            merged = self.lateral[level](stages[level])
            if levels:
                merged = merged + functional.interpolate(levels[0], scale_factor=2.0)
            levels.insert(0, self.mix[level](merged))
        return levels

    def forward(self, images: Tensor) -> Tensor:
        """(N, windows, 7), in the order of `window_anchors`."""
        levels = zip(self.windows, self.pyramid(images), strict=True)
        return flatten_levels([window(features) for window, features in levels]).float()


def flatten_levels(levels: list[Tensor]) -> Tensor:
    """(N, K, h, w) maps as one (N, windows, K) list."""
    return torch.cat([level.flatten(2) for level in levels], 2).transpose(1, 2)


def window_anchors(height: int, width: int, device: torch.device | str = "cpu") -> Tensor:
    """(windows, 3): the centre x, centre y and stride of each window on an input of this size."""
    levels = []
    for stride in STRIDES:
        xs = torch.arange(stride / 2, width, stride, device=device)
        ys = torch.arange(stride / 2, height, stride, device=device)
        x, y = torch.meshgrid(xs, ys, indexing="xy")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)], -1).flatten(0, 1))
    return torch.cat(levels)


def window_sizes(outputs: Array, anchors: Array) -> Array:
    return library_of(outputs).exp(outputs[..., 3:5].clip(-3, 3)) * (4 * anchors[..., 2:])


def decode_windows(outputs: Array, anchors: Array) -> Array:
    """(..., 5) boxes from the windows' (..., 7) outputs and their (..., 3) anchors."""
    center = anchors[..., :2] + outputs[..., 1:3] * anchors[..., 2:]
    return join(center, window_sizes(outputs, anchors), degrees_of(outputs[..., None, 5:7]))


def _mixer(width: int) -> nn.Sequential:
    return nn.Sequential(
        conv_block(width, width, 5, groups=width),
        conv_block(width, width),
        conv_block(width, width, 3, groups=width),
        conv_block(width, width),
    )


def _window(width: int) -> nn.Conv2d:
    window = nn.Conv2d(width, WINDOW_OUTPUTS, 3, padding=1)
    nn.init.normal_(window.weight, std=0.005)
    # Nearly every window is background: starting there keeps the first steps stable.
    window.bias = nn.Parameter(torch.tensor([-5.0] + [0.0] * (WINDOW_OUTPUTS - 1)))
    return window

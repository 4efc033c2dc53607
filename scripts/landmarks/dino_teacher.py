"""A landmark network on DINOv2 (Oquab et al. 2023): too slow to ship, but a better labeller."""

from types import SimpleNamespace

import timm
import torch
from torch import nn

from handrot import skeleton
from handrot.arrays import join
from handrot.networks.landmarks import read_heat_maps
from handrot.skeleton import LANDMARKS
from handrot.training.objective.precision import mixed_precision
from handrot.training.running.optimiser import Optimiser
from handrot.training.view_teacher import ViewTeacher

TRUNK = "vit_base_patch14_reg4_dinov2.lvd142m"
TOKENS = 12  # along a side of the patch
CELLS_A_TOKEN, HEAT_CHANNELS = 4, 64
DROPPED_SHARE = 0.1
LAYER_DECAY = 0.8


class DinoNet(nn.Module):
    """It answers as `LandmarkNet` does, so that the same learner trains it."""

    def __init__(self, weights=None):
        super().__init__()
        self.architecture = SimpleNamespace(trunk="dino", patch_size=14 * TOKENS)
        self.parts = timm.create_model(
            TRUNK,
            pretrained=True,
            pretrained_cfg_overlay=weights and {"file": str(weights)},
            img_size=self.architecture.patch_size,
        )
        for block in self.parts.blocks:
            block.drop_path1 = block.drop_path2 = timm.layers.DropPath(DROPPED_SHARE)
        width = self.parts.embed_dim
        self.heat = nn.Sequential(
            nn.Conv2d(width, HEAT_CHANNELS * CELLS_A_TOKEN**2, 1),
            nn.PixelShuffle(CELLS_A_TOKEN),
            nn.GELU(),
            nn.Conv2d(HEAT_CHANNELS, HEAT_CHANNELS, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(HEAT_CHANNELS, LANDMARKS, 1),
        )
        self.whole = nn.Linear(2 * width, 2 + 3 * LANDMARKS)
        nn.init.zeros_(self.whole.weight)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.parts.pretrained_cfg[name]).view(3, 1, 1))

    def compile(self, **options):
        """The blocks are alike, so they are compiled once."""
        for block in self.parts.blocks:
            block.compile(**options)

    def forward(self, patches):
        tokens = self.parts.forward_features((patches - self.mean) / self.std)
        cells = tokens[:, self.parts.num_prefix_tokens :]
        heat = self.heat(cells.unflatten(1, (TOKENS, TOKENS)).permute(0, 3, 1, 2))
        return heat, self.whole(torch.cat([tokens[:, 0], cells.mean(1)], 1))


class LayerwiseOptimiser(Optimiser):
    """Early blocks learn more slowly, and so keep what DINOv2 knows."""

    def peak_rate(self, name, recipe):
        rate, blocks = super().peak_rate(name, recipe), len(self._networks[0].parts.blocks)
        if "parts." not in name or "parts.norm." in name:
            return rate
        depth = int(name.split(".")[3]) + 1 if ".blocks." in name else 0
        return rate * LAYER_DECAY ** (blocks - depth)


class DinoTeacher(ViewTeacher):
    patch_size = 14 * TOKENS
    first_views = ((1.33, 0, False), (1.33, 0, True))
    second_views = ((1.25, 8, False), (1.25, -8, True), (1.48, -8, False), (1.48, 8, True))

    def __init__(self, network):
        self._network, self.device = network, network.mean.device

    def rows(self, patches):
        with mixed_precision(patches.device):
            heat, whole = self._network(patches)
        return read_heat_maps(heat.contiguous(), whole)

    def aim(self, boxes, points):
        return join(boxes[:, :4], skeleton.knuckle_angle(points)[:, None])

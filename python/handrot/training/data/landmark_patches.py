"""Random patches of hand crops, made on the device so that a CUDA graph can replay it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from handrot.networks.landmarks import cell_steps
from handrot.networks.layers import GREY
from handrot.skeleton import BONES
from handrot.training.data.hand_crops import CROP_SPAN, HandCrops, LandmarkTargets
from handrot.training.data.photometric import LUMA

# How the detector's boxes scatter around a hand: in patch sides, log size and degrees.
SHIFT, LOG_SCALE, LOG_ASPECT, TURN = 0.04, 0.11, 0.05, 13
WIDE_TURN_SHARE, WIDE_TURN = 0.12, 70
OTHER_HAND_SHARE, OCCLUDED_SHARE, CUT_SHARE = 0.1, 0.15, 0.05
GLOVE_SHARE, DARKER_SKIN_SHARE, GREY_SHARE, DARK_SHARE = 0.04, 0.08, 0.14, 0.06
TINTED_SHARE, TINT_DEVIATION = 0.4, 0.2  # of the grey patches
BLURRED_SHARE, NOISE_SHARE = 0.4, 0.2
_MASK_CELLS, _FINGER_RADIUS = 32, 0.05
_BLUR_RADIUS = 6  # pixels, of a patch of 128


class PatchSampler(nn.Module):
    """Labels come from clean hands, so the network learns to see through all that is added."""

    bones: Tensor
    luma: Tensor

    def __init__(self, crops: HandCrops, size: int) -> None:
        super().__init__()
        self._crops, self._size, self._device = crops, size, crops.pixels.device
        self.register_buffer("bones", torch.tensor(BONES).T.contiguous().to(self._device))
        self.register_buffer("luma", torch.tensor(LUMA).float().view(3, 1, 1).to(self._device))

    def forward(self, count: int) -> tuple[Tensor, LandmarkTargets]:
        """(count, 3, size, size) RGB in 0..1, and its labels."""
        self._count, shares = count, self._crops.cumulative_shares
        index = torch.searchsorted(shares, self._uniform(0, 1).flatten()).clamp(max=len(shares) - 1)
        targets = LandmarkTargets(*(column[index] for column in self._crops.targets))
        patches, targets = self._moved(self._crops.pixels[index], targets)
        mask = self._hand_mask(targets)
        patches = self._covered(self._dyed(patches, mask), mask)
        return self._cut_off(self._degraded(self._recoloured(patches))), targets

    def _uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return torch.empty(self._count, channels, 1, 1, device=self._device).uniform_(low, high)

    def _normal(self, deviation: float, channels: int = 1) -> Tensor:
        return deviation * torch.randn(self._count, channels, 1, 1, device=self._device)

    def _chance(self, share: float) -> Tensor:
        return (self._uniform(0, 1) < share).float()

    def _axes(self, cells: int) -> tuple[Tensor, Tensor]:
        """x and y of each cell, from -0.5 to 0.5."""
        steps = cell_steps(cells, self._device)
        return steps[None], steps[:, None]

    def _along_and_across(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Coordinates along a random direction for each patch, and across it."""
        radians = self._uniform(0, 2 * math.pi)
        return x * radians.cos() + y * radians.sin(), y * radians.cos() - x * radians.sin()

    def _moved(self, crops: Tensor, targets: LandmarkTargets) -> tuple[Tensor, LandmarkTargets]:
        is_mirrored = self._chance(0.5).flatten()
        degrees = self._normal(TURN) + self._chance(WIDE_TURN_SHARE) * self._normal(WIDE_TURN)
        cos, sin, flip = (
            degrees.deg2rad().cos().flatten(),
            degrees.deg2rad().sin().flatten(),
            1 - 2 * is_mirrored,
        )
        turn = torch.stack([cos * flip, -sin, sin * flip, cos], 1).view(-1, 2, 2)
        scales = (self._normal(LOG_SCALE) + self._normal(LOG_ASPECT, 2)).exp().view(-1, 1, 2)
        shift = self._normal(SHIFT, 2).view(-1, 1, 2)
        x, y = self._axes(self._size)
        to_crop = (turn * scales * (2 / CROP_SPAN))[:, None, None]
        grid = to_crop[..., 0] * x[..., None] + to_crop[..., 1] * y[..., None]
        grid = grid + shift[:, None] * (2 / CROP_SPAN)
        pixels = crops.permute(0, 3, 1, 2).float()
        patches = functional.grid_sample(pixels, grid, "bilinear", "reflection", False) / 255
        moved = targets._replace(
            points=(targets.points - shift) @ turn / scales,
            world=torch.cat([targets.world[..., :2] @ turn, targets.world[..., 2:]], -1),
            right=(targets.right - is_mirrored).abs(),
        )
        return patches, moved

    def _hand_mask(self, targets: LandmarkTargets) -> Tensor:
        """(N, 1, size, size): near 1 around the bones of each hand whose points are all known."""
        starts, ends = (targets.points[:, ends, :, None, None] for ends in self.bones)
        offsets = torch.stack(torch.broadcast_tensors(*self._axes(_MASK_CELLS))) - starts
        bones = ends - starts
        along = (offsets * bones).sum(2, True) / bones.square().sum(2, True).clamp(min=1e-8)
        distances = (offsets - along.clamp(0, 1) * bones).norm(dim=2)
        distances[:, :6] *= 0.65  # the bones around the palm are thicker
        mask = ((_FINGER_RADIUS - distances.amin(1, True)) * _MASK_CELLS + 0.5).clamp(0, 1)
        mask = mask * (targets.point_weights.amin(1) > 0).view(-1, 1, 1, 1)
        return functional.interpolate(mask, self._size, mode="bilinear")

    def _dyed(self, patches: Tensor, mask: Tensor) -> Tensor:
        shading = (patches * self.luma).sum(1, True)
        brightness = (shading * mask).sum((2, 3), True) / mask.sum((2, 3), True).clamp(min=1)
        glove = shading / brightness.clamp(min=0.1) * self._uniform(0.1, 0.9, 3)
        darker = 1 - self._chance(DARKER_SKIN_SHARE) * self._uniform(0.2, 0.6) * mask
        return torch.lerp(patches * darker, glove, self._chance(GLOVE_SHARE) * mask)

    def _covered(self, patches: Tensor, mask: Tensor) -> Tensor:
        """Lays another patch's hand beside this one, and a bar of another's pixels over it."""
        away = functional.normalize(self._normal(1, 2), dim=1) * self._uniform(0.28, 0.55)
        x, y = self._axes(self._size)
        grid = torch.cat(self._along_and_across(x - away[:, :1], y - away[:, 1:]), 1)
        others = torch.cat([patches, mask], 1).roll(1, 0)
        other, cover = functional.grid_sample(
            others, 2 * grid.permute(0, 2, 3, 1), align_corners=False
        ).split(3, 1)
        chosen = self._chance(OTHER_HAND_SHARE) * (mask.amax((2, 3), True) > 0.5)
        patches = torch.lerp(patches, other, cover * chosen * (1 - self._chance(0.5) * mask))

        along, across = self._along_and_across(x - self._normal(0.2), y - self._normal(0.2))
        is_inside = (along.abs() < self._uniform(0.1, 0.5)) & (
            across.abs() < self._uniform(0.02, 0.1)
        )
        is_inside = is_inside * self._chance(OCCLUDED_SHARE)
        scenery = functional.interpolate(patches.roll(2, 0)[..., : self._size // 4], self._size)
        return torch.lerp(patches, scenery, is_inside)

    def _recoloured(self, patches: Tensor) -> Tensor:
        in_colour = 1 - self._chance(GREY_SHARE)
        grey = (patches * self.luma).sum(1, True)
        patches = torch.lerp(grey.expand_as(patches), patches, in_colour * self._uniform(0.55, 1.4))
        cast = 0.05 * in_colour + TINT_DEVIATION * (1 - in_colour) * self._chance(TINTED_SHARE)
        gain = (self._normal(0.16) - 0.08 + cast * self._normal(1, 3)).exp()
        patches = (patches * gain + self._normal(0.03)).clamp(1e-4, 1) ** self._normal(0.18).exp()
        return patches * (1 - self._chance(DARK_SHARE) * self._uniform(0.4, 0.8))

    def _degraded(self, patches: Tensor) -> Tensor:
        """Defocus or low resolution, motion blur, and noise."""
        blurred, zoom = round(BLURRED_SHARE * self._count), self._size / 128
        radius = round(_BLUR_RADIUS * zoom)
        steps = torch.arange(-radius, radius + 1, device=self._device) / zoom
        along, across = self._along_and_across(steps[None], steps[:, None])
        defocus = 0.3 + 1.6 * self._uniform(0, 1) ** 1.5
        streak = self._chance(0.5) * self._uniform(0, _BLUR_RADIUS - 1)
        squared = (along.abs() - streak).clamp(min=0).square() + across.square()
        kernels = (-squared / (2 * defocus**2)).exp()[:blurred]
        if blurred:
            padded = functional.pad(patches[:blurred], [radius] * 4, "replicate").transpose(0, 1)
            kernels = kernels / kernels.sum((2, 3), True)
            smooth = functional.conv2d(padded.contiguous(), kernels, groups=blurred)
            patches = torch.cat([smooth.transpose(0, 1), patches[blurred:]])
        grain = torch.randn(self._count, 3, 64, 64, device=self._device)
        grain = grain * self._chance(NOISE_SHARE) * self._uniform(0.005, 0.05)
        return (patches + functional.interpolate(grain, self._size, mode="bilinear")).clamp(0, 1)

    def _cut_off(self, patches: Tensor) -> Tensor:
        """Past a picture's edge a patch is grey."""
        along, _ = self._along_and_across(*self._axes(self._size))
        is_past = (along > self._uniform(0.08, 0.45)) & (self._chance(CUT_SHARE) > 0)
        return patches.masked_fill(is_past, GREY).contiguous(memory_format=torch.channels_last)

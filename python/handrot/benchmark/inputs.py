"""Seeded inputs for timing the ops."""

import math

import torch


def random_boxes(
    count: int, clustered: bool = False, rotated: bool = False, extent: float = 1000
) -> tuple[torch.Tensor, torch.Tensor]:
    """Boxes of 20 to 120 pixels on a square of side `extent`, and their scores.

    They are spread evenly, or crowd around 20 objects as a detector's do.
    """
    generator = torch.Generator().manual_seed(count)
    objects = 20 if clustered else count
    centre = extent * torch.rand(objects, 2, generator=generator)
    size = 20 + 100 * torch.rand(objects, 2, generator=generator)
    angle = 360 * torch.rand(objects, 1, generator=generator) - 180
    if clustered:
        owner = torch.randint(objects, (count,), generator=generator)
        jitter = 0.05 * torch.randn(count, 5, generator=generator)
        centre = centre[owner] + size[owner] * jitter[:, :2]
        size, angle = size[owner] * (1 + jitter[:, 2:4]), angle[owner] + 100 * jitter[:, 4:]
    parts = [centre, size, angle] if rotated else [centre - size / 2, centre + size / 2]
    return torch.cat(parts, 1), torch.rand(count, generator=generator)


def random_directions(count: int) -> torch.Tensor:
    angle = 2 * math.pi * torch.rand(count, generator=torch.Generator().manual_seed(count))
    return torch.stack([angle.cos(), angle.sin()], 1)

"""Seeded inputs for timing the ops."""

import math

import torch


def random_boxes(
    count: int, clustered: bool = False, rotated: bool = False
) -> tuple[torch.Tensor, torch.Tensor]:
    """Boxes of 20 to 120 pixels, and their scores.

    Spread boxes lie on a 1000-pixel square if there are 2,000, and are as dense at any count;
    NMS at 0.5 keeps most. Clustered boxes crowd around 20 objects, as a detector's do.
    """
    generator = torch.Generator().manual_seed(count)
    objects = 20 if clustered else count
    centre = (
        torch.rand(objects, 2, generator=generator) * 1000 * math.sqrt(max(objects, 2000) / 2000)
    )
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

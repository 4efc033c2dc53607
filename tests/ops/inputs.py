"""Inputs that several op tests share."""

import torch
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

NAN, INF = float("nan"), float("inf")

quick = settings(
    max_examples=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
seeds = st.integers(0, 2**31).map(lambda seed: torch.Generator().manual_seed(seed))

LAYOUTS = ("contiguous", "channels-last", "cropped", "cropped channels-last", "strided", "turned")
layouts = st.sampled_from(LAYOUTS)


def laid_out(maps, layout):
    """The same (N, C, H, W) values with other strides. Any gaps hold values that must not leak."""
    count, channels, height, width = maps.shape
    poison = NAN if maps.is_floating_point() else 255
    match layout:
        case "contiguous":
            return maps.contiguous()
        case "channels-last":
            view = maps.new_empty(count, height, width, channels).permute(0, 3, 1, 2)
        case "cropped":
            view = maps.new_full((count, channels, height + 2, width + 3), poison)[..., 2:, 3:]
        case "cropped channels-last":
            whole = maps.new_full((count, height + 2, width + 3, channels), poison)
            view = whole[:, 2:, 3:].permute(0, 3, 1, 2)
        case "strided":
            view = maps.new_full((count, 2 * channels, height, 2 * width), poison)[:, 1::2, :, 1::2]
        case "turned":
            view = maps.new_empty(count, channels, width, height).transpose(2, 3)
    return view.copy_(maps)


def upright_boxes(count, extent, generator=None):
    corner = extent * torch.rand(count, 2, generator=generator)
    return torch.cat([corner, corner + 5 + 30 * torch.rand(count, 2, generator=generator)], 1)


def rotated_boxes(count, extent, generator=None):
    span = torch.tensor([extent, extent, 30, 30, 360])
    return span * torch.rand(count, 5, generator=generator) + torch.tensor([0, 0, 5, 5, -180])


def directions(count, generator=None):
    angle = 2 * torch.pi * torch.rand(count, generator=generator)
    return torch.stack([angle.cos(), angle.sin()], 1)

"""Images brought to the device as (3, H, W) uint8 RGB tensors, and gathered into batches."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from handrot.images import Color, ImageLike, as_tensor, detached, to_rgb
from handrot.images.checks import check_color, check_float_range, check_size
from handrot.images.pixels import channels_first
from handrot.parallel import map_ahead
from handrot.pipeline.cuda.transfers import upload

_MOST_PIXELS_A_BATCH = 70_000_000


class DeviceImage(NamedTuple):
    pixels: Tensor
    borrowed: bool = False
    """Whether these are the caller's own pixels, read where they lie."""


class Stack(NamedTuple):
    """Images of one size, which a single launch can resize or cut patches from."""

    pixels: Tensor
    places: list[int]
    """Where each stands in its batch."""


@dataclass
class DeviceBatch:
    images: list[DeviceImage]
    guesses: dict[Any, Any] = field(default_factory=dict)
    """For each network that has run ahead of its step, a `lookahead.Guess`."""

    @cached_property
    def stacks(self) -> list[Stack]:
        """The first use copies images together, so it belongs on the runner's stream."""
        groups: dict[object, list[int]] = defaultdict(list)
        for place, image in enumerate(self.images):
            groups[place if image.borrowed else image.pixels.shape].append(place)
        return [
            Stack(_stacked([self.images[place].pixels for place in places]), places)
            for places in groups.values()
        ]


def load_image(image: ImageLike, color: Color, device: torch.device) -> DeviceImage:
    if not (isinstance(image, Tensor) and _can_stay(image, device)):
        return DeviceImage(upload(as_tensor(to_rgb(image, color)), device))
    check_color(color)
    given = channels_first(image.detach())[:3]
    check_size(given.size(2), given.size(1))
    pixels = given.to(device)
    if pixels.is_floating_point():
        check_float_range(*torch.stack(pixels.aminmax()).tolist())
        pixels = (pixels.float() * 255).round_().clamp_(0, 255).to(torch.uint8)
    if color == "bgr":
        pixels = pixels.flip(0)
    return DeviceImage(pixels.expand(3, -1, -1), borrowed=pixels is given)


def _can_stay(image: Tensor, device: torch.device) -> bool:
    is_plain = image.dtype is torch.uint8 or image.is_floating_point()
    return is_plain and image.device.type == device.type


def load_images(
    images: Iterable[ImageLike], color: Color, device: torch.device, threads: int
) -> Iterator[DeviceImage]:
    """Files are decoded ahead, on threads."""
    # A generator may refill the frame that it has just handed over.
    stays_put = isinstance(images, Sequence | Tensor)
    source = iter(images)
    first = list(islice(source, 1))
    images = chain(first, source)
    if first and _is_encoded(first[0]):
        decode = partial(to_rgb, color=color)
        for rgb in map_ahead(decode, map(detached, images), threads, 2 * threads):
            yield load_image(rgb, "rgb", device)
        return
    for image in images:
        loaded = load_image(image, color, device)
        yield DeviceImage(loaded.pixels.clone()) if loaded.borrowed and not stays_put else loaded


def _is_encoded(image: ImageLike) -> bool:
    return isinstance(image, str | os.PathLike | bytes)


def batches(images: Iterator[DeviceImage], most: int) -> Iterator[DeviceBatch]:
    """A failure is raised after a batch of the images before it."""
    batch: list[DeviceImage] = []
    pixels = 0
    try:
        for image in images:
            batch.append(image)
            pixels += image.pixels.numel() // 3
            if len(batch) == most or pixels >= _MOST_PIXELS_A_BATCH:
                yield DeviceBatch(batch)
                batch, pixels = [], 0
    except Exception:
        if batch:
            yield DeviceBatch(batch)
        raise
    if batch:
        yield DeviceBatch(batch)


def _stacked(images: list[Tensor]) -> Tensor:
    if len(images) == 1:
        return images[0][None]
    # Uploads are channels-last, and torch joins contiguous tensors in one launch.
    return torch.stack([pixels.permute(1, 2, 0) for pixels in images]).permute(0, 3, 1, 2)

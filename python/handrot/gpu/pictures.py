"""Images brought to the device as (3, H, W) uint8 RGB tensors, and gathered into batches."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch import Tensor

from handrot.gpu.transfers import upload
from handrot.images import (
    Color,
    ImageLike,
    as_tensor,
    channels_first,
    check_color,
    check_float_range,
    check_size,
    to_rgb,
)
from handrot.parallel import map_ahead

_MOST_PIXELS_A_BATCH = 70_000_000


class Picture(NamedTuple):
    pixels: Tensor
    borrowed: bool = False
    """Whether these are the caller's own pixels, read where they lie."""


class Stack(NamedTuple):
    """Pictures of one size, which a single launch can resize or cut patches from."""

    pixels: Tensor
    places: list[int]
    """Where each stands in its batch."""


def load_picture(image: ImageLike, color: Color, device: torch.device) -> Picture:
    if not (isinstance(image, Tensor) and _can_stay(image, device)):
        return Picture(upload(as_tensor(to_rgb(image, color)), device))
    check_color(color)
    given = channels_first(image.detach())[:3]
    check_size(given.size(2), given.size(1))
    pixels = given.to(device)
    if pixels.is_floating_point():
        check_float_range(*torch.stack(pixels.aminmax()).tolist())
        pixels = (pixels.float() * 255).round_().clamp_(0, 255).to(torch.uint8)
    if color == "bgr":
        pixels = pixels.flip(0)
    return Picture(pixels.expand(3, -1, -1), borrowed=pixels is given)


def _can_stay(image: Tensor, device: torch.device) -> bool:
    is_plain = image.dtype is torch.uint8 or image.is_floating_point()
    return is_plain and image.device.type == device.type


def load_pictures(
    images: Iterable[ImageLike], color: Color, device: torch.device, threads: int
) -> Iterator[Picture]:
    """Files are decoded ahead, on threads."""
    # A generator may refill the frame that it has just handed over.
    stays_put = isinstance(images, Sequence | Tensor)
    source = iter(images)
    first = list(islice(source, 1))
    images = chain(first, source)
    if first and _is_encoded(first[0]):
        held = (x if _is_encoded(x) else to_rgb(x, color).copy() for x in images)
        for rgb in map_ahead(to_rgb, held, threads, 2 * threads):
            yield load_picture(rgb, "rgb", device)
        return
    for image in images:
        picture = load_picture(image, color, device)
        yield Picture(picture.pixels.clone()) if picture.borrowed and not stays_put else picture


def _is_encoded(image: ImageLike) -> bool:
    return isinstance(image, str | os.PathLike | bytes)


def batches(pictures: Iterator[Picture], most: int) -> Iterator[list[Picture] | Exception]:
    """A failure comes last, as a value, after a batch of the pictures before it."""
    batch: list[Picture] = []
    pixels = 0
    failure: list[Exception] = []
    try:
        for picture in pictures:
            batch.append(picture)
            pixels += picture.pixels.numel() // 3
            if len(batch) == most or pixels >= _MOST_PIXELS_A_BATCH:
                yield batch
                batch, pixels = [], 0
    except Exception as error:
        failure.append(error)
    if batch:
        yield batch
    yield from failure


def stacks(batch: Sequence[Picture]) -> list[Stack]:
    groups: dict[object, list[int]] = defaultdict(list)
    for place, picture in enumerate(batch):
        groups[place if picture.borrowed else picture.pixels.shape].append(place)
    return [
        Stack(_stacked([batch[place].pixels for place in places]), places)
        for places in groups.values()
    ]


def _stacked(pictures: list[Tensor]) -> Tensor:
    if len(pictures) == 1:
        return pictures[0][None]
    # Uploads are channels-last, and torch joins contiguous tensors in one launch.
    return torch.stack([pixels.permute(1, 2, 0) for pixels in pictures]).permute(0, 3, 1, 2)

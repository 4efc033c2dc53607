"""Scenes gathered into batches, made ahead by workers and brought to the device."""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from handrot._opencv import cv2
from handrot.training.data.scenes import Scene, Scenes
from handrot.training.data.targets import mirror_targets, pad_targets
from handrot.training.ranks import Ranks
from handrot.training.recipe import Recipe

# A batch comes back mirrored this many batches later, when the weights have moved on.
ECHO_DELAY = 12


class Batch(NamedTuple):
    """Channels-last uint8 images (B, 3, H, W), and targets (B, rows, COLUMNS)."""

    images: Tensor
    clean: Tensor
    """The same before the changes of colour and quality. It has no rows unless it is needed."""
    targets: Tensor

    def mirrored(self) -> "Batch":
        targets = mirror_targets(self.targets, self.images.shape[-1])
        return Batch(self.images.flip(3), self.clean.flip(3), targets)


def collate(scenes: Sequence[Scene], rows: int) -> Batch:
    # Tensors, because in a worker torch stacks those straight into shared memory.
    def stack(arrays: Sequence[np.ndarray]) -> Tensor:
        return torch.utils.data.default_collate([torch.from_numpy(array) for array in arrays])

    images = stack([scene.pixels for scene in scenes])
    clean = [scene.clean for scene in scenes if scene.clean is not None]
    return Batch(
        images.permute(0, 3, 1, 2),
        (stack(clean) if clean else images[:0].clone()).permute(0, 3, 1, 2),
        stack([pad_targets(scene.targets, rows) for scene in scenes]),
    )


def load_batches(
    scenes: Scenes, steps: range, recipe: Recipe, ranks: Ranks, workers: int
) -> Iterator[Batch]:
    """This rank's part of each step's scenes, on its device. A step's batch is always the same."""
    if not recipe.echo:
        yield from _fresh_batches(scenes, steps, recipe.batch_size, ranks, workers)
        return
    numbers = range(steps.start // 2, (steps.stop + 1) // 2 + ECHO_DELAY)
    recent: deque[Batch] = deque(maxlen=ECHO_DELAY + 1)
    batches = _fresh_batches(scenes, numbers, recipe.batch_size, ranks, workers)
    for number, batch in zip(numbers, batches, strict=True):
        recent.append(batch)
        step = 2 * (number - ECHO_DELAY)
        if step in steps:
            yield batch
        if step + 1 in steps:
            yield recent[0].mirrored()


def loader(items: Any, collate: Callable, workers: int, **options: Any) -> DataLoader:
    """Its workers are forked where they can be, and it leaves torch's random state alone."""
    if workers:
        gc.collect()  # a forked worker would crash on freeing garbage that holds CUDA memory
    return DataLoader(
        items,
        collate_fn=collate,
        num_workers=workers,
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),
        **options,
    )


def _start_worker(_index: int) -> None:
    # Not 1, which would wait for the parent's threads to end.
    cv2.setNumThreads(0)


def _fresh_batches(
    scenes: Scenes, numbers: range, batch_size: int, ranks: Ranks, workers: int
) -> Iterator[Batch]:
    indices = [
        range(n * batch_size + ranks.index, (n + 1) * batch_size, ranks.count) for n in numbers
    ]
    batches = loader(
        scenes,
        partial(collate, rows=scenes.rows),
        workers,
        batch_sampler=indices,
        pin_memory=ranks.device.type == "cuda",
    )
    if ranks.device.type == "cpu":
        yield from batches
        return
    # On a stream of its own, the copy overlaps the step before.
    uploads = torch.cuda.Stream(ranks.device)
    for batch in batches:
        with torch.cuda.stream(uploads):
            uploaded = Batch(*(part.to(ranks.device) for part in batch))
        for part in uploaded:
            part.record_stream(torch.cuda.current_stream())
        yield uploaded

"""What the pipeline asks of a device. A runner schedules work, and decides nothing about hands."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from handrot.images import Color, ImageLike
from handrot.networks import ModelFile
from handrot.networks.engine import Engine
from handrot.pipeline.propose import Proposals

type Batch = Any
"""One or more checked images, in the runner's own form."""
type Pending[Value] = Callable[[], Value]
"""Waits for work that has been started, and gives its result on the host."""
type Step = Callable[[Batch, Any], Pending]
"""Starts on a batch, given the result of the step before."""
type PatchNetwork = Callable[[Tensor], Tensor]
"""From (N, 3, size, size) uint8 patches to float32 outputs with one row a patch."""


class Runner(Protocol):
    def engine(self, file: ModelFile) -> Engine:
        """The networks of a model file, on this device."""

    def running(self) -> AbstractContextManager:
        """The context in which to call the steps."""

    def load(self, image: ImageLike, color: Color) -> Batch:
        """A batch of one."""

    def sizes(self, batch: Batch) -> list[tuple[int, int]]:
        """Each image's width and height."""

    def propose(self, batch: Batch) -> Pending[Proposals]: ...

    def run_on_patches(
        self,
        network: PatchNetwork,
        size: int,
        batch: Batch,
        squares: np.ndarray,
        owners: np.ndarray,
    ) -> Pending[np.ndarray]:
        """The outputs for one or more (N, 5) squares, each cut from the image that owns it."""

    def run_many(
        self, steps: Sequence[Step], images: Iterable[ImageLike], color: Color
    ) -> Iterator[tuple[Batch, Any]]:
        """Each batch and its last step's result. A bad image raises after those before."""


def then[Value, Result](
    pending: Pending[Value], finish: Callable[[Value], Result]
) -> Pending[Result]:
    return lambda: finish(pending())


def run_steps(steps: Sequence[Step], batch: Batch, value: Any = None) -> Any:
    for step in steps:
        value = step(batch, value)()
    return value

"""Runs the pipeline on a CPU."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from handrot import ops
from handrot.images import Color, ImageLike, as_tensor, detached, to_rgb
from handrot.networks import ModelFile
from handrot.networks.cpu_engine import cpu_engine
from handrot.networks.engine import Engine
from handrot.parallel import map_ahead
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import LearnedProposer, Proposals, Proposer
from handrot.pipeline.runner import PatchNetwork, Pending, Step, run_steps
from handrot.pipeline.svm import SvmProposer
from handrot.threads import torch_threads

_PATCHES_AT_ONCE = 8  # more would spill from the cache


class CpuRunner:
    """A `Runner` whose batch is one (H, W, 3) uint8 RGB array.

    It uses `threads` for each image, and `run_many` works on `workers` images at once.
    """

    def __init__(self, file: ModelFile, search: Search, threads: int, workers: int = 1) -> None:
        self._threads, self._workers = threads, workers
        self._file, self._engine = file, cpu_engine(file, threads)
        is_learned = search.proposals == "learned"
        self.proposer: Proposer = (
            LearnedProposer(file, self._engine, search)
            if is_learned
            else SvmProposer.named(search.proposals, file, self._engine, search.min_hand_size)
        )
        # Beside an 8-bit engine the other steps are small, and two pools slow each other down.
        self._torch_threads = 1 if file.graphs and is_learned else threads

    def engine(self, file: ModelFile) -> Engine:
        return self._engine if file is self._file else cpu_engine(file, self._threads)

    @contextmanager
    def running(self) -> Iterator[None]:
        with torch.inference_mode(), torch_threads(self._torch_threads):
            yield

    def load(self, image: ImageLike, color: Color) -> np.ndarray:
        return to_rgb(image, color)

    def sizes(self, batch: np.ndarray) -> list[tuple[int, int]]:
        return [(batch.shape[1], batch.shape[0])]

    def propose(self, batch: np.ndarray) -> Pending[Proposals]:
        return lambda: self.proposer.propose(batch)

    def run_on_patches(
        self,
        network: PatchNetwork,
        size: int,
        batch: np.ndarray,
        squares: np.ndarray,
        owners: np.ndarray,
    ) -> Pending[np.ndarray]:
        image, parts = as_tensor(batch), []
        for start in range(0, len(squares), _PATCHES_AT_ONCE):
            part = torch.from_numpy(squares[start : start + _PATCHES_AT_ONCE])
            parts.append(network(ops.upright_patches(image, part, size)).numpy())
        return lambda: np.concatenate(parts)

    def run_many(
        self, steps: Sequence[Step], images: Iterable[ImageLike], color: Color
    ) -> Iterator[tuple[np.ndarray, Any]]:
        def run(image: ImageLike) -> tuple[np.ndarray, Any]:
            rgb = self.load(image, color)
            with self.running():
                return rgb, run_steps(steps, rgb)

        if self._workers == 1:
            return map(run, images)
        return map_ahead(run, map(detached, images), self._workers, 2 * self._workers)

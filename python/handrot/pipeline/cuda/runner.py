"""Puts the steps on a stream of their own, and waits only for their results."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch

from handrot.images import Color, ImageLike, to_rgb
from handrot.networks import ModelFile
from handrot.networks.engine import Engine
from handrot.pipeline.cpu import CpuRunner
from handrot.pipeline.cuda.engine import FusedEngine
from handrot.pipeline.cuda.graphs import Graphs
from handrot.pipeline.cuda.images import DeviceBatch, batches, load_image, load_images
from handrot.pipeline.cuda.lookahead import Lookahead
from handrot.pipeline.cuda.patches import run_on_patches
from handrot.pipeline.cuda.propose import CANVAS_COUNTS, USUAL_ROOM, BatchProposer, unpadded
from handrot.pipeline.cuda.transfers import Download
from handrot.pipeline.landmarks import Landmarker
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import Proposals, window_weights
from handrot.pipeline.refine import Refiner
from handrot.pipeline.runner import PatchNetwork, Pending, Step


class CudaRunner:
    """A `Runner` whose images lie on `device`. Only the SVM proposers run on the CPU."""

    def __init__(
        self,
        file: ModelFile,
        search: Search,
        device: torch.device,
        threads: int,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        self._device, self._threads, self._dtype = device, threads, dtype
        self._lock, self._streams = threading.Lock(), torch.get_device_module(device)
        self._stream = self._streams.Stream(device)
        self._svm = None if search.proposals == "learned" else CpuRunner(file, search, threads)
        self._preset = search.preset
        self._lookahead: Lookahead | None = None
        with self._enqueuing():
            self._file, self._engine = file, FusedEngine(file, device, dtype)
            self._graphs = Graphs(device)
            windows = window_weights(file, device)
            self._proposer = BatchProposer(self._engine, windows, search, self._graphs)

    def engine(self, file: ModelFile) -> Engine:
        if file is self._file:
            return self._engine
        with self._enqueuing():
            return FusedEngine(file, self._device, self._dtype)

    def look_ahead(self, refiner: Refiner, landmarker: Landmarker | None) -> None:
        """From now on, start these steps' networks right behind a single picture's proposer."""
        # A second pass moves the boxes, and decoding a mirror image needs numbers from the host.
        if not (self._preset.second_pass or self._preset.mirrored):
            self._lookahead = Lookahead(self._graphs, refiner, landmarker)

    def running(self) -> AbstractContextManager:
        return nullcontext()

    def load(self, image: ImageLike, color: Color) -> DeviceBatch:
        return DeviceBatch([load_image(image, color, self._device)])

    def sizes(self, batch: DeviceBatch) -> list[tuple[int, int]]:
        return [(image.pixels.size(2), image.pixels.size(1)) for image in batch.images]

    def propose(self, batch: DeviceBatch) -> Pending[Proposals]:
        if self._svm:
            return lambda: self._propose_on_host(batch)
        return self._propose_on_device(batch, USUAL_ROOM)

    def run_on_patches(
        self,
        network: PatchNetwork,
        size: int,
        batch: DeviceBatch,
        squares: np.ndarray,
        owners: np.ndarray,
    ) -> Pending[np.ndarray]:
        guess = batch.guesses.get(network)
        if guess and (outputs := guess.outputs_for(squares)) is not None:
            return lambda: outputs
        with self._enqueuing():
            return run_on_patches(self._graphs, network, size, batch.stacks, squares, owners)

    def run_many(
        self, steps: Sequence[Step], images: Iterable[ImageLike], color: Color
    ) -> Iterator[tuple[DeviceBatch, Any]]:
        loaded = load_images(images, color, self._device, self._threads)
        results: Iterator[tuple[DeviceBatch, Any]]
        results = ((batch, None) for batch in batches(loaded, CANVAS_COUNTS[-1]))
        for step in steps:
            results = _one_ahead(step, results)
        return results

    def _propose_on_device(self, batch: DeviceBatch, room: int) -> Pending[Proposals]:
        """Results have a fixed size on the device, so a crowd is scanned again with more room."""
        pending: Pending[np.ndarray]
        with self._enqueuing():
            rows = self._proposer.in_one_graph(batch.stacks) if room == USUAL_ROOM else None
            if rows is None:
                pending = Download(self._proposer.in_groups(batch.stacks, room)).wait
            elif self._lookahead and len(rows) == 1:
                pending = self._lookahead(batch.stacks[0].pixels, rows, batch.guesses)
            else:
                pending = Download(rows).wait
        return lambda: unpadded(pending()) or self._propose_on_device(batch, 8 * room)()

    def _propose_on_host(self, batch: DeviceBatch) -> Proposals:
        assert self._svm is not None
        parts = []
        with self._svm.running():
            for owner, image in enumerate(batch.images):
                boxes, scores, owners = self._svm.proposer.propose(to_rgb(image.pixels))
                parts.append((boxes, scores, owners + owner))
        return Proposals(*map(np.concatenate, zip(*parts, strict=True)))

    @contextmanager
    def _enqueuing(self) -> Iterator[None]:
        """Work goes on our stream, behind whatever the caller's is doing to the images."""
        with self._lock:
            self._stream.wait_stream(self._streams.current_stream(self._device))
            # Not inference mode: the random state that a capture sets up outlives it, and the
            # user's own captures could then no longer update it.
            with (
                self._streams.stream(self._stream),
                torch.inference_mode(False),
                torch.no_grad(),
                torch.autocast(self._device.type, enabled=False),
            ):
                yield


def _one_ahead(
    step: Step, inputs: Iterator[tuple[DeviceBatch, Any]]
) -> Iterator[tuple[DeviceBatch, Any]]:
    """Starts a step on the next batch before waiting for this one, so that the GPU stays busy."""
    started: list[tuple[DeviceBatch, Pending]] = []
    while True:
        try:
            batch, value = next(inputs)
            started.append((batch, step(batch, value)))
        except Exception as error:
            yield from ((batch, wait()) for batch, wait in started)
            if isinstance(error, StopIteration):
                return
            raise
        if len(started) > 1:
            batch, wait = started.pop(0)
            yield batch, wait()

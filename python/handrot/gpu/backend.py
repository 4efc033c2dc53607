"""Schedules both stages on a stream of their own, and waits only for their results."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import torch

from handrot import ops
from handrot.backend import Search
from handrot.cpu_backend import CpuBackend
from handrot.geometry import envelope
from handrot.gpu.engine import FusedEngine
from handrot.gpu.first_stage import CANVAS_COUNTS, MOST_CANVAS_PIXELS, FirstStage, buffer_bytes
from handrot.gpu.graphs import Graphs
from handrot.gpu.pictures import Picture, Stack, batches, load_picture, load_pictures, stacks
from handrot.gpu.second_stage import SecondStage
from handrot.gpu.transfers import Download
from handrot.images import Color, ImageLike, to_rgb
from handrot.networks import ModelFile
from handrot.networks.rotation_aware import Refined
from handrot.ops._cuda import CudaUnavailableError, load_kernels
from handrot.presets import FINAL_OVERLAP
from handrot.proposals import Proposals
from handrot.proposals.learned import window_weights
from handrot.refinement import final_scores


def cuda_device(name: str) -> torch.device:
    """The GPU that "cuda" or "cuda:N" means now, or an error that says what is missing."""
    load_kernels()
    index, count = torch.device(name).index, torch.cuda.device_count()
    if index is not None and index >= count:
        raise CudaUnavailableError(f"cannot use {name}: torch sees {count} GPU(s)")
    return torch.device("cuda", torch.cuda.current_device() if index is None else index)


class _Scan(NamedTuple):
    """A batch whose first stage is under way."""

    batch: list[Picture]
    stacks: list[Stack]
    proposals: Download | None


class _Judgement(NamedTuple):
    """A batch whose second stage is under way, unless it had no proposals."""

    scan: _Scan
    proposals: Sequence[np.ndarray]
    results: Download | None

    def wait(self) -> list[tuple[Refined, np.ndarray]]:
        """Few boxes are left, and the host suppresses them sooner than it could start kernels."""
        places = [place for stack in self.scan.stacks for place in stack.places]
        lists = [self.proposals[place] for place in places]
        found = self.results.wait() if self.results else np.empty((0, 7), np.float32)
        scores = final_scores(np.concatenate(lists)[:, 5], found[:, 6])
        owners = np.repeat(places, list(map(len, lists)))
        bounds, ranks, groups = map(torch.from_numpy, (envelope(found), scores, owners))
        kept = ops.batched_nms(bounds, ranks, groups, FINAL_OVERLAP).numpy()
        starts = dict(zip(places, accumulate(map(len, lists), initial=0), strict=False))
        owns = (kept[owners[kept] == place] for place in range(len(places)))
        return [
            (Refined(found[own, :5], found[own, 5], scores[own]), own - starts[place])
            for place, own in enumerate(owns)
        ]


def _as_rows(proposals: Proposals) -> np.ndarray:
    return torch.column_stack(tuple(proposals)).float().numpy()


class GpuBackend:
    """A `Backend` whose pictures lie on `device`. Only the SVM proposers run on the CPU."""

    def __init__(
        self,
        file: ModelFile,
        search: Search,
        device: torch.device,
        threads: int,
        dtype: torch.dtype = torch.float16,
    ) -> None:
        self._device, self._threads, self._lock = device, threads, threading.Lock()
        self._streams = torch.get_device_module(device)
        self._stream = self._streams.Stream(device)
        self._svm = None if search.proposals == "learned" else CpuBackend(file, search, threads)
        directed = self._svm is None or self._svm.proposer.directed
        with self._enqueuing():
            engine = FusedEngine(file, device, dtype)
            graphs = Graphs(device, buffer_bytes(MOST_CANVAS_PIXELS))  # patches take less
            self._first = FirstStage(engine, window_weights(file, device), search, graphs)
            self._second = SecondStage(engine, search.preset, directed, graphs)

    def load(self, image: ImageLike, color: Color) -> Picture:
        return load_picture(image, color, self._device)

    def propose(self, picture: Picture) -> Proposals:
        rows = torch.from_numpy(self._proposals(self._scan([picture]), 0.0)[0])
        return Proposals(rows[:, :5], rows[:, 5])

    def judge(self, picture: Picture, proposals: Proposals) -> tuple[Refined, np.ndarray]:
        unscanned = _Scan([picture], stacks([picture]), None)
        return self._judge(unscanned, [_as_rows(proposals)]).wait()[0]

    def find(self, picture: Picture, threshold: float) -> Refined:
        return self._follow(self._scan([picture]), threshold).wait()[0][0]

    def find_many(
        self, images: Iterable[ImageLike], color: Color, threshold: float
    ) -> Iterator[Refined]:
        """While the caller takes one batch's results and another loads, the GPU scans a third."""
        pictures = load_pictures(images, color, self._device, self._threads)
        scan = None
        for batch in batches(pictures, CANVAS_COUNTS[-1]):
            judgement = self._follow(scan, threshold) if scan else None
            scan = None if isinstance(batch, Exception) else self._scan(batch)
            if judgement:
                yield from (hands for hands, _ in judgement.wait())
            if isinstance(batch, Exception):
                raise batch
        if scan:
            yield from (hands for hands, _ in self._follow(scan, threshold).wait())

    @contextmanager
    def _enqueuing(self) -> Iterator[None]:
        """Work goes on our stream, behind whatever the caller's is doing to the pictures."""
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

    def _scan(self, batch: list[Picture]) -> _Scan:
        with self._enqueuing():
            stacked = stacks(batch)
            return _Scan(batch, stacked, None if self._svm else Download(self._first(stacked)))

    def _proposals(self, scan: _Scan, floor: float) -> list[np.ndarray]:
        if self._svm:
            found = (self._svm.propose(to_rgb(picture.pixels)) for picture in scan.batch)
            return [_as_rows(proposals.at_least(floor)) for proposals in found]
        assert scan.proposals is not None
        return [rows[rows[:, 5] >= floor] for rows in scan.proposals.wait()]

    def _follow(self, scan: _Scan, threshold: float) -> _Judgement:
        # The final score is at most the root of the proposal's.
        return self._judge(scan, self._proposals(scan, threshold**2))

    def _judge(self, scan: _Scan, proposals: Sequence[np.ndarray]) -> _Judgement:
        if not any(map(len, proposals)):
            return _Judgement(scan, proposals, None)
        with self._enqueuing():
            return _Judgement(scan, proposals, Download(self._second(scan.stacks, proposals)))

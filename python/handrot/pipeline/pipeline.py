"""image -> proposer -> nms -> upright patches -> refiner -> nms -> landmarks -> Hands

The refiner is the paper's network: shared -> rotation -> derotate -> detection.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from handrot.hands import Hands
from handrot.images import Color, ImageLike
from handrot.networks import LandmarkFile, ModelFile
from handrot.ops import kernels
from handrot.pipeline.cpu import CpuRunner
from handrot.pipeline.given_boxes import keep_rotated_boxes, refine_given_boxes
from handrot.pipeline.landmarks import Landmarker
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import Proposals
from handrot.pipeline.refine import Refiner
from handrot.pipeline.runner import Batch, Pending, Runner, Step, run_steps, then
from handrot.pipeline.sides import with_paired_sides
from handrot.pipeline.suppress import Found, could_reach, merge_same_landmarks, suppress


class Pipeline:
    """Each step starts its work on the runner's device, and returns what waits for the result."""

    def __init__(
        self, runner: Runner, file: ModelFile, landmarks: LandmarkFile | None, search: Search
    ) -> None:
        self.runner, self.file, self.landmark_file = runner, file, landmarks
        self.refiner = Refiner(runner, runner.engine(file), search)
        self.landmarker = Landmarker(runner, landmarks, search.preset) if landmarks else None

    def steps(self, threshold: float) -> list[Step]:
        return [
            partial(self.propose, threshold),
            partial(self.refine, threshold),
            self.add_landmarks,
        ]

    def propose(self, threshold: float, batch: Batch, _: Any = None) -> Pending[Proposals]:
        return then(self.runner.propose(batch), partial(could_reach, threshold))

    def refine(self, threshold: float, batch: Batch, proposals: Proposals) -> Pending[Found]:
        return then(self.refiner(batch, proposals), partial(suppress, threshold, proposals))

    def add_landmarks(self, batch: Batch, found: Found) -> Pending[Found]:
        if self.landmarker is None:
            return lambda: found
        hands = self.landmarker(batch, found.hands, found.proposals.owners)
        merged = then(hands, lambda hands: merge_same_landmarks(found._replace(hands=hands)))
        return then(merged, with_paired_sides)

    def find(self, image: ImageLike, color: Color, threshold: float) -> Hands:
        with self.runner.running():
            batch = self.runner.load(image, color)
            return run_steps(self.steps(threshold), batch).by_image(self.runner.sizes(batch))[0]

    def find_in_boxes(self, image: ImageLike, color: Color, boxes: np.ndarray) -> Hands:
        """One hand for each of a user's (N, 4) or (N, 5) boxes, with no search."""
        with self.runner.running():
            batch, owners = self.runner.load(image, color), np.zeros(len(boxes), np.int64)
            hands = refine_given_boxes(self.refiner, batch, boxes, owners)
            if self.landmarker:
                hands = self.landmarker(batch, hands, owners)()
        return replace(keep_rotated_boxes(hands, boxes), image_size=self.runner.sizes(batch)[0])

    def find_many(
        self, images: Iterable[ImageLike], color: Color, threshold: float
    ) -> Iterator[Hands]:
        """A bad image raises in its turn, after the results before it."""
        for batch, found in self.runner.run_many(self.steps(threshold), images, color):
            yield from found.by_image(self.runner.sizes(batch))


def build_pipeline(
    file: ModelFile,
    landmarks: LandmarkFile | None,
    search: Search,
    device: str,
    threads: int,
    many: bool = False,
) -> Pipeline:
    """With `many`, a CPU gives each thread an image, which is faster than sharing one."""
    if device.startswith("cpu"):
        runner = CpuRunner(file, search, *((1, threads) if many else (threads, 1)))
        return Pipeline(runner, file, landmarks, search)
    from handrot.pipeline import cuda

    gpu = cuda.CudaRunner(file, search, kernels.cuda_device(device), threads)
    pipeline = Pipeline(gpu, file, landmarks, search)
    gpu.look_ahead(pipeline.refiner, pipeline.landmarker)
    return pipeline

"""image -> proposer -> nms -> upright patches -> refiner -> nms -> Hands

The refiner is the paper's network: shared -> rotation -> derotate -> detection.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from handrot.hands import Hands
from handrot.images import Color, ImageLike
from handrot.networks import ModelFile
from handrot.ops import kernels
from handrot.pipeline.cpu import CpuRunner
from handrot.pipeline.presets import Search
from handrot.pipeline.propose import Proposals
from handrot.pipeline.refine import Refiner
from handrot.pipeline.runner import Batch, Pending, Runner, Step, run_steps, then
from handrot.pipeline.suppress import Found, could_reach, suppress


class Pipeline:
    """Each step starts its work on the runner's device, and returns what waits for the result."""

    def __init__(self, runner: Runner, file: ModelFile, search: Search) -> None:
        self.runner = runner
        self.refiner = Refiner(runner, runner.engine(file), search)

    def steps(self, threshold: float) -> list[Step]:
        return [partial(self.propose, threshold), partial(self.refine, threshold)]

    def propose(self, threshold: float, batch: Batch, _: Any = None) -> Pending[Proposals]:
        return then(self.runner.propose(batch), partial(could_reach, threshold))

    def refine(self, threshold: float, batch: Batch, proposals: Proposals) -> Pending[Found]:
        return then(self.refiner(batch, proposals), partial(suppress, threshold, proposals))

    def find(self, image: ImageLike, color: Color, threshold: float) -> Hands:
        with self.runner.running():
            return run_steps(self.steps(threshold), self.runner.load(image, color)).hands

    def find_many(
        self, images: Iterable[ImageLike], color: Color, threshold: float
    ) -> Iterator[Hands]:
        """A bad image raises in its turn, after the results before it."""
        for count, found in self.runner.run_many(self.steps(threshold), images, color):
            yield from found.by_image(count)


def build_pipeline(
    file: ModelFile, search: Search, device: str, threads: int, many: bool = False
) -> Pipeline:
    """With `many`, a CPU gives each thread an image, which is faster than sharing one."""
    runner: Runner
    if device.startswith("cpu"):
        runner = CpuRunner(file, search, *((1, threads) if many else (threads, 1)))
    else:
        from handrot.pipeline import cuda

        runner = cuda.CudaRunner(file, search, kernels.cuda_device(device), threads)
    return Pipeline(runner, file, search)

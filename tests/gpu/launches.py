"""Counts what the CUDA path asks of the device, while it runs on the host."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpu.stand_in import READS_THE_DEVICE, capture_on_host, cuda_detector_on_host
from handrot.ops import _cuda
from handrot.pipeline.cuda import graphs, runner, transfers


class Launches(TorchDispatchMode):
    """`counts` has the graph replays, the kernels outside them, the copies and the host's waits."""

    def __init__(self):
        super().__init__()
        self.counts, self._hidden = Counter(), False

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        name = op.overloadpacket.__name__
        if op.overloadpacket in READS_THE_DEVICE:
            kind = "waits"
        elif op.is_view or "empty" in name:
            kind = None
        else:
            kind = "copies" if name in ("copy_", "clone", "_to_copy") else "kernels"
        return self.counted(kind, op)(*args, **(kwargs or {}))

    def counted(self, kind, function):
        """`function`, as one of this kind, or as nothing, whatever it calls itself."""

        def call(*args, **kwargs):
            hidden, self._hidden = self._hidden, True
            if kind and not hidden:
                self.counts[kind] += 1
            try:
                return function(*args, **kwargs)
            finally:
                self._hidden = hidden

        return call


@contextmanager
def counting_launches():
    """Gives the counts of the detectors that are made and run inside."""
    launches, runs = Launches(), runner.CudaRunner

    def capture(body, pool):
        replay, pool = capture_on_host(body, pool)
        return launches.counted("replays", replay), pool

    # The runner touches the device only in these two. Elsewhere, tensors are the host's.
    def load_image(*arguments, real=runner.load_image):
        with launches:
            return real(*arguments)

    @contextmanager
    def enqueuing(self, real=runs._enqueuing):
        with real(self), launches:
            yield

    def enqueue(*arguments):
        is_counted = launches in torch.utils._python_dispatch._get_current_dispatch_mode_stack()
        launches.counted("kernels" if is_counted else None, on_host)(*arguments)

    with cuda_detector_on_host(), pytest.MonkeyPatch.context() as patch:
        on_host = _cuda._enqueue
        patch.setattr(_cuda, "_enqueue", enqueue)
        patch.setattr(graphs, "capture", capture)
        patch.setattr(runs, "_enqueuing", enqueuing)
        patch.setattr("handrot.pipeline.cuda.images.load_image", load_image)
        patch.setattr(runner, "load_image", load_image)
        patch.setattr(transfers, "_staged", launches.counted(None, transfers._staged))
        for owner, name in [(torch.cpu.Event, "synchronize"), (torch.cpu, "synchronize")]:
            patch.setattr(owner, name, launches.counted("waits", getattr(owner, name)))
        yield launches.counts

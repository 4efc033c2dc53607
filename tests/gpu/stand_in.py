"""Makes `Detector(device="cuda")` run its CUDA path on CPU tensors."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gpu.on_host import cuda_kernels_on_host
from handrot.ops import kernels
from handrot.pipeline import cuda

aten = torch.ops.aten
READS_THE_DEVICE = {
    aten._local_scalar_dense,
    aten.nonzero,
    aten.masked_select,
    aten.equal,
    torch.ops.handrot.nms,
    torch.ops.handrot.nms_rotated,
}


class CaptureRules(TorchDispatchMode):
    """Fails on what a real capture would refuse or freeze: waits, and data from the host."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        assert op.overloadpacket not in READS_THE_DEVICE, f"{op} synchronises"
        assert op.overloadpacket is not aten.lift_fresh, "a tensor is made from Python values"
        if op.overloadpacket in (aten.index, aten.index_put_):
            assert all(i is None or i.dtype != torch.bool for i in args[1]), "a mask synchronises"
        return op(*args, **(kwargs or {}))


def capture_on_host(body, pool):
    def replay():
        # A tensor made without naming its device would land on the wrong one: here, on "meta".
        with CaptureRules(), torch.device("meta"):
            body()

    return replay, pool


@contextmanager
def cuda_detector_on_host(dtype=torch.float32):
    with cuda_kernels_on_host(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "cuda_device", lambda name: torch.device("cpu"))
        patch.setattr(cuda, "CudaRunner", partial(cuda.CudaRunner, dtype=dtype))
        patch.setattr(cuda.graphs, "capture", capture_on_host)
        yield

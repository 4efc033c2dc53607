"""Where the CUDA kernels can run: "host" stands in for a GPU, and "gpu" is a real one."""

from contextlib import contextmanager, nullcontext

import pytest
import torch

from gpu.on_host import cuda_kernels_on_host

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA_DEVICES = [
    pytest.param("host", marks=pytest.mark.cuda_on_host),
    pytest.param("gpu", marks=[pytest.mark.gpu, NEEDS_GPU]),
]


@contextmanager
def using(name):
    with cuda_kernels_on_host() if name == "host" else nullcontext():
        yield torch.device("cuda" if name == "gpu" else "cpu")

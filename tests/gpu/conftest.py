import pytest
import torch

from gpu.devices import CUDA_DEVICES


@pytest.fixture(params=CUDA_DEVICES)
def cuda(request):
    """The name to pass to `using`."""
    return request.param


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)

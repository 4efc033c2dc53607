import pytest
import torch

from gpu.devices import CUDA_DEVICES, using


@pytest.fixture(params=["cpu", *CUDA_DEVICES])
def device(request):
    with using(request.param) as device:
        yield device


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)

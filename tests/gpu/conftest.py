import pytest
import torch

from gpu.devices import CUDA_DEVICES
from handrot.pipeline.cuda.graphs import Graphs


@pytest.fixture(params=CUDA_DEVICES)
def cuda(request):
    """The name to pass to `using`."""
    return request.param


@pytest.fixture
def captures(monkeypatch):
    """A list that grows with each graph recorded."""
    recorded, record = [], Graphs._record

    def counted(self, function, *arguments):
        recorded.append(getattr(function, "func", function).__name__)
        return record(self, function, *arguments)

    monkeypatch.setattr(Graphs, "_record", counted)
    return recorded


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)

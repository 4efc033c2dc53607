import gc
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gpu.devices import using
from gpu.stand_in import CaptureRules, capture_on_host
from handrot.networks.layers import GREY_BYTE, conv_layers
from handrot.ops._cuda import launch
from handrot.pipeline.canvas import oversampling, scaled_canvas, scaled_size
from handrot.pipeline.cuda import engine, graphs


@pytest.mark.parametrize("scale", [2, 1, 0.77, 0.5, 0.31, 0.1, 0.001])
def test_resize_matches_the_cpu_canvas(cuda, scale):
    rgb = np.random.default_rng(0).integers(256, size=(97, 211, 3), dtype=np.uint8)
    expected = torch.from_numpy(scaled_canvas(rgb, scale))
    with using(cuda) as device:
        images = torch.from_numpy(rgb).to(device).permute(2, 0, 1).expand(2, -1, -1, -1)
        canvases = images.new_empty((2, *expected.shape))
        size = scaled_size(97, 211, scale)
        launch("resize", images, canvases, *size, 0, 0, oversampling(scale), GREY_BYTE)
    assert_close(canvases[1].cpu(), expected, atol=1, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("rectified", [False, True])
@pytest.mark.parametrize(
    ("kernel", "stride", "groups"),
    [(1, 1, 1), (3, 2, 1), (3, 1, 24), (3, 2, 24), (5, 1, 24), (5, 2, 24), (7, 1, 24)],
)
def test_a_fused_layer_equals_its_parts(cuda, kernel, stride, groups, rectified, dtype):
    layers = nn.Sequential(*conv_layers(24, 24, kernel, stride, groups)[: 2 + rectified])
    layers.requires_grad_(False)(3 * torch.randn(8, 24, 6, 6) + 1)
    maps = torch.randn(2, 24, 7, 10).contiguous(memory_format=torch.channels_last)
    expected = layers.eval()(maps)
    engine._fuse(layers)
    assert all(isinstance(layer, nn.Identity) for layer in layers[1:])
    with using(cuda) as device:
        actual = layers.to(device, dtype)(maps.to(device, dtype))
    assert actual.is_contiguous(memory_format=torch.channels_last)
    assert_close(actual.cpu().float(), expected, atol=5e-3, rtol=2e-3)


def weighted_sum(maps, weights):
    return maps.sum(1) * weights


@pytest.fixture
def runner(cuda, monkeypatch):
    device = torch.device("cuda" if cuda == "gpu" else "cpu")
    if cuda == "host":
        monkeypatch.setattr(graphs, "capture", capture_on_host)
    return graphs.Graphs(device), device


def test_graphs_share_a_buffer_without_mixing_results(runner, captures, monkeypatch):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 2)
    runner, device = runner
    shapes = [(3, 5), (4, 9), (1, 5), (2, 6), (4, 9)]
    inputs = [(torch.rand(s, device=device), torch.rand(s[0], device=device)) for s in shapes]
    results = []
    for maps, weights in inputs:
        slots = runner.slots(((4, maps.size(1)), maps.dtype), ((4,), weights.dtype))
        slots[0][: len(maps)], slots[1][: len(maps)] = maps, weights
        results.append(runner.run(weighted_sum, *slots)[: len(maps)].clone())
    assert_close(results, [weighted_sum(*pair) for pair in inputs])
    assert len(captures) == 2


def test_no_garbage_is_collected_during_a_capture(monkeypatch):
    for name in ("CUDAGraph", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "graph", Mock(return_value=nullcontext()))
    collecting = []
    graphs.capture(lambda: collecting.append(gc.isenabled()), None)
    assert collecting == [False] and gc.isenabled()


@pytest.mark.parametrize(
    "forbidden", [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x.new_tensor([1.0])]
)
def test_the_stand_in_for_capture_refuses_what_a_gpu_would(forbidden):
    values = torch.rand(3)
    with pytest.raises(AssertionError), CaptureRules():
        forbidden(values)

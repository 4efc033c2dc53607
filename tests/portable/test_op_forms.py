"""A user's module that calls the ops, through `torch.onnx.export`, against the kernels."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

from handrot import ops
from portable.onnx_checks import session_of


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_exports(function, make_inputs, free_axes, counts, **tolerance):
    """Traced on `make_inputs(3)`, and run on each of `counts`."""

    class Module(nn.Module):
        def forward(self, inputs):
            return function(*inputs)

    module = Module().eval()
    module.part = function
    shapes = tuple(dict.fromkeys(axes, Dim.DYNAMIC) for axes in free_axes)
    program = torch.onnx.export(module, (make_inputs(3),), dynamic_shapes=(shapes,), verbose=False)
    session = session_of(program.model_proto.SerializeToString())
    for inputs in map(make_inputs, counts):
        feed = {end.name: x.numpy() for end, x in zip(session.get_inputs(), inputs, strict=True)}
        assert_close(torch.from_numpy(session.run(None, feed)[0]), module(inputs), **tolerance)


@pytest.mark.parametrize("mode", ["bilinear", "mean"])
def test_a_network_with_derotate(mode):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.derotate = nn.Conv2d(3, 4, 3), ops.Derotate(mode)

        def forward(self, images, direction):
            return self.derotate(self.conv(images), direction)

    def inputs(count):
        direction = nn.functional.normalize(torch.randn(count, 2))
        direction[0] = torch.tensor([0.0, 1.0])
        return torch.randn(count, 3, 6 + count, 9), direction

    assert_exports(Network(), inputs, [(0, 2), (0,)], [1, 6], atol=1e-4, rtol=0)


def test_score_windows():
    def inputs(count):
        return torch.randn(count, 5, 4 + count, 9), torch.randn(2, 5, 3, 4), torch.randn(2)

    assert_exports(ops.score_windows, inputs, [(0, 2), (), ()], [1, 4], atol=1e-4, rtol=0)


@pytest.mark.parametrize("max_kept", [None, 7])
def test_nms(max_kept):
    def inputs(count):
        corners, scores = torch.rand(count, 2) * 50, torch.randn(count)
        boxes = torch.cat([corners, corners + 5 + torch.rand(count, 2) * 20], 1)
        boxes[2::9, 1], scores[5::11] = torch.nan, torch.nan
        return boxes, scores

    assert_exports(lambda *x: ops.nms(*x, 0.3, max_kept), inputs, [(0,), (0,)], [0, 1, 200])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("indexed", [False, True])
def test_upright_patches(dtype, indexed):
    def inputs(count):
        images = (torch.rand(2, 3, 30 + count, 40) * 255).to(dtype)
        # Boxes of one size need the same number of samples: 1 by 1, up to 3 by 5.
        sizes = torch.tensor([4.0, 7.0]).expand(count, 2) * count
        boxes = torch.cat([torch.rand(count, 2) * 40, sizes, torch.rand(count, 1) * 360], 1)
        return (images, boxes, torch.arange(count) % 2) if indexed else (images[0], boxes)

    def patches(image, boxes, *index):
        return ops.upright_patches(image, boxes, 8, 0.3, *index)

    free = [(2,), (0,), (0,)] if indexed else [(1,), (0,)]
    tolerance = 1 if dtype is torch.uint8 else 0.01
    assert_exports(patches, inputs, free, [0, 1, 2, 6], atol=tolerance, rtol=0)

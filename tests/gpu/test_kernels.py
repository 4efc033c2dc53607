"""The CUDA kernels against the CPU's, at the sizes where they change strategy.

tests/ops runs its own cases on CUDA too; these are larger than a tile, a block or a round.
"""

import pytest
import torch
from torch.testing import assert_close

from gpu.devices import using
from handrot import ops
from ops.inputs import INF, NAN, directions, laid_out, rotated_boxes, upright_boxes


def on_both(cuda, function, *tensors):
    """What `function` gives on the CUDA kernels, and on the CPU's."""
    with using(cuda) as device:
        actual = function(*(tensor.to(device) for tensor in tensors))
    return actual.cpu() if torch.is_tensor(actual) else [x.cpu() for x in actual], function(
        *tensors
    )


def derotate_with_gradients(features, direction, grad, mode="bilinear"):
    inputs = [tensor.detach().requires_grad_() for tensor in (features, direction)]
    upright = ops.derotate(*inputs, mode)
    return [upright.detach(), *torch.autograd.grad(upright, inputs, grad)]


def assert_derotations_close(actual, expected):
    half = actual[0].element_size() == 2
    assert_close(actual[:2], expected[:2], atol=2e-2 if half else 1e-4, rtol=1e-2 if half else 1e-4)
    assert_close(actual[2], expected[2], atol=1e-4 * expected[2].abs().max().item(), rtol=1e-3)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    "shape",
    [
        (2, 328, 13, 13),  # several tiles a block, and several blocks a sample
        (3, 67, 7, 7),  # samples that do not start on 16 bytes
        (2, 40, 14, 14),  # the largest square tile, with a padded pitch
        (1, 16, 1, 199),  # more cells than the backward kernel's tile holds
        (1, 270, 17, 19),  # too large for a tile
        (3, 8, 1, 1),
    ],
)
def test_derotate(cuda, shape, dtype, layout):
    features, grad = (laid_out(maps, layout) for maps in torch.randn(2, *shape).to(dtype))
    results = on_both(cuda, derotate_with_gradients, features, directions(shape[0]), grad)
    assert_derotations_close(*results)


@pytest.mark.parametrize("mode", ["bilinear", "mean"])
@pytest.mark.parametrize("channels", [2, 9])
@pytest.mark.parametrize("length", [0, 1e-30, 1e-5, 0.05, 0.4, 1, 3, 1e7, 1e25])
def test_derotate_gathers_every_reader_at_any_zoom(cuda, length, channels, mode):
    exact = torch.tensor([[1.0, 0], [0, -1], [0.5, 0.5]])
    direction = length * torch.cat([exact, directions(3)])
    features, grad = torch.randn(2, 6, channels, 7, 10)
    results = on_both(
        cuda, lambda *inputs: derotate_with_gradients(*inputs, mode), features, direction, grad
    )
    assert_derotations_close(*results)


def test_derotate_reads_a_view_that_is_not_aligned(cuda):
    def run(storage, direction):
        features = storage[1:].view(2, 32, 5, 5)
        return derotate_with_gradients(features, direction, features)

    assert_derotations_close(*on_both(cuda, run, torch.randn(1601), directions(2)))


@pytest.mark.parametrize("shape", [(2, 200, 13, 13), (2, 5, 30, 30)])
def test_derotate_gradients_repeat_exactly(cuda, shape):
    with using(cuda) as device:
        features, grad = torch.randn(2, *shape, device=device)
        direction = directions(2).to(device)
        first, second = (derotate_with_gradients(features, direction, grad) for _ in range(2))
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize(
    ("shape", "cell"),
    [
        ((1, 1, 90, 600), 8),  # several blocks across, and several tiles of cells
        ((1, 3, 40, 530), 3),
        ((1, 1, 12, 300), 1),
        ((1, 1, 260, 500), 127),
        ((1, 3, 330, 700), 301),  # a cell wider than a block
        ((250, 1, 52, 9), 4),  # enough images for bands of several rows
    ],
)
def test_hog(cuda, shape, cell):
    images = torch.randint(256, shape, dtype=torch.uint8)
    assert_close(*on_both(cuda, lambda x: ops.hog(x, cell), images), atol=2e-5, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("templates", [1, 3, 7, 19])
def test_score_windows(cuda, templates, dtype):
    shapes = [(2, 31, 16, 45), (templates, 31, 6, 5), (templates,)]
    results = on_both(cuda, ops.score_windows, *(torch.randn(shape).to(dtype) for shape in shapes))
    assert_close(*results, atol=1e-3, rtol=2e-3)


@pytest.mark.parametrize("make", [upright_boxes, rotated_boxes])
@pytest.mark.parametrize(
    ("count", "extent", "max_kept"),
    [(1024, 300, None), (1025, 300, None), (3000, 60, None), (3000, 900, 1500), (5500, 3000, None)],
)
def test_nms_over_several_rounds(cuda, make, count, extent, max_kept):
    boxes, scores = make(count, extent), torch.randint(500, (count,)) / 500
    boxes[::97, 1], scores[::89] = NAN, NAN
    nms = ops.nms if make is upright_boxes else ops.nms_rotated
    assert torch.equal(*on_both(cuda, lambda b, s: nms(b, s, 0.3, max_kept), boxes, scores))


def test_nms_along_a_chain_where_each_box_decides_the_next(cuda):
    left = torch.arange(1100.0)
    boxes = torch.stack([left, 0 * left, left + 1.9, 0 * left + 1], 1)
    actual, _ = on_both(cuda, lambda b, s: ops.nms(b, s, 0.2), boxes, -left)
    assert actual.tolist() == list(range(0, 1100, 2))


def test_nms_treats_both_zeros_as_a_tie(cuda):
    scores = torch.tensor([-0.0, 0.0, -INF, INF]).repeat(1100)
    boxes = upright_boxes(len(scores), 100)
    assert torch.equal(*on_both(cuda, lambda b, s: ops.nms(b, s, 0.5), boxes, scores))


def test_nms_of_groups_over_several_rounds(cuda):
    inputs = upright_boxes(2500, 150), torch.rand(2500), torch.randint(4, (2500,)) << 40
    assert torch.equal(*on_both(cuda, lambda *x: ops.batched_nms(*x, 0.4), *inputs))


def test_box_iou_rotated(cuda):
    results = on_both(cuda, ops.box_iou_rotated, rotated_boxes(70, 80), rotated_boxes(131, 80))
    assert_close(*results)


def test_upright_patches(cuda):
    images = laid_out(torch.randint(256, (2, 3, 120, 160), dtype=torch.uint8), "channels-last")
    boxes = rotated_boxes(3, 120) * torch.tensor([1, 1, 8, 8, 1])
    actual, expected = on_both(
        cuda,
        lambda images, boxes, index: ops.upright_patches(images, boxes, 104, image_index=index),
        images,
        boxes,
        torch.tensor([1, 0, 1]),
    )
    assert_close(actual, expected, atol=1, rtol=0)
    assert (actual != expected).float().mean() < 0.01


def test_a_patch_of_an_image_that_is_not_there_is_fill(cuda):
    with using(cuda) as device:
        images, boxes = torch.rand(2, 3, 9, 9, device=device), rotated_boxes(2, 9).to(device)
        patches = ops.upright_patches(images, boxes, 4, 0.25, torch.tensor([2, -1], device=device))
    assert (patches == 0.25).all()

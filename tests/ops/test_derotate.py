import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from handrot import ops
from ops import references
from ops.inputs import INF, NAN, directions, laid_out, layouts, quick, seeds

MODES = ("bilinear", "mean")


@quick
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 37), st.integers(1, 13), st.integers(1, 13)),
    mode=st.sampled_from(MODES),
    layout=layouts,
    grad_layout=layouts,
    dtype=st.sampled_from([torch.float32, torch.float64]),
    generator=seeds,
)
def test_values_and_gradients_match_grid_sample(
    device, shape, mode, layout, grad_layout, dtype, generator
):
    features, grad = torch.randn(2, *shape, generator=generator, dtype=torch.float64)
    length = 0.5 + torch.rand(shape[0], 1, generator=generator)
    direction = (length * directions(shape[0], generator)).double()

    def run(derotate, features, direction, grad):
        inputs = [tensor.detach().requires_grad_() for tensor in (features, direction)]
        upright = derotate(*inputs, mode)
        return [x.cpu().double() for x in (upright, *torch.autograd.grad(upright, inputs, grad))]

    expected = run(references.derotate, features, direction, grad)
    features, direction, grad = (x.to(device, dtype) for x in (features, direction, grad))
    actual = run(ops.derotate, laid_out(features, layout), direction, laid_out(grad, grad_layout))
    tolerance = 2e-5 if dtype == torch.float32 else 1e-11
    assert_close(actual[:2], expected[:2], atol=tolerance, rtol=0)
    assert_close(actual[2], expected[2], atol=200 * tolerance, rtol=0)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 31])
@pytest.mark.parametrize("sides", [(2, 16), (37, 19), (35, 83)], ids=str)
def test_larger_maps_match_grid_sample(sides, channels, layout, mode):
    features, grad = torch.rand(2, 4, channels, *sides)
    # Positions are exact in float32, and clear of the kinks at which the slope jumps.
    direction = torch.tensor([[53, 37], [-3, -65], [-11, 7], [131, -1]]) / 64
    direction[:, 0] += 2**-13

    def run(derotate, features, direction, for_direction=True):
        inputs = [features.requires_grad_(), direction.clone().requires_grad_(for_direction)]
        upright = derotate(*inputs, mode)
        grads = torch.autograd.grad(upright, inputs[: 1 + for_direction], grad.to(upright.dtype))
        return [x.double() for x in (upright, *grads)]

    expected = run(references.derotate, features.double(), direction.double())
    actual = run(ops.derotate, laid_out(features, layout), direction)
    assert_close(actual[:2], expected[:2], atol=2e-5, rtol=1e-6)
    scale = max(sides) * math.sqrt(features[0].numel())
    assert_close(actual[2], expected[2], atol=2e-6 * scale, rtol=0)
    assert torch.equal(
        run(ops.derotate, laid_out(features, layout), direction, False)[1], actual[1]
    )


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("channels", [1, 3, 19])
def test_nan_reaches_only_the_cells_that_it_is_a_source_of(channels, layout):
    features, grad = torch.rand(2, 1, channels, 20, 20, dtype=torch.float64)
    features[..., 0, 1::3] = features[..., 2::4, -1] = grad[..., 0, 0] = grad[..., 3, 2] = NAN
    direction = torch.tensor([[0.81, 0.57]])

    def run(derotate, features, direction):
        upright = derotate(features.requires_grad_(), direction)
        (spread,) = torch.autograd.grad(upright, features, grad.to(upright.dtype))
        return upright.isnan(), spread.isnan()

    actual = run(ops.derotate, laid_out(features.float(), layout), direction)
    assert_close(actual, run(references.derotate, features, direction.double()))


@pytest.mark.parametrize("mode", MODES)
def test_quarter_turns_move_cells(device, mode):
    features = torch.randn(4, 3, 6, 6, device=device)
    angle = torch.arange(4, device=device) * torch.pi / 2
    upright = ops.derotate(features, torch.stack([angle.cos(), angle.sin()], 1), mode)
    assert torch.equal(upright[0], features[0])
    for turns in range(4):
        assert_close(upright[turns], features[turns].rot90(turns, (1, 2)))


def test_mean_mode_is_the_plain_mean_of_four(device):
    features = torch.randn(1, 1, 5, 5, device=device)
    upright = ops.derotate(features, torch.tensor([[0.8, 0.6]], device=device), "mean")
    assert_close(upright[0, 0, 2, 3], features[0, 0, 2:4, 2:4].mean())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_keeps_the_layout(device, layout):
    features = torch.randn(2, 5, 4, 3, device=device).contiguous(memory_format=layout)
    assert ops.derotate(features, directions(2).to(device)).stride() == features.stride()


@pytest.mark.parametrize("mode", MODES)
def test_gradcheck(device, mode):
    features = torch.randn(2, 2, 4, 3, dtype=torch.float64, device=device, requires_grad=True)
    direction = directions(2).to(device, torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(ops.Derotate(mode), (features, direction), nondet_tol=1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_under_autocast(device, dtype):
    features = torch.randn(2, 8, 7, 7, device=device).to(dtype).requires_grad_()
    direction = directions(2).to(device).requires_grad_()
    with torch.autocast(device.type, dtype):
        upright = ops.derotate(features, direction)
    exact = ops.derotate(features.float(), direction)
    assert_close(upright, exact.to(dtype))
    grads, expected = (
        torch.autograd.grad(x.sum(), (features, direction)) for x in (upright, exact)
    )
    assert_close(grads, expected, atol=0.03, rtol=0.01)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_wild_directions_stay_in_their_sample(device, layout):
    check_wild_directions((3, 4, 4), layout, device)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("shape", [(3, 4, 18), (9, 4, 6)], ids=str)
def test_wild_directions_in_the_other_cpu_methods(layout, shape):
    check_wild_directions(shape, layout, "cpu")


def check_wild_directions(shape, layout, device):
    features = laid_out(torch.rand(4, *shape, device=device), layout).requires_grad_()
    direction = torch.tensor([[NAN, 0], [INF, 1], [1e30, -3e29], [1, 0]], device=device)
    upright = ops.derotate(features, direction)
    assert upright[:2].isnan().all() and not upright[2].any()
    assert torch.equal(upright[3], features[3])
    upright.sum().backward()
    assert (features.grad[3] == 1).all()


@pytest.mark.parametrize("shape", [(0, 3, 5, 5), (2, 0, 5, 5), (2, 3, 0, 5)])
def test_empty_input(device, shape):
    features = torch.rand(shape, device=device, requires_grad=True)
    direction = directions(shape[0]).to(device).requires_grad_()
    ops.derotate(features, direction).sum().backward()
    assert features.grad.shape == shape and not direction.grad.any()


def test_a_batch_too_large_for_the_cache():
    sample, direction = torch.rand(1, 37, 13, 13), directions(1)

    def run(count):
        features = sample.expand(count, -1, -1, -1).requires_grad_()
        upright = ops.derotate(features, direction.expand(count, 2))
        return upright, torch.autograd.grad(upright, features, features)[0]

    for batch, alone in zip(run(1100), run(1), strict=True):
        assert torch.equal(batch, alone.expand_as(batch))

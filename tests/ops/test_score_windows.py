import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from handrot import ops
from ops.inputs import NAN, laid_out, layouts, quick, seeds


@quick
@given(
    count=st.integers(1, 2),
    channels=st.sampled_from([1, 2, 5, 16, 31]),
    templates=st.integers(1, 11),
    window=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    positions=st.tuples(st.integers(1, 24), st.integers(1, 36)),
    layout=layouts,
    dtype=st.sampled_from([torch.float32, torch.float64]),
    generator=seeds,
)
@example(1, 31, 1, (6, 6), (23, 35), "contiguous", torch.float32, torch.Generator())
@example(2, 3, 7, (5, 2), (11, 17), "cropped", torch.float32, torch.Generator())
@example(1, 64, 7, (3, 3), (8, 10), "channels-last", torch.float32, torch.Generator())
def test_matches_conv2d(
    device, count, channels, templates, window, positions, layout, dtype, generator
):
    extent = [size + places - 1 for size, places in zip(window, positions, strict=True)]
    features, weights, bias = (
        torch.randn(shape, generator=generator, dtype=dtype)
        for shape in ((count, channels, *extent), (templates, channels, *window), (templates,))
    )
    scores = ops.score_windows(
        laid_out(features.to(device), layout), laid_out(weights.to(device), layout), bias.to(device)
    )
    expected = F.conv2d(features.double(), weights.double(), bias.double()).to(dtype)
    assert_close(scores.cpu(), expected, atol=3e-4 if dtype == torch.float32 else 1e-10, rtol=0)
    assert scores.is_contiguous()


@pytest.mark.parametrize(("extent", "positions"), [((3, 9), (0, 4)), ((9, 1), (4, 0))])
def test_a_map_smaller_than_the_window_has_no_windows(device, extent, positions):
    features = torch.rand(2, 31, *extent, device=device, requires_grad=True)
    scores = ops.score_windows(features, torch.rand(3, 31, 6, 6, device=device))
    assert scores.shape == (2, 3, *positions)
    scores.sum().backward()
    assert not features.grad.any()


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
def test_a_nan_reaches_only_the_windows_that_hold_it(device, layout):
    features = torch.rand(1, 5, 14, 22, device=device)
    features[0, 0, 6, 10] = NAN
    scores = ops.score_windows(laid_out(features, layout), torch.rand(1, 5, 3, 3, device=device))
    assert scores.isnan().sum() == 9 and scores[0, 0, 4:7, 8:11].isnan().all()


def test_expanded_features(device):
    features = torch.rand(1, 1, 1, 20, device=device).expand(2, 4, 12, 20)
    weights = torch.rand(2, 4, 2, 2, device=device)
    assert_close(
        ops.score_windows(features, weights).cpu(), F.conv2d(features.cpu(), weights.cpu())
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_features_with_float_weights(device, dtype):
    features = torch.randn(1, 8, 6, 6, device=device).to(dtype).requires_grad_()
    weights = torch.randn(2, 8, 3, 3, device=device, requires_grad=True)
    scores = ops.score_windows(features, weights)
    assert_close(scores, ops.score_windows(features.float(), weights).to(dtype))
    scores.sum().backward()
    assert (features.grad.dtype, weights.grad.dtype) == (dtype, torch.float32)


def test_first_and_second_derivatives(device):
    inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in ((2, 2, 4, 5), (2, 2, 2, 3), (2,))
    ]
    assert torch.autograd.gradcheck(ops.score_windows, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(ops.score_windows, inputs, fast_mode=True)

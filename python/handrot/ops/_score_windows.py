"""Linear templates scored at every position of a feature map."""

from typing import Any

import torch
from torch.nn.grad import conv2d_input, conv2d_weight

from handrot.ops import onnx_forms
from handrot.ops._arrays import require_tensor
from handrot.ops._checks import FLOAT_TYPES, as_dtype, check_tensor, working_dtype
from handrot.ops._dispatch import launch
from handrot.ops._memory import recycled
from handrot.ops._registry import define, with_gradient


def _allocate(
    features: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    check_tensor("features", features, ("N", "C", "H", "W"), FLOAT_TYPES)
    count, channels, height, width = features.shape
    check_tensor("weights", weights, ("K", channels, "h", "w"), FLOAT_TYPES, features)
    templates, _, window_height, window_width = weights.shape
    if bias is not None:
        check_tensor("bias", bias, (templates,), FLOAT_TYPES, features)
    if channels == 0 or window_height == 0 or window_width == 0:
        raise ValueError(f"a template cannot be empty, got weights {tuple(weights.shape)}")
    rows, columns = max(height - window_height + 1, 0), max(width - window_width + 1, 0)
    return features.new_empty((count, templates, rows, columns))


def _kernel(
    features: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    scores = _allocate(features, weights, bias)
    if not scores.numel():
        return scores
    dtype = working_dtype(features)
    scores = recycled(scores if scores.dtype is dtype else torch.empty_like(scores, dtype=dtype))
    weights = as_dtype(weights, dtype).contiguous()
    bias = weights.new_zeros(weights.shape[0]) if bias is None else as_dtype(bias, dtype)
    launch("score_windows", as_dtype(features, dtype), weights, bias.contiguous(), scores)
    return as_dtype(scores, features.dtype)


_op = define(
    "score_windows(Tensor features, Tensor weights, Tensor? bias=None) -> Tensor",
    _kernel,
    _allocate,
)


class _ScoreWindows(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(
        features: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        return _call(features, weights, bias)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
        ctx.save_for_backward(*inputs[:2])

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        features, weights = ctx.saved_tensors
        for_features, for_weights, for_bias = ctx.needs_input_grad
        grad_bias = grad.sum((0, 2, 3)) if for_bias else None
        if grad.numel() == 0:
            return torch.zeros_like(features), torch.zeros_like(weights), grad_bias
        grad_features = grad_weights = None
        if for_features:
            grad_features = conv2d_input(features.shape, weights.to(grad.dtype), grad)
        if for_weights:
            grad_weights = conv2d_weight(features, weights.shape, grad)
        return grad_features, grad_weights, grad_bias


_call = with_gradient(_op, _ScoreWindows)


@onnx_forms.exported_as(onnx_forms.score_windows)
def score_windows(
    features: torch.Tensor, weights: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """Score (K, C, h, w) templates on (N, C, H, W) features, as an unpadded `conv2d` does.

    Returns contiguous (N, K, H - h + 1, W - w + 1), with no rows or columns where the map is
    smaller than the window. Contiguous and channels-last features are both read in place.
    """
    bias = None if bias is None else require_tensor("bias", bias)
    return _call(require_tensor("features", features), require_tensor("weights", weights), bias)

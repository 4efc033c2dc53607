"""Muon (Jordan et al. 2024): each matrix's momentum is orthogonalised before it is applied.

torch's own takes one two-dimensional parameter at a time, which for a hundred small kernels costs
more launches than the whole backward pass. Here they are padded with zeros into one stack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
ITERATIONS = 5
QUINTIC = (3.4445, -4.7750, 2.0315)
# The size of a typical AdamW update, so that one learning rate and decay suit both.
UPDATE_RMS = 0.2


def orthogonalised(matrices: Tensor) -> Tensor:
    """(N, rows, columns) with rows <= columns, and every singular value brought near 1."""
    first, second, third = QUINTIC
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-12)
    matrices = matrices.to(torch.bfloat16 if matrices.is_cuda else matrices.dtype)
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=second, alpha=third)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=first)
    return matrices.float()


def matrix_shape(kernel: Tensor) -> tuple[int, int]:
    return len(kernel), kernel[0].numel()


class Muon:
    """For kernels of like size, since all are padded to the largest."""

    def __init__(
        self, kernels: Sequence[nn.Parameter], rates: Sequence[float], decay: float
    ) -> None:
        self._kernels, self._decay = kernels, decay
        shapes, device = [matrix_shape(kernel) for kernel in kernels], kernels[0].device
        self._shape = len(shapes), max(map(min, shapes)), max(map(max, shapes))
        cells = torch.arange(self._shape[1] * self._shape[2], device=device).view(self._shape[1:])
        places = [
            (cells if rows <= columns else cells.T)[:rows, :columns].flatten() + n * cells.numel()
            for n, (rows, columns) in enumerate(shapes)
        ]
        self._places, self._sizes = torch.cat(places), [len(own) for own in places]

        def for_each_weight(values: Sequence[float]) -> Tensor:
            return torch.tensor(values).repeat_interleave(torch.tensor(self._sizes)).to(device)

        self._rates = for_each_weight(rates)
        self._gains = for_each_weight([UPDATE_RMS * max(shape) ** 0.5 for shape in shapes])
        self.momentum = torch.zeros_like(self._rates)

    @torch.no_grad()
    def step(self, rate_factor: Tensor) -> None:
        """Kernels without a gradient stay as they are."""
        gradient = _joined(
            [torch.zeros_like(k) if k.grad is None else k.grad for k in self._kernels]
        )
        self.momentum.lerp_(gradient, 1 - MOMENTUM)
        stack = gradient.new_zeros(self._shape)
        stack.view(-1).index_copy_(0, self._places, gradient.lerp_(self.momentum, MOMENTUM))
        update = orthogonalised(stack).flatten()[self._places] * self._gains
        update.add_(_joined(self._kernels), alpha=self._decay).mul_(self._rates * rate_factor)
        for kernel, change in zip(self._kernels, update.split(self._sizes), strict=True):
            if kernel.grad is not None:
                kernel.sub_(change.view_as(kernel))


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])

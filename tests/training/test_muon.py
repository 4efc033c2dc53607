import torch
from torch import nn

from handrot.training.running.muon import Muon, orthogonalised


def test_singular_values_end_near_one():
    matrices = torch.randn(3, 20, 50, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(orthogonalised(matrices * torch.logspace(0, 1, 20)[:, None]))
    assert values.min() > 0.6 and values.max() < 1.25


def test_a_padded_stack_steps_as_torch_does_each_matrix():
    torch.manual_seed(0)
    shapes = [(16, 40, 1, 1), (48, 16, 3, 3), (64, 20)]
    kernels = [nn.Parameter(torch.randn(shape)) for shape in shapes]
    kernels[1].data = kernels[1].data.contiguous(memory_format=torch.channels_last)
    resting = nn.Parameter(torch.ones(16, 16))
    matrices = [nn.Parameter(kernel.detach().flatten(1).clone()) for kernel in kernels]
    ours = Muon([*kernels, resting], [0.2] * 4, decay=0.1)
    theirs = torch.optim.Muon(matrices, 0.1, 0.1, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step(torch.tensor(0.5))
        theirs.step()
    for kernel, matrix in zip(kernels, matrices, strict=True):
        torch.testing.assert_close(kernel.flatten(1), matrix, atol=0.01, rtol=0)
    assert (resting == 1).all()

import numpy as np
import torch

from handrot.networks.layers import fold_red_blue
from handrot.ops import kernels


def test_bytes_fold_as_tensors_do_at_every_length():
    random = np.random.default_rng(0)
    for width in range(200):
        pixels = random.integers(256, size=(1, 1, width, 3), dtype=np.uint8)
        expected = fold_red_blue(torch.from_numpy(pixels).permute(0, 3, 1, 2))
        np.testing.assert_array_equal(kernels.fold_red_blue(pixels), expected.permute(0, 2, 3, 1))

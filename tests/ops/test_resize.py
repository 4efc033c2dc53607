import numpy as np
import pytest
import torch
from torch.nn import functional

from handrot.ops import kernels


@pytest.mark.parametrize("samples", [1, 2, 4])
def test_a_pixel_is_the_mean_of_bilinear_samples(samples):
    random = np.random.default_rng(samples)
    for _ in range(60):
        source, size, shape = (random.choice([1, 2, 5, 31, 64, 150], 2).tolist() for _ in range(3))
        size = source if random.random() < 0.2 else size
        image = torch.randint(256, (1, *source, 3), dtype=torch.uint8).permute(0, 3, 1, 2)
        top, left = (int(random.choice([0, random.integers(side + 2)])) for side in size)
        canvas = torch.empty(1, *shape, 3, dtype=torch.uint8)
        kernels.resize_into(image, canvas, size, (top, left), samples, 115)

        fine = functional.interpolate(image.double(), [samples * n for n in size], mode="bilinear")
        whole = functional.pad(functional.avg_pool2d(fine, samples), [0, 152, 0, 152], value=115)
        expected = whole[..., top : top + shape[0], left : left + shape[1]].permute(0, 2, 3, 1)
        assert (canvas - expected).abs().max() < 0.501

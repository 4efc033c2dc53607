"""The portable model's patches, against the kernel's."""

import numpy as np
import pytest
import torch

from handrot import ops
from handrot._opencv import cv2
from handrot.images import as_tensor
from handrot.portable.linking import IMAGE_AXES, example_image, trace
from handrot.portable.pixels import cut_patch
from portable.onnx_checks import session_of

SIZE = 32


@pytest.fixture(scope="module")
def errors():
    examples, names = (example_image(), torch.ones(1, 5)), ["image", "square"]
    model = trace(lambda *x: cut_patch(*x, SIZE), examples, (IMAGE_AXES, None), input_names=names)
    session = session_of(model.SerializeToString())

    def of(image, square):
        square = np.float32([square])
        expected = ops.upright_patches(as_tensor(image), square, SIZE).numpy()
        return abs(session.run(None, {"image": image, "square": square})[0].astype(int) - expected)

    return of


@pytest.mark.parametrize("step", [0.4, 1, 1.1, 1.7, 2.3])
def test_small_squares_get_the_kernels_samples(errors, step):
    random = np.random.default_rng(0)
    noise = random.integers(0, 256, (90, 120, 3), np.uint8)
    for x, y, angle in random.uniform(-40, 160, (20, 3)):
        differences = errors(noise, [x, y, step * SIZE, step * SIZE, 2 * angle])
        assert differences.max() <= 1 and differences.mean() < 0.02


@pytest.mark.parametrize("step", [2.5, 4.6, 5, 12, 30])
def test_large_squares_stay_in_place(errors, step):
    """A shift of a tenth of a patch pixel would give a mean error of over 2."""
    random, side = np.random.default_rng(0), int(2 * SIZE * step)
    coarse = random.integers(0, 256, (24, 24, 3), np.uint8)
    image = cv2.resize(coarse, (side + 7, side), interpolation=cv2.INTER_CUBIC)
    for x, y, turn in random.uniform(0.4, 0.6, (4, 3)):
        assert errors(image, [x * side, y * side, step * SIZE, step * SIZE, 1800 * turn]).mean() < 2

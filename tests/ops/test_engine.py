"""The layers of the 8-bit engine, against their definitions."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

from handrot.ops import kernels

pytestmark = pytest.mark.skipif(kernels.Network is None, reason="the engine needs AVX2")


@pytest.fixture(params=[True, False], ids=["any instructions", "no VNNI"])
def network(request):
    return partial(kernels.Network, request.param)


def run(network, images, threads=1):
    return network.run(images, lambda size: np.full(size, 77, np.uint8), threads)


def from_floats(network):
    """A network whose first map holds the values of its input."""
    made = network()
    return made, made.quantise(1, 0)


def as_bytes(values, zero):
    return (np.rint(values) + zero).clip(0, 255)


def convolved(images, weights, biases, gains, stride, is_depthwise, input_zero, zero):
    maps, filters = (torch.from_numpy(x.transpose(0, 3, 1, 2)).double() for x in (images, weights))
    groups = len(weights) if is_depthwise else 1
    sums = functional.conv2d(
        maps - input_zero, filters, None, stride, len(weights[0]) // 2, 1, groups
    )
    return as_bytes((sums.permute(0, 2, 3, 1).numpy() + biases).astype(np.float32) * gains, zero)


def random_layer(random, inputs, outputs, size, stride, is_depthwise=False):
    limit, shape = (127, 1) if is_depthwise else (64, inputs)
    weights = random.normal(0, random.choice([3, 15, 60]), (outputs, size, size, shape))
    weights = weights.round().clip(-limit, limit).astype(np.int8)
    reach = 100 * np.linalg.norm(weights.reshape(outputs, -1).astype(float), axis=1) + 1
    biases = random.normal(0, reach / 3).astype(np.int32)
    zeros = (int(random.choice([0, random.integers(256)])) for _ in range(2))
    return weights, biases, (100 / reach).astype(np.float32), stride, is_depthwise, *zeros


def random_images(random, channels, dtype=np.float32):
    shape = random.integers(1, 4), *random.integers(1, 24, 2), channels
    return random.integers(256, size=shape).astype(dtype)


@pytest.mark.parametrize(
    "size, stride, is_depthwise",
    [(1, 1, False), (3, 1, False), (3, 2, False), *((k, s, True) for k in (3, 5) for s in (1, 2))],
)
def test_convolutions(network, size, stride, is_depthwise):
    random = np.random.default_rng([size, stride])
    for _ in range(25):
        inputs = 16 * int(random.integers(1, 6))
        outputs = inputs if is_depthwise else int(random.integers(1, 150))
        layer = random_layer(random, inputs, outputs, size, stride, is_depthwise)
        made, source = from_floats(network)
        made.dequantise(made.convolve(source, *layer), 1, 0, 0)
        images = random_images(random, inputs)
        (actual,) = run(made, images)
        np.testing.assert_array_equal(actual, convolved(images, *layer))


def test_a_picture_then_channels_that_fill_no_block(network):
    random = np.random.default_rng(0)
    for middle in range(1, 50):
        first = random_layer(random, 3, middle, 3, int(random.integers(1, 3)))
        second = random_layer(random, middle, 21, 1, 1)
        made = network()
        made.dequantise(made.convolve(made.convolve(0, *first), *second), 1, 0, 0)
        images = random_images(random, 3, np.uint8)
        expected = convolved(convolved(images, *first), *second)
        np.testing.assert_array_equal(run(made, images)[0], expected)


@pytest.mark.parametrize("count", [1, 2, 5])
def test_threads_change_nothing(network, count):
    random = np.random.default_rng(count)
    made, source = from_floats(network)
    for shape in ((3, 1, False), (5, 1, True), (1, 1, False), (3, 2, True)):
        source = made.convolve(source, *random_layer(random, 64, 64, *shape))
    made.dequantise(made.enlarge(source, False), 1, 0, 1)
    images = random.integers(256, size=(count, 61, 70, 64)).astype(np.float32)
    for threads in (2, 3, 8):
        np.testing.assert_array_equal(run(made, images, threads), run(made, images))


def test_no_input_overflows_a_short_sum(network):
    random = np.random.default_rng(0)
    for largest in (1, 2, 8, 16, 32, 43, 64):
        weights = random.integers(largest // 2, largest + 1, (32, 1, 1, 1024))
        weights *= np.where(
            random.random(weights.shape) < np.linspace(0, 1, 32)[:, None, None, None], -1, 1
        )
        # For each filter, the inputs that give its greatest and its least sum.
        images = 255 * np.concatenate([weights > 0, weights < 0]).astype(np.float32)
        gains = np.full(32, 1 / (8.5 * 256 * largest), np.float32)
        layer = weights.astype(np.int8), np.zeros(32, np.int32), gains, 1, False, 0, 128
        made, source = from_floats(network)
        made.dequantise(made.convolve(source, *layer), 1, 0, 0)
        np.testing.assert_array_equal(run(made, images)[0], convolved(images, *layer))


def test_the_layers_between_convolutions(network):
    random = np.random.default_rng(0)
    for _ in range(8):
        values = random_images(random, 64) * 3 - 200.25
        made = network()
        source = made.quantise(2, 10)
        made.dequantise(source, 0.5, 7, 1)
        for layer in (
            made.enlarge(source, False),
            made.enlarge(source, True),
            made.flatten(source),
            made.add(source, source, 0.5, 1.25, -30.125),
        ):
            made.dequantise(layer, 1, 0, 0)
        own, (count, height, width, _) = as_bytes(values / 2, 10), values.shape
        quarters = own.reshape(count, height, width, 2, 2, 16).swapaxes(2, 3)
        expected = [
            np.pad((own - 7) / 2, [(0, 0), (1, 1), (1, 1), (0, 0)]),
            own.repeat(2, 1).repeat(2, 2),
            quarters.reshape(count, 2 * height, 2 * width, 16),
            own.reshape(count, 1, 1, -1),
            as_bytes(1.75 * own - 30.125, 0),
        ]
        for actual, wanted in zip(run(made, values), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)


def test_layers_that_do_not_fit_are_refused(network):
    random = np.random.default_rng(0)
    weights, *rest = random_layer(random, 32, 16, 1, 1)
    made, source = from_floats(network)
    for message, arguments in {
        "do not fit together": (source + 5, weights, *rest),
        "tensors do not fit": (source, weights[1:], *rest),
        "weight is too large": (source, np.full_like(weights, 65), *rest),
        "unknown shape": (source, *random_layer(random, 32, 16, 5, 1)),
    }.items():
        with pytest.raises(ValueError, match=message):
            made.convolve(*arguments)
    made.dequantise(made.convolve(source, weights, *rest), 1, 0, 0)
    with pytest.raises(ValueError, match="do not fit together"):
        run(made, random_images(random, 16))
    with pytest.raises(ValueError, match="wrong type"):
        run(made, random_images(random, 32, np.uint8))
    assert run(made, np.zeros((0, 2, 2, 32), np.float32))[0].shape == (0, 2, 2, 16)

import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from handrot import ops
from handrot.sliding.pyramid import pyramid, resample
from handrot.sliding.scan import score_survivors
from handrot.sliding.template import Template

quick = settings(max_examples=60, derandomize=True, deadline=None)


@quick
@given(
    st.integers(2, 40),
    st.integers(2, 90),
    st.one_of(st.sampled_from([0.5, 1.0]), st.floats(0.5, 4)),
    st.integers(0, 7),
)
def test_resampling_is_bilinear_with_repeated_edges(height, width, factor, margin):
    image = np.random.default_rng(0).integers(256, size=(height, width + 3), dtype=np.uint8)[:, 3:]
    axes = [
        (np.arange(-margin, round(side * factor) + margin) + 0.5) / factor - 0.5
        for side in image.shape
    ]
    points = np.meshgrid(*axes, indexing="ij")
    expected = ndimage.map_coordinates(image.astype(float), points, order=1, mode="nearest")
    np.testing.assert_allclose(resample(image, factor, margin), expected, atol=0.501)


@pytest.mark.parametrize("first_scale", [2.5, 1, 0.2])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_every_level_maps_back_to_the_same_point(first_scale, channels):
    image = np.zeros((403, 517, *channels), np.uint8)
    cv2.circle(image, (300, 170), 80, (255, 255, 255), -1)
    levels = list(pyramid(image, first_scale, 3, (36, 36), margin=6))
    assert 36 <= min(levels[-1].pixels.shape[:2]) < 44
    for level in levels:
        center = np.array(ndimage.center_of_mass(level.pixels)[1::-1]) + 0.5
        np.testing.assert_allclose(level.to_image(center), [300.5, 170.5], atol=0.1 / level.scale)


@quick
@given(
    st.integers(0, 20), st.integers(0, 40), st.integers(2, 7), st.integers(2, 18), st.floats(-2, 2)
)
def test_survivors_are_the_gated_peaks_of_the_dense_scores(down, across, rows, columns, gate):
    torch.manual_seed(down * 41 + across)
    features = torch.rand(1, 5, rows + down, columns + across)
    template = Template(6, torch.randn(1, 5, rows, columns), torch.randn(1), threshold=-3.0)
    coarse = torch.randn(1, 1, down // 2 + 1, across // 2 + 2)

    points = (np.indices((down + 1, across + 1)) + 1) / 2
    passes = ndimage.map_coordinates(coarse[0, 0].numpy(), points, order=1, mode="nearest") >= gate
    scores = np.where(passes, template.score(features)[0, 0].numpy(), -np.inf)
    peaks = (scores > -3) & (scores == ndimage.maximum_filter(scores, 3))
    expected = np.column_stack([*np.nonzero(peaks)[::-1], scores[peaks]])

    np.testing.assert_allclose(
        score_survivors(features, template, coarse, gate), expected, atol=1e-3
    )


def test_a_flat_picture_gives_one_peak_and_not_one_a_window():
    template = Template(6, torch.ones(1, 31, 2, 2), torch.ones(1))
    peaks = score_survivors(torch.zeros(1, 31, 9, 9), template, torch.zeros(1, 1, 1, 1), -1)
    assert peaks.tolist() == [[0, 0, 1]]


@pytest.mark.skipif("HANDROT_ISA" in os.environ, reason="this run is for one instruction set")
@pytest.mark.parametrize("name", ["base", "avx2"])
def test_narrower_instruction_sets(name):
    if ops.instruction_set() in ("base", name):
        pytest.skip("the other tests cover it")
    command = [sys.executable, "-m", "pytest", "-qx", __file__]
    run = subprocess.run(command, env={**os.environ, "HANDROT_ISA": name}, capture_output=True)
    assert run.returncode == 0, run.stdout.decode()

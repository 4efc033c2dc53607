import numpy as np
import pytest
import skimage.data
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from handrot import ops
from ops import references, vlfeat
from ops.inputs import INF, NAN, laid_out, layouts, quick, seeds

VARIANTS = ("uoctti", "dalal-triggs")


@quick
@given(
    shape=st.tuples(st.integers(1, 2), st.integers(1, 4), st.integers(3, 40), st.integers(3, 150)),
    cell=st.integers(1, 13),
    variant=st.sampled_from(VARIANTS),
    layout=layouts,
    as_float=st.booleans(),
    generator=seeds,
)
def test_matches_the_definition(device, shape, cell, variant, layout, as_float, generator):
    images = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    unit = images.numpy() / np.float32(255)
    given_images = torch.from_numpy(unit) if as_float else images
    features = ops.hog(laid_out(given_images.to(device), layout), cell, variant).cpu()
    assert features.shape[2:] == tuple((extent + cell // 2) // cell for extent in shape[2:])
    if features.numel():
        expected = np.stack([references.hog(image, cell, variant) for image in unit])
        assert_close(features, torch.from_numpy(expected).float(), atol=1e-5, rtol=0)


@pytest.mark.skipif(vlfeat.library() is None, reason="needs libvl")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("cell", [3, 8])
@pytest.mark.parametrize("photo", ["camera", "astronaut"])
def test_equals_vlfeat_on_photos(device, photo, cell, variant):
    pixels = np.atleast_3d(getattr(skimage.data, photo)())[50:251, 100:403].transpose(2, 0, 1)
    expected = vlfeat.hog(pixels / np.float32(255), cell, variant)
    features = ops.hog(torch.from_numpy(pixels)[None].to(device), cell, variant)
    assert_close(features[0].cpu(), torch.from_numpy(expected), atol=1e-5, rtol=0)


@pytest.mark.skipif(vlfeat.library() is None, reason="needs libvl")
def test_rounds_as_vlfeat_does_between_two_bins(device):
    angle = torch.deg2rad(10 + 20 * torch.arange(900).double()) + 2e-7 * torch.randn(900)
    image = torch.zeros(1, 3, 2700)
    image[0, 1, 2::3], image[0, 2, 1::3] = angle.cos(), angle.sin()
    features = ops.hog(image[None].to(device), 3)[0].cpu()
    assert_close(features, torch.from_numpy(vlfeat.hog(image.numpy(), 3)), atol=1e-5, rtol=0)


def test_every_8_bit_gradient_takes_the_same_bin_as_in_floats():
    difference = torch.arange(-255, 256)
    blocks = torch.zeros(511, 3, 511, 3, dtype=torch.uint8)
    blocks[:, 1, :, 2], blocks[:, 1, :, 0] = difference.relu(), (-difference).relu()
    blocks[:, 2, :, 1], blocks[:, 0, :, 1] = (
        difference.relu()[:, None],
        (-difference).relu()[:, None],
    )
    images = blocks.view(1, 1, 1533, 1533)
    expected = ops.hog(images / 255, 6)
    assert torch.equal(ops.hog(images.expand(1, 2, -1, -1), 6), expected)
    # One channel is worked on in whole numbers, so its magnitudes lack the rounding of level / 255.
    assert_close(ops.hog(images, 6), expected, atol=1e-6, rtol=0)
    definition = references.hog(images[0].numpy() / np.float32(255), 6, "uoctti")
    assert_close(expected[0], torch.from_numpy(definition).float(), atol=1e-6, rtol=0)


@pytest.mark.parametrize("cell", [4, 8, 20])
def test_faint_gradients_on_bright_grey_match_the_definition(cell):
    images = (250 + torch.arange(300) // 2 % 6).to(torch.uint8).expand(1, 1, 40, 300)
    expected = references.hog(images[0].numpy() / np.float32(255), cell, "uoctti")
    assert_close(ops.hog(images, cell)[0], torch.from_numpy(expected).float(), atol=1e-5, rtol=0)


def test_every_level_of_uint8_is_that_level_over_255(device):
    images = torch.randperm(3 * 64 * 64).remainder(256).to(torch.uint8).view(1, 3, 64, 64)
    assert torch.equal(ops.hog(images.to(device), 4), ops.hog((images / 255).to(device), 4))


@pytest.mark.parametrize(("sign", "channel"), [(1, 4), (-1, 13)])
def test_vertical_gradients_take_the_lower_axis(device, sign, channel):
    ramp = 0.5 + sign * torch.arange(16.0, device=device)[:, None].expand(1, 1, 16, 16) / 40
    assert ops.hog(ramp, 8)[0, :18].sum((1, 2)).nonzero().tolist() == [[channel]]


@pytest.mark.parametrize(
    ("shape", "cells"),
    [
        ((1, 1, 3, 3), (0, 0)),
        ((1, 1, 1, 20), (0, 3)),
        ((2, 3, 0, 0), (0, 0)),
        ((0, 1, 16, 16), (2, 2)),
    ],
)
def test_an_image_under_half_a_cell_has_no_cells(device, shape, cells):
    assert ops.hog(torch.rand(shape, device=device), 8).shape == (shape[0], 31, *cells)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 40), (40, 2)])
def test_an_image_without_inner_pixels_has_zero_features(device, shape):
    features = ops.hog(torch.rand(1, 1, *shape, device=device), 1)
    assert torch.equal(features.cpu(), torch.zeros(1, 31, *shape))


def test_a_cell_larger_than_the_image(device):
    image = torch.rand(1, 1, 70, 90)
    expected = torch.from_numpy(references.hog(image[0].numpy(), 128, "uoctti")).float()
    assert_close(ops.hog(image.to(device), 128)[0].cpu(), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("value", [NAN, INF, 1e30])
def test_a_wild_pixel_changes_only_cells_near_it(device, value):
    images = torch.rand(2, 1, 64, 64, device=device)
    clean = ops.hog(images, 4)
    images[0, 0, 30, 30] = value
    features = ops.hog(images, 4)
    features[0, :, 5:10, 5:10] = clean[0, :, 5:10, 5:10]
    assert_close(features, clean)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_types(device, dtype):
    images = torch.rand(1, 3, 24, 24, device=device).to(dtype)
    assert_close(ops.hog(images, 6), ops.hog(images.float(), 6))


@pytest.mark.parametrize("variant", VARIANTS)
def test_mirroring_features_equals_mirroring_the_image(device, variant):
    images = torch.rand(2, 1, 36, 48, device=device)
    mirrored = ops.hog_mirror(ops.hog(images, 6, variant))
    assert_close(mirrored, ops.hog(images.flip(-1), 6, variant))


def test_glyphs_lie_along_the_edges():
    image = torch.zeros(1, 1, 16, 24)
    image[..., 12:] = 1
    picture = ops.hog_glyphs(ops.hog(image, 8), 11)[0]
    assert picture.shape == (22, 33)
    assert torch.equal(picture[:, 16], picture[:, 16].clamp(min=0.9))
    assert picture[:, 12:16].max() == 0 and picture.max() == 1


def test_glyphs_of_a_falling_diagonal_fall():
    y, x = torch.meshgrid(torch.arange(8), torch.arange(8), indexing="ij")
    picture = ops.hog_glyphs(ops.hog((x > y).float()[None, None], 8, "dalal-triggs"))[0]
    assert picture.diagonal().sum() > 5 * picture.flip(-1).diagonal().sum()


def test_glyphs_leave_out_negative_weights():
    assert ops.hog_glyphs(-torch.ones(31, 2, 2)).abs().max() == 0

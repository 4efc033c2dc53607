import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from handrot import ops
from ops import references
from ops.inputs import INF, NAN, laid_out, layouts, quick, rotated_boxes, seeds


def patch(image, box, size, **options):
    boxes = torch.tensor([box], dtype=torch.float32, device=image.device)
    return ops.upright_patches(image, boxes, size, **options)[0]


def rgb_image(height, width, device):
    return torch.randint(256, (height, width, 3), dtype=torch.uint8).to(device).permute(2, 0, 1)


def check_against_reference(images, size, generator):
    boxes = rotated_boxes(3, max(images.shape[2:]), generator)
    index = torch.randint(len(images), (3,), generator=generator)
    patches = ops.upright_patches(
        images, boxes.to(images.device), size, 0.3, index.to(images.device)
    )
    assert patches.dtype == images.dtype
    fill, tolerance = (0.3 * 255, 0.51) if images.dtype == torch.uint8 else (0.3, 2e-5)
    for result, image, box in zip(patches.cpu(), images.cpu()[index], boxes, strict=True):
        expected = references.upright_patch(image, box, size, fill)
        assert_close(result.double(), expected, atol=tolerance, rtol=0)


sides, sizes = st.integers(1, 40), st.integers(1, 35)


@quick
@given(
    st.tuples(st.integers(1, 2), st.integers(1, 4), sides, sides),
    sizes,
    layouts,
    st.booleans(),
    seeds,
)
def test_matches_grid_sample(device, shape, size, layout, as_float, generator):
    images = torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    images = laid_out((images / 255 if as_float else images).to(device), layout)
    check_against_reference(images, size, generator)


@quick
@given(sides, sides, sizes, st.sampled_from(["channels-last", "cropped channels-last"]), seeds)
def test_packed_rgb_matches_grid_sample(device, height, width, size, layout, generator):
    images = torch.randint(256, (2, 3, height, width), dtype=torch.uint8, generator=generator)
    check_against_reference(laid_out(images.to(device), layout), size, generator)


@pytest.mark.parametrize("layout", ["contiguous", "channels-last"])
@pytest.mark.parametrize("place", [(150, 140), (20, 150), (290, 270)], ids=str)
@pytest.mark.parametrize("box", [(9, 12), (30, 30), (45, 90), (150, 150), (-60, 20)], ids=str)
def test_bytes_match_grid_sample_inside_the_image_and_across_its_edges(layout, place, box):
    images = laid_out(torch.randint(256, (1, 3, 280, 300), dtype=torch.uint8), layout)
    box = (*place, *box, 360 * torch.rand(()).item())
    # The reference counts samples by signed sides.
    mirrored = torch.tensor([*box[:2], abs(box[2]), *box[3:]])
    expected = references.upright_patch(images[0], mirrored, 19, 0.45 * 255)
    expected = expected.flip(-1) if box[2] < 0 else expected
    assert_close(patch(images[0], box, 19).double(), expected, atol=0.51, rtol=0)


@pytest.mark.parametrize("width", [4800, 4830, 6000])
def test_the_sum_of_hundreds_of_white_samples_does_not_overflow(width):
    image = torch.full((4, 6100, 3), 255, dtype=torch.uint8).permute(2, 0, 1)
    assert (patch(image, (3050, 2, width, 2, 0), 16) == 255).all()
    assert (patch(image, (0, 0, width, 40, 0), 16, fill=1.0) == 255).all()


@pytest.mark.parametrize("left", [0, 59000, 65520, 69984])
def test_a_crop_far_along_a_wide_image(left):
    image = rgb_image(16, 70000, "cpu")
    assert torch.equal(patch(image, (left + 8, 8, 16, 16, 0), 16), image[..., left : left + 16])


@pytest.mark.parametrize("turns", range(4))
def test_a_box_on_the_pixel_grid_is_a_turned_crop(device, turns):
    image = rgb_image(20, 30, device)
    expected = image[:, 4:20, 14:30].rot90(turns, (1, 2))
    assert torch.equal(patch(image, (22, 12, 16, 16, 90 * turns), 16), expected)


def test_patches_are_channels_last_if_the_image_is(device):
    image, boxes = rgb_image(20, 30, device), rotated_boxes(2, 20).to(device)
    assert ops.upright_patches(image, boxes, 8).permute(0, 2, 3, 1).is_contiguous()
    assert ops.upright_patches(image.contiguous(), boxes, 8).is_contiguous()


@pytest.mark.parametrize("degrees", [0, 17])
@pytest.mark.parametrize("shrink", [2, 3.9, 4, 8, 13.3, 16])
def test_shrinking_does_not_alias(device, shrink, degrees):
    stripes = (torch.arange(200, device=device) % 2).float().expand(1, 200, 200)
    result = patch(stripes, (100.5, 100, 8 * shrink, 8 * shrink, degrees), 8)
    assert (result - 0.5).abs().max() < 0.35 / shrink + 0.01


def test_shrinking_misses_no_pixel(device):
    images = torch.eye(24, device=device)[:, None, None].expand(24, 1, 24, 24)
    boxes = torch.tensor([12.0, 12, 24, 24, 0], device=device).expand(24, 5)
    patches = ops.upright_patches(images, boxes, 2, 0, torch.arange(24, device=device))
    assert patches.mean((1, 2, 3)).min() > 0.6 / 24


@pytest.mark.parametrize(
    "box",
    [
        (-50, 5, 9, 9, 0),
        (1e30, 5, 9, 9, 0),
        (NAN, 5, 9, 9, 0),
        (5, 5, 9, NAN, 0),
        (5, 5, 9, 9, INF),
        (5, 5, INF, 1, 0),
    ],
)
def test_a_box_that_is_nowhere_in_the_image_gives_the_fill(device, box):
    image = rgb_image(10, 10, device)
    assert (patch(image, box, 4) == 115).all()
    assert (patch(image.float(), box, 4, fill=-2) == -2).all()


def test_a_nan_pixel_stays_where_it_is(device):
    image = torch.rand(1, 8, 8, device=device)
    image[0, 0, 0] = NAN
    assert patch(image, (0, 0, 8, 8, 0), 8).isnan().nonzero().tolist() == [[0, 4, 4]]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_other_float_types(device, dtype):
    image = torch.rand(3, 12, 12, device=device).to(dtype)
    box = (6, 6, 9, 7, 30)
    assert_close(patch(image, box, 5), patch(image.float(), box, 5).to(dtype))


def test_no_boxes(device):
    patches = ops.upright_patches(rgb_image(5, 5, device), torch.empty(0, 5, device=device), 8)
    assert patches.shape == (0, 3, 8, 8)

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st

from handrot import ops
from ops import references
from ops.inputs import INF, NAN, quick, rotated_boxes, seeds, upright_boxes

thresholds = st.sampled_from([0.0, 0.1, 0.3, 0.5, 0.7, 1.0])
dtypes = st.sampled_from([torch.float32, torch.float64])


def as_rotated(boxes):
    size = boxes[:, 2:] - boxes[:, :2]
    return torch.cat([boxes[:, :2] + size / 2, size, torch.zeros_like(size[:, :1])], 1)


@pytest.fixture(params=["upright", "rotated"])
def keep(request, device):
    """Either op, on lists of xyxy boxes."""

    def run(boxes, scores, threshold=0.5, dtype=torch.float32, **options):
        boxes = torch.tensor(boxes, dtype=dtype, device=device).view(-1, 4)
        scores = torch.tensor(scores, dtype=dtype, device=device)
        if request.param == "upright":
            kept = ops.nms(boxes, scores, threshold, **options)
        else:
            kept = ops.nms_rotated(as_rotated(boxes), scores, threshold, **options)
        assert (kept.dtype, kept.device) == (torch.int64, boxes.device)
        return kept.tolist()

    return run


@quick
@given(st.integers(1, 400), st.sampled_from([10, 100, 500]), thresholds, dtypes, seeds)
def test_keeps_what_torchvision_keeps(device, count, extent, threshold, dtype, generator):
    # Whole coordinates put many IoUs exactly on the threshold.
    boxes = upright_boxes(count, extent, generator).round().to(dtype)
    scores = torch.randint(-20, 20, (count,), generator=generator).to(dtype) / 7
    kept = ops.nms(boxes.to(device), scores.to(device), threshold)
    assert torch.equal(kept.cpu(), torchvision.ops.nms(boxes, scores, threshold))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("threshold", [0.0, 0.3])
def test_many_spread_boxes_with_outliers(device, dtype, threshold):
    boxes, scores = upright_boxes(3000, 1500).to(dtype), torch.rand(3000, dtype=dtype)
    boxes[:3] = torch.tensor([[0, 0, 1500, 1500], [0, 0, 1400, 1500], [1e9, 1e9, 2e9, 2e9]])
    boxes[3:6] = torch.tensor([[0, 0, INF, INF], [9, 9, 9, 9], [50, 50, 10, 10]])
    scores[:6] = 0.01
    expected = torchvision.ops.nms(boxes, scores, threshold)
    boxes, scores = boxes.to(device), scores.to(device)
    assert torch.equal(ops.nms(boxes, scores, threshold).cpu(), expected)
    assert torch.equal(ops.nms(boxes, scores, threshold, 1200).cpu(), expected[:1200])


@pytest.mark.parametrize("unit", [1, 1e-24])
@pytest.mark.parametrize("threshold", [0.5, 0.64, 0.75])
def test_many_nested_windows(device, threshold, unit):
    # A window inside another covers the least of it for their IoU. The small unit makes subnormals.
    corners = 8 * torch.cartesian_prod(torch.arange(30.0), torch.arange(30.0))
    sizes = torch.tensor([[40.0, 40], [40, 31], [40, 26], [40, 21], [20, 20]])
    boxes = unit * torch.cat([torch.cat([corners, corners + size], 1) for size in sizes])
    scores = torch.rand(len(boxes))
    expected = torchvision.ops.nms(boxes, scores, threshold)
    assert torch.equal(ops.nms(boxes.to(device), scores.to(device), threshold).cpu(), expected)


@quick
@given(st.integers(1, 40), st.sampled_from([10, 100]), thresholds, dtypes, seeds)
def test_rotated_matches_polygon_overlap(device, count, extent, threshold, dtype, generator):
    boxes = rotated_boxes(count, extent, generator).to(dtype)
    scores = torch.randint(10, (count,), generator=generator).float()
    expected = references.greedy_nms(references.box_iou_rotated(boxes, boxes), scores, threshold)
    assert ops.nms_rotated(boxes.to(device), scores.to(device), threshold).tolist() == expected


def test_many_spread_rotated_boxes(device):
    boxes, scores = rotated_boxes(1600, 1000), torch.rand(1600)
    expected = references.greedy_nms(references.box_iou_rotated(boxes, boxes), scores, 0.2)
    assert ops.nms_rotated(boxes.to(device), scores.to(device), 0.2).tolist() == expected


@quick
@given(st.integers(1, 200), st.booleans(), st.none() | st.integers(0, 30), seeds)
def test_groups_do_not_suppress_each_other(device, count, rotated, max_kept, generator):
    boxes = (rotated_boxes if rotated else upright_boxes)(count, 40, generator)
    scores = torch.randint(30, (count,), generator=generator).float()
    groups = torch.tensor([-3, 0, 7, 2**40])[torch.randint(4, (count,), generator=generator)]
    iou = (ops.box_iou_rotated if rotated else torchvision.ops.box_iou)(boxes, boxes)
    expected = references.greedy_nms(iou * (groups[:, None] == groups), scores, 0.3)
    batched = ops.batched_nms_rotated if rotated else ops.batched_nms
    kept = batched(boxes.to(device), scores.to(device), groups.to(device), 0.3, max_kept)
    assert kept.tolist() == expected[:max_kept]


@pytest.mark.parametrize("count", [3, 500])
def test_ties_go_to_the_lower_index(keep, count):
    assert keep([[0, 0, 9, 9]] * count, [0.5] * count) == [0]
    apart = [[10 * i, 0, 10 * i + 9, 9] for i in range(count)]
    assert keep(apart, [0.0, -0.0, 0.0] + [0.0] * (count - 3)) == list(range(count))


def test_float64_scores_are_not_rounded(keep):
    assert keep([[0, 0, 9, 9]] * 2, [1, 1 + 1e-12], dtype=torch.float64) == [1]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_areas_do_not_overflow(keep, dtype):
    boxes = [[0, 0, 1024, 1024], [0, 0, 1024, 960], [2048, 0, 3072, 1024]]
    assert keep(boxes, [0.9, 0.8, 0.7], dtype=dtype) == [0, 2]


def test_no_boxes(keep):
    assert keep([], []) == []


def test_nan_is_never_kept_and_suppresses_nothing(keep):
    boxes = [[0, 0, 9, 9], [0, 0, NAN, 9], [0, 0, 9, 9]]
    assert keep(boxes, [NAN, 0.9, 0.1]) == [2]
    assert keep(boxes[:2], [NAN, 0.9]) == []


def test_infinite_scores_are_ordered(keep):
    assert keep([[0, 0, 9, 9], [0, 0, 9, 9], [20, 0, 29, 9]], [5, INF, -INF]) == [1, 2]


def test_an_infinite_box_overlaps_nothing(keep):
    assert keep([[0, 0, INF, INF], [0, 0, 9, 9], [0, 0, INF, INF]], [3, 2, 1], 0.0) == [0, 1, 2]


def test_empty_and_reversed_boxes_overlap_nothing(keep):
    boxes = [[9, 9, 0, 0], [9, 0, 0, 9], [4, 4, 4, 4], [4, 4, 4, 4], [0, 0, 9, 9]]
    assert keep(boxes, [5, 4, 3, 2, 1], 0.0) == [0, 1, 2, 3, 4]


def test_an_iou_on_the_threshold_is_kept(keep):
    assert keep([[0, 0, 8, 8], [0, 0, 8, 4]], [2, 1], 0.5) == [0, 1]
    assert keep([[0, 0, 8, 8], [8, 0, 16, 8]], [2, 1], 0.0) == [0, 1]


def test_stops_at_max_kept(keep):
    boxes = [[0, 0, 9, 9], [0, 0, 9, 8], [20, 0, 29, 9], [40, 0, 49, 9]]
    assert [keep(boxes, [4, 3, 2, 1], max_kept=n) for n in (0, 2, 9)] == [[], [0, 2], [0, 2, 3]]


def test_strided_input_that_requires_grad(device):
    table = torch.cat([upright_boxes(50, 40), torch.rand(50, 1)], 1).requires_grad_()
    expected = torchvision.ops.nms(table[:, :4], table[:, 4], 0.3)
    table = table.to(device)
    assert torch.equal(ops.nms(table[:, :4], table[:, 4], 0.3).cpu(), expected)

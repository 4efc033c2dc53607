import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from handrot import ops
from ops import references
from ops.inputs import INF, NAN, quick, rotated_boxes, seeds


def iou(first, second, device):
    first, second = (torch.tensor([box], dtype=torch.float64).to(device) for box in (first, second))
    return ops.box_iou_rotated(first, second).item()


@quick
@given(st.integers(1, 9), st.integers(1, 19), st.sampled_from([0, 1e6]), st.booleans(), seeds)
def test_agrees_with_shapely(device, rows, columns, offset, slivers, generator):
    boxes = rotated_boxes(rows + columns, 30, generator).double()
    boxes[:, :2] += offset
    if slivers:
        boxes[::2, 2] = 1e-3
    first, second = boxes.split([rows, columns])
    result = ops.box_iou_rotated(first.to(device), second.to(device)).cpu()
    assert_close(result, references.box_iou_rotated(first, second), atol=1e-7, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("box", [(5, 7, 30, 20), (1e6, -1e6, 3, 2), (1e6, 1e6, 1e-12, 40)])
def test_a_box_with_itself_is_one_at_any_angle(device, box, dtype):
    angles = torch.cat([torch.arange(-360, 361, 15.0), 720 * torch.rand(40), torch.tensor([1e20])])
    boxes = torch.tensor([[*box, angle] for angle in angles], dtype=dtype, device=device)
    result = ops.box_iou_rotated(boxes, boxes)
    assert (result.diagonal() == 1).all() and result.min() >= 0 and result.max() <= 1


@pytest.mark.parametrize("degrees", [0, 1e-7, 30, 45, 90, 133.7])
def test_shared_edges(device, degrees):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = (0, 0, 4, 2, degrees)
    assert iou(box, (4 * cos, 4 * sin, 4, 2, degrees), device) == 0
    assert iou(box, (2 * cos, 2 * sin, 4, 2, degrees), device) == pytest.approx(1 / 3)
    assert iou(box, (cos, sin, 2, 2, degrees + 90), device) == pytest.approx(1 / 2)
    assert iou(box, (0, 0, 2, 4, degrees - 90), device) == pytest.approx(1)
    assert iou(box, (0, 0, 4, 2, degrees + 180), device) == pytest.approx(1)


def test_angles_turn_clockwise_on_screen(device):
    down_right = (3, 3, 1, 1, 0)
    assert iou((0, 0, 20, 1, 45), down_right, device) > 0
    assert iou((0, 0, 20, 1, -45), down_right, device) == 0


@pytest.mark.parametrize(
    "box",
    [(0, 0, 0, 4, 0), (0, 0, -4, -4, 0), (NAN, 0, 4, 4, 0), (0, 0, INF, 4, 0), (0, 0, 4, 4, INF)],
)
def test_a_degenerate_box_overlaps_nothing(device, box):
    assert iou(box, box, device) == iou(box, (0, 0, 4, 4, 0), device) == 0


def test_no_boxes(device):
    boxes = rotated_boxes(3, 10).to(device)
    assert ops.box_iou_rotated(boxes, boxes[:0]).shape == (3, 0)

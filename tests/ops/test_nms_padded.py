import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from handrot import ops
from ops.inputs import NAN, quick, rotated_boxes, seeds, upright_boxes


@settings(quick, max_examples=25)
@given(st.integers(1, 3), st.integers(0, 150), st.integers(0, 200), st.booleans(), seeds)
def test_each_list_is_its_own_nms(device, lists, count, max_kept, rotated, generator):
    make, nms = (rotated_boxes, ops.nms_rotated) if rotated else (upright_boxes, ops.nms)
    boxes = torch.stack([make(count, 80, generator) for _ in range(lists)]).to(device)
    scores = torch.rand(count, lists, generator=generator).to(device).T
    scores[scores < 0.3] = NAN
    padded = ops.nms_padded(boxes, scores, 0.4, max_kept)
    for row, row_boxes, row_scores in zip(padded, boxes, scores, strict=True):
        kept = nms(row_boxes, row_scores, 0.4, max_kept).tolist()
        assert row.tolist() == kept + [-1] * (max_kept - len(kept))


def test_lists_that_fill_up_in_different_rounds(device):
    boxes = torch.stack([upright_boxes(1500, extent) for extent in (5000, 400, 30)]).to(device)
    scores = torch.rand(3, 1500, device=device)
    padded = ops.nms_padded(boxes, scores, 0.2, 700)
    for row, row_boxes, row_scores in zip(padded, boxes, scores, strict=True):
        assert torch.equal(row[row >= 0], ops.nms(row_boxes, row_scores, 0.2)[:700])


@pytest.mark.parametrize(
    ("boxes", "scores", "max_kept", "message"),
    [
        ((2, 3, 6), (2, 3), 1, "4 or 5"),
        ((3, 4), (3,), 1, "boxes must have shape"),
        ((2, 3, 4), (2, 4), 1, "scores must have shape"),
        ((2, 3, 4), (2, 3), -1, "max_kept"),
    ],
)
def test_bad_arguments(boxes, scores, max_kept, message):
    with pytest.raises(ValueError, match=message):
        ops.nms_padded(torch.rand(boxes), torch.rand(scores), 0.5, max_kept)

"""numpy arrays, as `Hands` holds them, in place of tensors."""

import numpy as np
import pytest
import torch

from handrot import Hands, ops

BOXES = np.array([[20, 20, 10, 16, 30], [21, 20, 10, 16, 35], [50, 20, 10, 16, 0]], np.float32)
XYXY = np.array([[0, 0, 9, 9], [1, 0, 9, 9], [20, 0, 29, 9]], np.float32)
SCORES, GROUPS = np.array([0.7, 0.9, 0.8], np.float32), np.array([0, 1, 1])
IMAGE = torch.arange(3 * 40 * 60.0).reshape(3, 40, 60)

CALLS = {
    "nms": (XYXY, SCORES, 0.5),
    "nms_rotated": (BOXES, SCORES, 0.5),
    "batched_nms": (XYXY, SCORES, GROUPS, 0.5),
    "batched_nms_rotated": (BOXES, SCORES, GROUPS, 0.5),
    "nms_padded": (BOXES[None], SCORES[None], 0.5, 4),
    "box_iou_rotated": (BOXES, BOXES[:2]),
    "upright_patches": (IMAGE[None], BOXES, 8, 0.45, GROUPS * 0),
}


def reversed_and_read_only(array):
    view = array[::-1].copy()[::-1]
    view.flags.writeable = False
    return view


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CALLS)
def test_arrays_give_what_tensors_give(name):
    def call(convert):
        given = [convert(x) if isinstance(x, np.ndarray) else x for x in CALLS[name]]
        result = getattr(ops, name)(*given)
        assert type(result) is type(given[0])
        return result

    np.testing.assert_array_equal(call(reversed_and_read_only), call(torch.from_numpy))


def test_the_kept_indices_select_hands():
    hands = Hands.from_boxes(BOXES, SCORES)
    for most, expected in ((None, [1, 2]), (1, [1])):
        kept = ops.nms_rotated(hands.boxes, hands.score, 0.5, most)
        np.testing.assert_array_equal(hands[kept].boxes, BOXES[expected])
        np.testing.assert_array_equal(hands.boxes[kept], BOXES[expected])


def test_array_boxes_follow_the_image_to_its_device(device):
    patches = ops.upright_patches(IMAGE.to(device), BOXES, 8)
    expected = ops.upright_patches(IMAGE.to(device), torch.from_numpy(BOXES).to(device), 8)
    torch.testing.assert_close(patches, expected)


@pytest.mark.parametrize(
    "name, arguments, message",
    [
        ("nms", (XYXY.tolist(), SCORES, 0.5), "boxes must be a torch tensor, got list; a numpy"),
        ("upright_patches", (IMAGE.numpy(), BOXES, 8), r"image must .*permute\(2, 0, 1\)"),
        ("hog", (IMAGE[None].numpy(), 8), "images must be a torch tensor, got ndarray"),
        ("hog_mirror", (np.ones((31, 2, 2)),), "features must be a torch tensor"),
        ("hog_glyphs", (np.ones((31, 2, 2)),), "features must be a torch tensor"),
        ("derotate", (IMAGE[None], np.ones((1, 2))), "direction must be a torch tensor"),
        ("score_windows", (IMAGE[None], IMAGE[None], SCORES[:1]), "bias must be a torch tensor"),
    ],
)
def test_anything_else_is_refused_by_name(name, arguments, message):
    with pytest.raises(TypeError, match=message):
        getattr(ops, name)(*arguments)

"""The raw ops refuse whatever their kernels could not safely take, and say why."""

import pytest
import torch
from torch import empty, ones

from ops.inputs import NAN

MAPS, BOXES, ROTATED, SCORES = ones(2, 3, 8, 8), ones(4, 4), ones(4, 5), ones(4)
INDEX = torch.zeros(4, dtype=torch.int64)
VAST = ones(1, 1, 1, 1).expand(1, 1, 2**16, 2**16)

CASES = [
    ("hog", (MAPS[0], 8), r"images must have shape \(N, C, H, W\), got \(3, 8, 8\)"),
    ("hog", (MAPS.permute(0, 2, 3, 1), 8), "number of channels .* got 8"),
    ("hog", (MAPS[:, :0], 8), "number of channels .* got 0"),
    ("hog", (MAPS.int(), 8), "images must be one of .* got torch.int32"),
    ("hog", (MAPS, 0), "cell_size .* got 0"),
    ("hog", (MAPS, 2**62), "cell_size"),
    ("hog", (MAPS, 8, "felzenszwalb"), "variant must be 'uoctti' or 'dalal-triggs'"),
    ("hog", (VAST, 2**14), "pixel count"),
    ("score_windows", (MAPS, ones(1, 4, 2, 2)), r"weights must have shape \(K, 3, h, w\)"),
    ("score_windows", (MAPS, ones(2, 3, 2, 2), ones(1)), r"bias must have shape \(2,\)"),
    ("score_windows", (MAPS, ones(1, 3, 0, 2)), "template cannot be empty"),
    ("score_windows", (MAPS.byte(), ones(1, 3, 2, 2)), "features must be one of"),
    ("nms", (ROTATED, SCORES, 0.5), r"boxes must have shape \(N, 4\)"),
    ("nms", (BOXES, SCORES[:3], 0.5), r"scores must have shape \(4,\), got \(3,\)"),
    ("nms", (BOXES.long(), SCORES, 0.5), "boxes must be one of"),
    ("nms", (BOXES, SCORES, NAN), "iou_threshold .* got nan"),
    ("nms", (BOXES, SCORES, 50), "iou_threshold must be between 0 and 1"),
    ("nms", (BOXES, SCORES, 0.5, -1), "max_kept cannot be negative"),
    ("nms", (BOXES, SCORES, 0.5, None, INDEX[:2]), "groups must have shape"),
    ("nms", (BOXES[:1].expand(2**31, 4), SCORES[:1].expand(2**31), 0.5), "number of boxes"),
    ("nms_rotated", (BOXES, SCORES, 0.5), r"boxes must have shape \(N, 5\)"),
    ("box_iou_rotated", (ROTATED, BOXES), r"second must have shape \(M, 5\)"),
    ("derotate", (MAPS, ones(1, 2)), r"direction must have shape \(2, 2\)"),
    ("derotate", (MAPS, ones(2, 2), "nearest"), "mode must be"),
    ("derotate", (VAST, ones(1, 2)), "number of cells"),
    ("derotate_backward", (MAPS[:1], MAPS, ones(2, 2), "mean", True), "grad must have shape"),
    ("derotate_backward", (MAPS.half(), MAPS, ones(2, 2), "mean", True), "grad must be one of"),
    ("upright_patches", (MAPS, ROTATED, 4), r"image must have shape \(C, H, W\)"),
    ("upright_patches", (MAPS[0], BOXES, 4), "boxes must have shape"),
    ("upright_patches", (MAPS[0], ROTATED, 0), "size .* got 0"),
    ("upright_patches", (MAPS[0], ROTATED, 2**40), "size must be between"),
    ("upright_patches", (MAPS[0].byte(), ROTATED, 4, 114), "fill must be between 0 and 1"),
    ("upright_patches", (empty(3, 0, 8), ROTATED, 4), "image must have sides"),
    ("upright_patches", (ones(1, 1, 1).expand(1, 1, 2**31), ROTATED, 4), "image must have sides"),
    ("upright_patches", (MAPS, ROTATED, 4, 0, INDEX[:3]), "image_index must have shape"),
    ("upright_patches", (MAPS, ROTATED, 4, 0, SCORES), "image_index must be one of"),
]


@pytest.mark.parametrize(("name", "arguments", "message"), CASES, ids=[case[2] for case in CASES])
def test_names_the_cause(name, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        getattr(torch.ops.handrot, name)(*arguments)


@pytest.mark.parametrize("index", [-1, 2, 2**40])
def test_an_image_index_outside_the_batch(index):
    with pytest.raises(IndexError, match="outside the batch"):
        torch.ops.handrot.upright_patches(MAPS, ROTATED, 4, 0, INDEX + index)


def test_tensors_on_different_devices():
    with pytest.raises(ValueError, match="direction must be on cpu"):
        torch.ops.handrot.derotate(MAPS, ones(2, 2, device="meta"))


@pytest.mark.parametrize("size", [0, 16])
def test_a_tensor_whose_storage_has_shrunk(size):
    maps = MAPS.clone()
    maps.untyped_storage().resize_(size)
    with pytest.raises(ValueError, match="storage"):
        torch.ops.handrot.hog(maps, 4)

"""Native ops on CPU and CUDA tensors, also registered as `torch.ops.handrot.*`."""

from handrot.ops._box_iou_rotated import box_iou_rotated
from handrot.ops._derotate import Derotate, derotate
from handrot.ops._dispatch import instruction_set
from handrot.ops._hog import HOG_CHANNELS, hog, hog_mirror, hog_permutation
from handrot.ops._hog_glyphs import hog_glyphs
from handrot.ops._nms import batched_nms, batched_nms_rotated, nms, nms_rotated
from handrot.ops._nms_padded import nms_padded
from handrot.ops._score_windows import score_windows
from handrot.ops._upright_patches import upright_patches

__all__ = [
    "HOG_CHANNELS",
    "Derotate",
    "batched_nms",
    "batched_nms_rotated",
    "box_iou_rotated",
    "derotate",
    "hog",
    "hog_glyphs",
    "hog_mirror",
    "hog_permutation",
    "instruction_set",
    "nms",
    "nms_padded",
    "nms_rotated",
    "score_windows",
    "upright_patches",
]

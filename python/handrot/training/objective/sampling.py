"""Choose the refiner's examples: half hands, half the proposer's worst false alarms."""

import torch
from torch import Tensor
from torch.nn import functional

from handrot import ops
from handrot.geometry import box_iou, envelope, side_of
from handrot.networks.proposer import STRIDES, decode_windows
from handrot.networks.refiner import PATCH_SIZE, patch_boxes
from handrot.training.data.targets import HAND, HARD_NEGATIVE, HAS_DIRECTION, IGNORED, KIND
from handrot.training.objective.losses import Patches, take_rows
from handrot.training.recipe import LossStyle

PEAKS_PER_IMAGE = 24
# Windows picked at random. A network that has seen only likely places is unsure of plain ones,
# which the tracker and the SVM proposers show it.
STRAYS_PER_IMAGE, STRAY_LOGIT = 0.4, 5.0
JITTERS_PER_HAND = 3
WIDE_JITTER_SHARE = 0.25
RANDOM_ANGLE_SHARE = 0.12
# A patch answers for a hand within this distance, in hand sizes, and this log ratio of sizes.
MAX_OFFSET, MAX_LOG_SCALE = 0.7, 0.75
PAPER_IOU = 0.5
# The detector cuts its patches from the full picture, so they are seldom as coarse as a scene's
# smallest. Boxes under this size are drawn less often.
SHARP_SIZE = 26


def proposer_peaks(outputs: Tensor, anchors: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Boxes and logits of each image's best local maxima, with noise so that the choice varies."""
    levels = outputs[..., 0].split([(size // stride) ** 2 for stride in STRIDES], 1)
    peaks = []
    for stride, level in zip(STRIDES, levels, strict=True):
        level = level.unflatten(1, (size // stride, -1))
        is_peak = level == functional.max_pool2d(level, 3, 1, 1)
        peaks.append(torch.where(is_peak, level, -99.0).flatten(1))
    logits = torch.cat(peaks, 1)
    is_stray = torch.rand_like(logits) < STRAYS_PER_IMAGE / logits.size(1)
    logits = logits.masked_fill(is_stray, STRAY_LOGIT)
    logits, index = (logits + 0.7 * torch.randn_like(logits)).topk(PEAKS_PER_IMAGE)
    return decode_windows(take_rows(outputs, index), anchors[index]), logits


def jittered(targets: Tensor, peaks: Tensor) -> Tensor:
    """Boxes near the targets. One without a direction borrows that of the nearest peak."""
    nearest = torch.cdist(targets[..., :2], peaks[..., :2]).argmin(-1)
    angle = torch.where(
        targets[..., HAS_DIRECTION] > 0, targets[..., 4], take_rows(peaks, nearest)[..., 4]
    )
    spread = torch.where(torch.rand_like(angle) < WIDE_JITTER_SHARE, 1.8, 1.0)
    noise = torch.randn_like(targets[..., :4]) * spread[..., None]
    center = targets[..., :2] + 0.14 * noise[..., :2] * side_of(targets)[..., None]
    size = targets[..., 2:4] * (0.2 * noise[..., 2:3]).exp()
    return torch.cat([center, size, angle[..., None] + 20 * noise[..., 3:]], -1)


def assign(boxes: Tensor, targets: Tensor, style: LossStyle) -> tuple[Tensor, Tensor]:
    """For (B, K, 5) boxes: the nearest hand or ignored row, and whether the box is on it."""
    boxes, rows = boxes[:, :, None], targets[:, None]
    if style == "paper":
        gap = (1 - box_iou(envelope(boxes), envelope(rows[..., :5]))) / (1 - PAPER_IOU)
    else:
        offset = (boxes[..., :2] - rows[..., :2]).norm(dim=-1) / side_of(rows)
        log_scale = (side_of(boxes) / side_of(rows)).log().abs()
        gap = torch.maximum(offset / MAX_OFFSET, log_scale / MAX_LOG_SCALE)
    is_real = (rows[..., KIND] == HAND) | (rows[..., KIND] == IGNORED)
    gap, nearest = torch.where(is_real, gap, torch.inf).min(-1)
    return take_rows(targets, nearest), gap < 1


def choose_patches(
    peaks: Tensor, logits: Tensor, targets: Tensor, count: int, style: LossStyle
) -> Patches:
    """`count` boxes of a batch. Where hands run short, background fills their half."""
    repeated = targets.repeat(1, JITTERS_PER_HAND, 1)
    boxes = torch.cat([peaks, jittered(repeated, peaks)], 1)
    rows, is_on_row = assign(boxes, targets, style)
    is_hand = is_on_row & (rows[..., KIND] == HAND)

    # Mined false alarms rank as confident peaks; near misses of a hand as doubtful ones.
    kind = repeated[..., KIND]
    jitter_rank = torch.where(kind == HARD_NEGATIVE, 0.0, torch.where(kind == HAND, -3.0, -999.0))
    rank = torch.cat([logits, jitter_rank + torch.randn_like(jitter_rank)], 1)
    is_usable = rank > -500
    weight = (side_of(boxes) / SHARP_SIZE).clamp(0.1, 1).square()
    rank = torch.where(is_on_row, -999.0, rank + 0.5 * weight.log()).flatten()
    lottery = torch.rand_like(weight) ** (1 / weight)
    lottery = torch.where(is_hand & is_usable, lottery, -1.0).flatten()
    ticket, winners = lottery.topk(count // 2)
    chosen = rank.index_put((winners,), torch.where(ticket >= 0, 999.0, rank[winners]))
    chosen = chosen.topk(count).indices

    picked = boxes.flatten(0, 1)[chosen]
    is_spun = torch.rand_like(picked[:, 4]) < RANDOM_ANGLE_SHARE
    picked[:, 4] = torch.where(is_spun, 360 * torch.rand_like(picked[:, 4]), picked[:, 4])
    return Patches(
        picked,
        chosen // boxes.shape[1],
        rows.flatten(0, 1)[chosen],
        is_hand.flatten()[chosen],
        (is_hand | ~is_on_row).flatten()[chosen],
    )


def cut_patches(images: Tensor, patches: Patches) -> Tensor:
    """The refiner's patches of uint8 images, as uint8."""
    squares = patch_boxes(patches.boxes)
    return ops.upright_patches(images, squares, PATCH_SIZE, image_index=patches.image_index)

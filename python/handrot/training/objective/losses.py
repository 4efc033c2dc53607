"""What both networks are asked for, given a batch's target rows."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from handrot.geometry import box_iou, direction_of, envelope, rotate, side_of
from handrot.networks.proposer import STRIDES, decode_windows
from handrot.networks.refiner import decode_patches
from handrot.training.data.targets import (
    ANGLE,
    HAND,
    HAS_DIRECTION,
    HAS_KNUCKLE,
    IGNORED,
    KIND,
    KNUCKLE,
)
from handrot.training.recipe import LossStyle


class RefinerOutputs(NamedTuple):
    direction: Tensor
    """The rotation network's raw (N, 2) estimate."""
    frame: Tensor
    """The (N, 2) direction that `outputs` are relative to."""
    outputs: Tensor


class Patches(NamedTuple):
    """The refiner's examples: (N, 5) boxes, and what each should be called."""

    boxes: Tensor
    image_index: Tensor
    targets: Tensor
    """The target row nearest to each box."""
    is_hand: Tensor
    is_counted: Tensor

    @property
    def is_directed(self) -> Tensor:
        return self.is_hand & (self.targets[:, HAS_DIRECTION] > 0)

    def take(self, index: Tensor) -> "Patches":
        return Patches(*(column[index] for column in self))


def take_rows(rows: Tensor, index: Tensor) -> Tensor:
    """rows[b, index[b, k]] for (B, R, C) rows and a (B, K) index."""
    return rows.take_along_dim(index[..., None], 1)


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)


def direction_loss(raw: Tensor, true_direction: Tensor, style: LossStyle = "dense") -> Tensor:
    squared = (functional.normalize(raw, dim=-1, eps=1e-3) - true_direction).square().sum(-1)
    if style == "paper":
        return squared
    # The distance itself keeps pulling at small errors; the second term keeps the length near 1.
    return (squared + 1e-3).sqrt() + 0.2 * (raw - true_direction).square().sum(-1).clamp(max=8)


def as_labelled(boxes: Tensor, targets: Tensor) -> Tensor:
    """Where a target has no direction: the bounds of the box's ellipse along the target's axes."""
    reach = direction_of(boxes[..., 4].detach() - targets[..., ANGLE]).abs()
    extent = torch.hypot(boxes[..., 2:3] * reach, boxes[..., 3:4] * reach.flip(-1))
    bounds = torch.cat([boxes[..., :2], extent, targets[..., ANGLE, None]], -1)
    return torch.where(targets[..., HAS_DIRECTION, None] > 0, boxes, bounds)


def box_fit(boxes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """The loss on centre and size, and the IoU that scores are taught to predict."""
    boxes = as_labelled(boxes, targets)
    shift = (boxes[..., :2] - targets[..., :2]).abs().sum(-1) / side_of(targets)
    stretch = (boxes[..., 2:4] / targets[..., 2:4]).log().abs().sum(-1)
    return 2 * shift + stretch, box_iou(envelope(boxes.detach()), envelope(targets[..., :5]))


def _with_fixed_angles(outputs: Tensor) -> Tensor:
    """`box_fit` teaches no angle, but older torch gives atan2(0, 0) a NaN gradient all the same."""
    return torch.cat([outputs[..., :5], outputs[..., 5:].detach()], -1)


def proposer_loss(outputs: Tensor, anchors: Tensor, targets: Tensor) -> Tensor:
    """Windows near a hand's centre, on the levels that suit its size, answer for that hand."""
    size, kind, stride = side_of(targets)[:, None], targets[:, None, :, KIND], anchors[:, 2:]
    distance = (anchors[:, None, :2] - targets[:, None, :, :2]).square().sum(-1).sqrt()
    is_large_enough = (size > 2.5 * stride) | (stride == STRIDES[0])
    is_small_enough = (size < 8 * stride) | (stride == STRIDES[-1])
    is_near = distance < torch.maximum(0.3 * size, stride)
    suits = is_near & is_large_enough & is_small_enough & (kind == HAND)
    cost, nearest = torch.where(suits, distance / size, torch.inf).min(-1)
    is_ignored = ((distance < (size + stride) / 2) & (kind == IGNORED)).any(-1)

    # Every window is fitted, and most are masked: picking them out would wait for the GPU.
    is_hand, hands = cost.isfinite(), take_rows(targets, nearest)
    fit, overlap = box_fit(decode_windows(_with_fixed_angles(outputs), anchors), hands)
    pointing = direction_loss(outputs[..., 5:], direction_of(hands[..., ANGLE]))
    fit = (fit + 0.7 * pointing * hands[..., HAS_DIRECTION]) * is_hand

    logits, quality = outputs[..., 0], (0.3 + 0.7 * overlap) * is_hand
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    focal = entropy * (logits.sigmoid() - quality).square() * (is_hand | ~is_ignored)
    return (2 * focal.sum() + 0.6 * fit.sum()) / is_hand.sum().clamp(min=1)


def refiner_losses(
    predicted: RefinerOutputs, patches: Patches, style: LossStyle
) -> dict[str, Tensor]:
    targets, is_hand, outputs = patches.targets, patches.is_hand, predicted.outputs
    is_directed = patches.is_directed
    hand_count = is_hand.sum().clamp(min=1)
    frame = functional.normalize(predicted.frame, dim=1, eps=1e-3)

    def pointing(raw: Tensor, column: int) -> Tensor:
        return direction_loss(raw, direction_of(targets[:, column] - patches.boxes[:, 4]), style)

    boxes = decode_patches(patches.boxes, frame, _with_fixed_angles(outputs)).boxes
    fit, overlap = box_fit(boxes, targets)
    quality = is_hand * (1.0 if style == "paper" else ((overlap - 0.3) / 0.4).clamp(0, 1))
    entropy = functional.binary_cross_entropy_with_logits(outputs[:, 0], quality, reduction="none")
    rotation = pointing(predicted.direction, ANGLE)
    angle = pointing(rotate(outputs[:, 5:7], frame), ANGLE)
    knuckle = pointing(rotate(outputs[:, 7:9], frame), KNUCKLE)
    return {
        "rotation": 0.42 * (rotation * is_directed).sum() / hand_count,
        "score": 2 * (entropy * patches.is_counted).mean(),
        "box": 0.6 * masked_mean(fit, is_hand),
        "angle": 0.72 * (angle * is_directed).sum() / hand_count,
        "knuckle": 2.0 * (knuckle * is_hand * targets[:, HAS_KNUCKLE]).sum() / hand_count,
    }

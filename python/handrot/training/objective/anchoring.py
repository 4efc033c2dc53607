"""Hold a fine-tuned model near the one it started from.

The starting model sees each scene before its colours and quality are spoiled, and its answers are
a second set of labels. They cover every window and patch and carry no labelling noise, so a short
run learns to see through the damage and forgets little, directions included where labels have none.
"""

import torch
from torch import Tensor
from torch.nn import functional

from handrot.geometry import rotate
from handrot.training.objective.losses import RefinerOutputs


def _divergence(logits: Tensor, taught: Tensor) -> Tensor:
    """The cross-entropy between two scores, less its lowest possible value."""
    entropy = functional.binary_cross_entropy_with_logits
    score = taught.sigmoid()
    return entropy(logits, score, reduction="none") - entropy(taught, score, reduction="none")


def _distance(ours: Tensor, taught: Tensor) -> Tensor:
    return functional.smooth_l1_loss(ours, taught, reduction="none", beta=0.15).sum(-1)


def window_drift(outputs: Tensor, taught: Tensor) -> Tensor:
    """Boxes and directions count where the teacher sees a hand."""
    weight = taught[..., 0].sigmoid().square()
    shape = _distance(outputs[..., 1:], taught[..., 1:]) * weight
    score = _divergence(outputs[..., 0], taught[..., 0])
    return (0.5 * score.sum() + 0.4 * shape.sum()) / (2 * weight.sum()).clamp(min=len(outputs))


def _in_patch_frame(predicted: RefinerOutputs) -> Tensor:
    """Every output but the score, weighted as the losses weigh them."""
    frame, outputs = functional.normalize(predicted.frame, dim=1), predicted.outputs
    offset, direction, knuckle = (rotate(outputs[:, n : n + 2], frame) for n in (1, 5, 7))
    return torch.cat(
        [2 * offset, outputs[:, 3:5], 1.5 * direction, knuckle, 0.7 * predicted.direction], 1
    )


def patch_drift(predicted: RefinerOutputs, taught: RefinerOutputs) -> Tensor:
    weight = taught.outputs[:, 0].sigmoid()
    shape = _distance(_in_patch_frame(predicted), _in_patch_frame(taught)) * weight
    score = _divergence(predicted.outputs[:, 0], taught.outputs[:, 0])
    return 2 * score.mean() + 0.6 * shape.sum() / weight.sum().clamp(min=1)

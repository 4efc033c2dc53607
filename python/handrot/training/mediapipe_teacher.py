"""MediaPipe's hand landmark model (Apache-2.0), as a labeller and as starting weights."""

import os
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from handrot import ops, skeleton
from handrot.geometry import direction_of, rotate
from handrot.hands import Hands, side_fields
from handrot.images import as_tensor
from handrot.networks.landmarks import WORLD_UNIT, LandmarkNet
from handrot.networks.layers import DEVIATION, GREY
from handrot.skeleton import LANDMARKS

MIN_HAND_LENGTH = 24
_CROP_SIZE = 224
_POINTS, _PRESENCE, _RIGHT, _WORLD = "Identity", "Identity_1", "Identity_2", "Identity_3"
# Each view is a zoom, a turn in degrees, and whether it is mirrored. The first ones look at the
# box, and the second ones at the palm that those found.
_BOX_VIEWS = ((1.7, 0, False), (1.7, 0, True), (1.4, 20, False), (1.4, -20, True))
_PALM_VIEWS = ((2.0, 0, False), (2.0, 0, True), (1.7, 15, False), (1.7, -15, True))
_PALM = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]
# The scatter of the views, in hand lengths, at which a point is as likely wrong as right.
_EVEN_SCATTER = 0.058
# Views that disagree pull their mean towards the hand's centre, and close views shrink a hand.
_SPREAD = 1.04


class _Views(NamedTuple):
    """The model's answers in the image's frame, with one row a view."""

    points: np.ndarray
    world: np.ndarray
    right: np.ndarray
    presence: np.ndarray


def _interpreter(path: str | os.PathLike, delegates: bool = True) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no MediaPipe landmark model at {path}")
    kind = OpResolverType.AUTO if delegates else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    model = Interpreter(os.fspath(path), num_threads=1, experimental_op_resolver_type=kind)
    model.allocate_tensors()
    if {_POINTS, _PRESENCE, _RIGHT, _WORLD} != {x["name"] for x in model.get_output_details()}:
        raise ValueError(f"{path} is not MediaPipe's hand landmark model")
    return model


class MediaPipeTeacher:
    """Labels a hand from eight views. A point's score says how well they agree."""

    def __init__(self, path: str | os.PathLike) -> None:
        self._model, self._lock = _interpreter(path), threading.Lock()
        self._input = self._model.get_input_details()[0]["index"]
        self._outputs = {x["name"]: x["index"] for x in self._model.get_output_details()}

    def __call__(self, rgb: np.ndarray, hands: Hands) -> Hands:
        """The hands with landmarks and sides, which are NaN for those that are too small."""
        points, scores, world, right = (
            np.full((len(hands), *shape), np.nan, np.float32)
            for shape in ((LANDMARKS, 2), (LANDMARKS,), (LANDMARKS, 3), ())
        )
        for n, hand in enumerate(hands):
            if hand.size.max() >= MIN_HAND_LENGTH:
                points[n], scores[n], world[n], right[n] = self._label(rgb, hand)
        return replace(
            hands,
            landmarks=points,
            landmark_scores=scores,
            world_landmarks=world,
            **side_fields(right),
        )

    def _label(self, rgb: np.ndarray, hand: Hands) -> tuple[Any, ...]:
        degrees = hand.angle if np.isnan(hand.knuckle_angle) else hand.knuckle_angle
        first = self._look(rgb, hand.center, hand.size.max(), degrees, _BOX_VIEWS)
        second = self._look(rgb, *_palm_square(np.median(first.points, 0)), _PALM_VIEWS)
        views = _Views(*map(np.concatenate, zip(first, second, strict=True)))
        # A mean that outlying views hardly move.
        trust = views.presence[:, None] + 0.02
        points = np.median(views.points, 0)
        for _ in range(5):
            length = max(np.ptp(points, axis=0).max(), 1)
            errors = np.linalg.norm(views.points - points, axis=2) / length
            weights = (trust / np.hypot(errors, 0.05))[..., None]
            points = (views.points * weights).sum(0) / weights.sum(0)
        scatter = (errors.mean(0) + errors.mean()) / 2
        scores = views.presence.mean() / (1 + (scatter / _EVEN_SCATTER) ** 1.6)
        world = np.average(views.world, 0, weights.mean((1, 2)))
        points = points.mean(0) + _SPREAD * (points - points.mean(0))
        return points, scores, world, np.average(views.right, weights=trust[:, 0])

    def _look(
        self, rgb: np.ndarray, center: np.ndarray, length: Any, degrees: Any, views: tuple
    ) -> _Views:
        squares = np.array(
            [[*center, zoom * length, zoom * length, degrees + turn] for zoom, turn, _ in views],
            np.float32,
        )
        crops = ops.upright_patches(as_tensor(rgb), torch.from_numpy(squares), _CROP_SIZE, fill=0)
        answers = []
        for crop, square, (*_, mirrored) in zip(crops, squares, views, strict=True):
            found = self._run((crop.flip(2) if mirrored else crop).permute(1, 2, 0).numpy())
            flip, turn = np.array([-1 if mirrored else 1, 1]), direction_of(square[4:])
            offsets = (found[_POINTS].reshape(-1, 3)[:, :2] / _CROP_SIZE - 0.5) * flip
            world = found[_WORLD].reshape(-1, 3)
            world[:, :2] = rotate(world[:, :2] * flip, turn)
            points = center + rotate(offsets, turn) * square[2]
            answers.append((points, world, abs(mirrored - found[_RIGHT][0]), found[_PRESENCE][0]))
        return _Views(*map(np.array, zip(*answers, strict=True)))

    def _run(self, crop: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock:
            self._model.set_tensor(self._input, crop[None] * np.float32(1 / 255))
            self._model.invoke()
            return {name: self._model.get_tensor(index)[0] for name, index in self._outputs.items()}


def _palm_square(points: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The centre, size and angle of the palm and the fingers' first joints."""
    degrees = skeleton.knuckle_angle(points)
    upright = rotate(points[_PALM], direction_of(-degrees))
    extent = np.ptp(upright, axis=0)
    center = upright.min(0) + extent * [0.5, 0.4]
    return rotate(center, direction_of(degrees)), max(extent.max(), 1), float(degrees)


@torch.no_grad()
def network_from_mediapipe(path: str | os.PathLike) -> LandmarkNet:
    """A landmark network with MediaPipe's trunk and whole-hand outputs, and new heat maps."""
    model, constants, kernels, linear = _interpreter(path, delegates=False), {}, [], {}
    names = {output["index"]: output["name"] for output in model.get_output_details()}
    for op in model._get_ops_details():
        kind, inputs, output = op["op_name"], op["inputs"], op["outputs"][0]
        if kind == "DEQUANTIZE":
            constants[output] = torch.tensor(model.get_tensor(inputs[0]).astype(np.float32))
        elif kind.endswith("CONV_2D"):
            order = (0, 3, 1, 2) if kind == "CONV_2D" else (3, 0, 1, 2)
            kernels.append((constants[inputs[1]].permute(order), constants[inputs[2]]))
        elif kind == "FULLY_CONNECTED":
            linear[names.get(output, output)] = constants[inputs[1]], constants[inputs[2]]
        elif kind == "LOGISTIC":
            linear[names[output]] = linear[inputs[0]]

    network = LandmarkNet()
    try:
        load_trunk(network, kernels)
    except ValueError as error:
        raise ValueError(f"{path} is not MediaPipe's hand_landmark_full.tflite") from error
    to_patch = torch.tensor([-1, -1, 1]).repeat(LANDMARKS) / WORLD_UNIT
    linear[_WORLD] = linear[_WORLD][0] * to_patch[:, None], linear[_WORLD][1] * to_patch
    rows = zip(*(linear[name] for name in (_RIGHT, _PRESENCE, _WORLD)), strict=True)
    for parameter, parts in zip(network.whole[-1].parameters(), rows, strict=True):
        parameter.copy_(torch.cat(parts))
    return network


@torch.no_grad()
def load_trunk(network: LandmarkNet, kernels: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """From the weights and biases of convolutions that take upright RGB in 0..1."""
    convs, norms = (
        [layer for layer in network.parts.modules() if isinstance(layer, kind)]
        for kind in (nn.Conv2d, nn.BatchNorm2d)
    )
    (weight, bias), *rest = kernels
    first = weight * DEVIATION, bias + GREY * weight.sum((1, 2, 3))
    for conv, norm, (weight, bias) in zip(convs, norms, [first, *rest], strict=True):
        _load_conv(conv, norm, weight.flip(2, 3), bias)  # turned, as the patches are


def _load_conv(conv: Any, norm: Any, weight: torch.Tensor, bias: torch.Tensor) -> None:
    """Each kernel's length goes into the batch norm, so that one learning rate suits them all."""
    outputs, inputs = weight.shape[:2]
    lengths = weight.flatten(1).norm(dim=1).clamp(min=1e-3)
    conv.weight[:outputs] = 0
    conv.weight[:outputs, :inputs] = weight / lengths[:, None, None, None]
    norm.running_var[:outputs] = lengths**-2
    norm.weight[:outputs] = lengths * (lengths**-2 + norm.eps).sqrt()
    norm.bias[:outputs] = bias

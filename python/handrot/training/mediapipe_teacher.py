"""MediaPipe's hand landmark model (Apache-2.0), as a labeller and as starting weights."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from handrot import skeleton
from handrot.arrays import join
from handrot.geometry import direction_of, rotate
from handrot.networks.landmarks import WORLD_UNIT, LandmarkNet
from handrot.networks.layers import DEVIATION, GREY, normalise
from handrot.skeleton import LANDMARKS
from handrot.training.objective.fast_layers import accelerated
from handrot.training.objective.precision import placed
from handrot.training.view_teacher import ViewTeacher

_POINTS, _PRESENCE, _RIGHT, _WORLD = "Identity", "Identity_1", "Identity_2", "Identity_3"
_PALM = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]

Layer = tuple[Tensor, Tensor]
"""A weight and a bias."""


class MediaPipeTeacher(ViewTeacher):
    """Four views of the box, then four of the palm, which is how MediaPipe frames a hand."""

    patch_size = 224
    first_views = ((1.7, 0, False), (1.7, 0, True), (1.4, 20, False), (1.4, -20, True))
    second_views = ((2.0, 0, False), (2.0, 0, True), (1.7, 15, False), (1.7, -15, True))
    # Views that disagree pull their mean towards the hand's centre, and close views shrink a hand.
    enlargement = 1.04

    def __init__(self, path: str | os.PathLike, device: str = "cpu") -> None:
        kernels, linear = _read_layers(path)
        self.device = torch.device(device)
        network = placed(_network_of(kernels, linear).eval(), self.device)
        self._trunk, self._whole = accelerated(nn.Sequential(*network.parts)), network.whole
        self._points = [part.to(device) for part in linear[_POINTS]]

    def rows(self, patches: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.float16, enabled=patches.is_cuda):
            features = self._trunk(normalise(patches)).float()
        pixels = nn.functional.linear(features.mean((2, 3)), *self._points)
        return torch.cat([0.5 - pixels / self.patch_size, self._whole(features)], 1)

    def aim(self, boxes: np.ndarray, points: np.ndarray) -> np.ndarray:
        """At the palm and the fingers' first joints."""
        degrees = skeleton.knuckle_angle(points)
        upright = rotate(points[:, _PALM], direction_of(-degrees[:, None]))
        extent = np.ptp(upright, axis=1)
        center = rotate(upright.min(1) + extent * [0.5, 0.4], direction_of(degrees))
        return join(center, extent.clip(1), degrees[:, None])


def network_from_mediapipe(path: str | os.PathLike) -> LandmarkNet:
    """A landmark network with MediaPipe's trunk and whole-hand outputs, and new heat maps."""
    return _network_of(*_read_layers(path))


def _read_layers(path: str | os.PathLike) -> tuple[list[Layer], dict[Any, Layer]]:
    """The convolutions in their order, and the linear layer of each output."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    if not Path(path).is_file():
        raise FileNotFoundError(f"there is no MediaPipe landmark model at {path}")
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    model = Interpreter(os.fspath(path), experimental_op_resolver_type=resolver)
    model.allocate_tensors()
    names = {output["index"]: output["name"] for output in model.get_output_details()}
    if {_POINTS, _PRESENCE, _RIGHT, _WORLD} != set(names.values()):
        raise ValueError(f"{path} is not MediaPipe's hand landmark model")
    constants, kernels, linear = {}, [], {}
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
    if len(kernels) != sum(isinstance(x, nn.Conv2d) for x in LandmarkNet().parts.modules()):
        raise ValueError(f"{path} is not MediaPipe's hand_landmark_full.tflite")
    return kernels, linear


@torch.no_grad()
def _network_of(kernels: list[Layer], linear: dict[Any, Layer]) -> LandmarkNet:
    network = LandmarkNet()
    convs, norms = (
        [layer for layer in network.parts.modules() if isinstance(layer, kind)]
        for kind in (nn.Conv2d, nn.BatchNorm2d)
    )
    (weight, bias), *rest = kernels
    first = weight * DEVIATION, bias + GREY * weight.sum((1, 2, 3))
    for conv, norm, (weight, bias) in zip(convs, norms, [first, *rest], strict=True):
        _load_conv(conv, norm, weight.flip(2, 3), bias)  # turned, as the patches are

    to_patch = torch.tensor([-1, -1, 1]).repeat(LANDMARKS) / WORLD_UNIT
    world = linear[_WORLD][0] * to_patch[:, None], linear[_WORLD][1] * to_patch
    rows = zip(linear[_RIGHT], linear[_PRESENCE], world, strict=True)
    for parameter, parts in zip(network.whole[-1].parameters(), rows, strict=True):
        parameter.copy_(torch.cat(parts))
    return network


def _load_conv(conv: Any, norm: Any, weight: Tensor, bias: Tensor) -> None:
    """Each kernel's length goes into the batch norm, so that one learning rate suits them all."""
    outputs, inputs = weight.shape[:2]
    lengths = weight.flatten(1).norm(dim=1).clamp(min=1e-3)
    conv.weight[:outputs] = 0
    conv.weight[:outputs, :inputs] = weight / lengths[:, None, None, None]
    norm.running_var[:outputs] = lengths**-2
    norm.weight[:outputs] = lengths * (lengths**-2 + norm.eps).sqrt()
    norm.bias[:outputs] = bias

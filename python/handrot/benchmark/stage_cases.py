"""The steps of one detection, each ready to be repeated alone."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from handrot import ops
from handrot.cpu_backend import CpuBackend
from handrot.detector import Detector
from handrot.images import as_tensor
from handrot.networks.engine import Engine
from handrot.networks.rotation_aware import PATCH_SIZE, patch_boxes, turn_upright


def stage_cases(detector: Detector, rgb: np.ndarray) -> dict[str, Callable[[], object]]:
    """Indented steps are parts of the step above them."""
    backend = detector.backend
    picture = backend.load(rgb, "rgb")
    propose = partial(backend.propose, picture)
    proposals = propose().at_least(detector.threshold**2)
    count = len(proposals.boxes)
    cases: dict[str, Callable[[], object]] = {
        "checking and loading the image": partial(backend.load, rgb, "rgb"),
        "proposals": propose,
        f"second stage, on {count} proposals": partial(backend.judge, picture, proposals),
    }
    if isinstance(backend, CpuBackend) and count:
        cases |= _one_pass(backend.engine, as_tensor(picture), proposals.boxes)
    return cases | {"the whole of detect": partial(detector.detect, rgb)}


@torch.inference_mode()
def _one_pass(
    engine: Engine, image: torch.Tensor, boxes: torch.Tensor
) -> dict[str, Callable[[], object]]:
    cut = partial(ops.upright_patches, image, patch_boxes(boxes), PATCH_SIZE)
    estimate = partial(engine.estimate_rotation, cut())
    turn = partial(turn_upright, *(output.clone() for output in estimate()))
    steps: dict[str, Callable[[], object]] = {
        "upright patches": cut,
        "shared and rotation networks": estimate,
        "derotation": turn,
        "detection network": partial(engine.detect, turn()),
    }
    return {f"  {name}, a pass": torch.inference_mode()(step) for name, step in steps.items()}

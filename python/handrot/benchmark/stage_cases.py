"""The steps of one detection, each ready to be repeated alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from handrot import ops
from handrot.detector import Detector
from handrot.images import as_tensor
from handrot.networks.engine import Engine
from handrot.networks.refiner import PATCH_SIZE, patch_boxes, turn_upright
from handrot.pipeline.cpu import CpuRunner
from handrot.pipeline.runner import Pending


def stage_cases(detector: Detector, rgb: np.ndarray) -> dict[str, Callable[[], object]]:
    """Indented steps are parts of the step above them."""
    pipeline, threshold = detector.pipeline(), detector.threshold
    runner = pipeline.runner
    batch = runner.load(rgb, "rgb")

    def finished(step: Callable[..., Pending], *arguments: object) -> Any:
        with runner.running():
            return step(*arguments)()

    propose = partial(finished, pipeline.propose, threshold, batch)
    proposals = propose()
    count = len(proposals.boxes)
    refine = partial(finished, pipeline.refine, threshold, batch, proposals)
    cases: dict[str, Callable[[], object]] = {
        "checking and loading the image": partial(runner.load, rgb, "rgb"),
        "proposals": propose,
        f"refiner, on {count} proposals": refine,
    }
    if isinstance(runner, CpuRunner) and count:
        boxes = torch.from_numpy(proposals.boxes)
        cases |= _one_pass(pipeline.refiner.engine, as_tensor(batch), boxes)
    if pipeline.landmarker:
        found = refine()
        locate = partial(finished, pipeline.add_landmarks, batch, found)
        cases[f"landmarks, of {len(found.hands)} hands"] = locate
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

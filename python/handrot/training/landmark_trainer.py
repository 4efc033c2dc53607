"""From datasets with landmarks to a landmark model that `Detector(landmarks=...)` runs."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn import functional

from handrot.detector import DEFAULT_THRESHOLD, Detector
from handrot.formats import Sample
from handrot.networks import SHIPPED_LANDMARKS, LandmarkArchitecture, LandmarkFile, LandmarkNet
from handrot.networks.landmarks import LandmarkOutputs, read_heat_maps
from handrot.training.calibration import calibrate
from handrot.training.data.examples import check_weights
from handrot.training.data.hand_crops import CROP_SIZE, CROP_SPAN, HandCrops, cut_hands
from handrot.training.data.landmark_patches import PatchSampler
from handrot.training.mediapipe_teacher import network_from_mediapipe
from handrot.training.ranks import join_ranks
from handrot.training.recipe import Recipe
from handrot.training.running.learner import LandmarkLearner
from handrot.training.running.run import (
    Run,
    RunFiles,
    check_batch_size,
    check_output,
    check_train_extra,
    default_workers,
    describe,
    earlier_run,
    fingerprint,
    measure,
    run_settings,
)

CALIBRATION_PATCHES = 512
_PATCHES_AT_ONCE = 64

Start = str | os.PathLike | LandmarkArchitecture


def train_landmarks(
    datasets: Sequence[Sequence[Sample]],
    output: str | os.PathLike,
    recipe: Recipe | None = None,
    *,
    start: Start = SHIPPED_LANDMARKS,
    weights: Sequence[float] | None = None,
    validation: Sequence[Sample] = (),
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    checkpoint_seconds: float = 60,
    progress: bool = True,
) -> dict[str, float]:
    """As `train`, for the landmark network.

    Args:
        start: a landmark model to continue from, MediaPipe's `hand_landmark_full.tflite`, or
            `LandmarkArchitecture("large")` for ImageNet weights.
        validation: its landmarks also calibrate the points' scores.
    """
    check_train_extra()
    recipe = recipe or Recipe.for_landmarks(new_trunk(start))
    if weights is not None:
        check_weights(weights, len(datasets))
    files = RunFiles(Path(output))
    with join_ranks(device) as ranks, torch.random.fork_rng([]):
        check_batch_size(recipe, ranks)
        if ranks.is_first:
            check_output(files, overwrite)  # before the minutes that cutting out hands takes
        torch.manual_seed(recipe.seed)
        network = _first_network(start)
        workers = default_workers(ranks) if workers is None else workers
        crops = cut_hands(datasets, weights, ranks.device, workers, progress and ranks.is_first)
        origin = (
            f"ImageNet weights ({start.trunk})"
            if isinstance(start, LandmarkArchitecture)
            else fingerprint(start)
        )
        settings = run_settings(recipe, origin, _summary(crops))
        checkpoint = earlier_run(files, settings, overwrite, ranks)
        learner = LandmarkLearner(network, recipe, ranks)
        if recipe.anchoring:
            _fill_missing_labels(crops, learner.average, recipe.anchoring)
        run = LandmarkRun(crops, learner, validation, settings, files, progress)
        if checkpoint:
            run.resume(checkpoint)
        run.finish(workers, checkpoint_seconds)
        if not ranks.is_first:
            return {}
        file = exported(learner.average, crops)
    calibrate(file, validation)
    file.write(files.model)
    files.checkpoint.unlink()
    figures = measure(Detector(landmarks=file), validation) if validation else {}
    run.say(f"wrote {files.model}" + (f": validation {describe(figures)}" if figures else ""))
    return figures


class LandmarkRun(Run):
    def __init__(self, crops: HandCrops, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._crops = crops

    def _data(self) -> HandCrops:
        return self._crops

    def _detector(self, threshold: float) -> Detector:
        """Landmarks are scored at the default threshold, so weaker hands would be wasted work."""
        file = self.learner.average.to_file()
        return Detector("balanced", self.ranks.device, DEFAULT_THRESHOLD, landmarks=file)


def new_trunk(start: Start) -> str | None:
    """The trunk that a run starts afresh from, or None if it continues a landmark model."""
    if isinstance(start, LandmarkArchitecture):
        return start.trunk
    return "mediapipe" if Path(start).suffix == ".tflite" else None


def _first_network(start: Start) -> LandmarkNet:
    if not isinstance(start, LandmarkArchitecture):
        return network_from_mediapipe(start) if new_trunk(start) else LandmarkNet.load(start)
    if start.trunk != "large":
        raise ValueError("only the large landmark network can start from ImageNet weights")
    return LandmarkNet(start, pretrained=True)


def _summary(crops: HandCrops) -> str:
    """Labels rounded, since another processor may turn them with other last bits."""
    digest = hashlib.sha256()
    for column in (crops.targets.points.sum((1, 2)), crops.targets.right, crops.cumulative_shares):
        digest.update(column.mul(1000).round().int().cpu().numpy().tobytes())
    return f"{len(crops.pixels)} hands ({digest.hexdigest()[:12]})"


@torch.no_grad()
def _fill_missing_labels(crops: HandCrops, network: LandmarkNet, weight: float) -> None:
    """Where labels lack depth or a side, the first model's are learnt, and so not forgotten."""
    targets, size = crops.targets, network.architecture.patch_size
    margin = round(CROP_SIZE * (1 - 1 / CROP_SPAN) / 2)
    lacking = (targets.is_hand > 0) & ((targets.world_weight == 0) | (targets.side_weight == 0))
    for index in lacking.nonzero().flatten().split(_PATCHES_AT_ONCE) if lacking.any() else ():
        middles = crops.pixels[index, margin:-margin, margin:-margin].permute(0, 3, 1, 2) / 255
        patches = functional.interpolate(middles, size, mode="bilinear")
        outputs = LandmarkOutputs.of(read_heat_maps(*network(patches)))
        for values, weights, own in (
            (targets.world, targets.world_weight, outputs.world),
            (targets.right, targets.side_weight, outputs.right_logit.sigmoid()),
        ):
            missing = weights[index] == 0
            values[index[missing]], weights[index[missing]] = own[missing], weight


def exported(network: LandmarkNet, crops: HandCrops) -> LandmarkFile:
    from handrot.networks.export import export_landmarks

    sampler = PatchSampler(crops, network.architecture.patch_size)
    parts = [sampler(_PATCHES_AT_ONCE)[0] for _ in range(CALIBRATION_PATCHES // _PATCHES_AT_ONCE)]
    return export_landmarks(network, torch.cat(parts).mul(255).round().byte().cpu())

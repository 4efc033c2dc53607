"""A training run from start or checkpoint to its last step, with mining and validation."""

import json
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from handrot.detector import Detector
from handrot.evaluation import evaluate
from handrot.files import write_atomically
from handrot.formats import Sample
from handrot.networks import HandModel
from handrot.training.data.image_cache import ImageCache
from handrot.training.data.scenes import Example, Scenes
from handrot.training.ranks import Ranks
from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import Checkpoint
from handrot.training.running.curves import plot_history
from handrot.training.running.learner import Learner
from handrot.training.running.mining import FALSE_ALARM_SCORE, find_false_alarms, with_false_alarms

LOSS_RECORDS = 50
VALIDATIONS = 4
REPORT_SECONDS = 60


@dataclass(frozen=True)
class RunFiles:
    """The model, and what is written beside it."""

    model: Path

    @property
    def checkpoint(self) -> Path:
        return self.model.with_suffix(".checkpoint")

    @property
    def curves(self) -> Path:
        return self.model.with_suffix(".curves.png")

    @property
    def history(self) -> Path:
        return self.model.with_suffix(".history.json")


def measure(detector: Detector, samples: Sequence[Sample]) -> dict[str, float]:
    figures = evaluate(samples, detector.detect_many(sample.image for sample in samples)).figures()
    return {name: round(float(value), 2) for name, value in figures.items() if np.isfinite(value)}


def describe(figures: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.1f}" for name, value in figures.items())


class Run:
    def __init__(
        self,
        model: HandModel,
        teacher: HandModel | None,
        examples: Sequence[Example],
        pictures: ImageCache,
        validation: Sequence[Sample],
        recipe: Recipe,
        settings: dict[str, Any],
        files: RunFiles,
        ranks: Ranks,
        progress: bool,
    ) -> None:
        self.examples, self.validation, self.recipe = examples, validation, recipe
        self.files, self.ranks, self.progress = files, ranks, progress and ranks.is_first
        self.pictures, self.settings = pictures, settings
        self.learner = Learner(model, recipe, ranks, teacher)
        self.history: list[dict[str, float]] = []
        self.false_alarms: list[list[float]] = []

    def resume(self, checkpoint: Checkpoint) -> None:
        self.learner.restore(checkpoint.tensors)
        self.history, self.false_alarms = checkpoint.history, checkpoint.false_alarms
        self.say(f"resuming at step {self.learner.step} of {self.recipe.steps}")

    def finish(self, workers: int, checkpoint_seconds: float) -> None:
        """Take the remaining steps."""
        learner, recipe = self.learner, self.recipe
        validations = {recipe.steps * part // VALIDATIONS for part in range(1, VALIDATIONS + 1)}
        stops = [*recipe.mining_steps, recipe.steps]
        if not self.history:
            self._validate()
        saved_at = reported_at = time.monotonic()
        recent = []
        with tqdm(total=recipe.steps, initial=learner.step, disable=not self.progress) as bar:
            for stop in (stop for stop in stops if stop > learner.step):
                examples = with_false_alarms(self.examples, self.false_alarms)
                scenes = Scenes(examples, recipe, self.pictures, clean=learner.teacher is not None)
                for losses in learner.learn(scenes, stop, workers):
                    recent.append(losses)
                    is_last = learner.step in (*recipe.phase_ends, stop)
                    if is_last or len(recent) * LOSS_RECORDS >= recipe.steps:
                        bar.set_description(recipe.phase_at(learner.step - 1), refresh=False)
                        bar.set_postfix(loss=f"{self._record_losses(recent):.3f}", refresh=False)
                        recent = []
                    bar.update()
                    if learner.step in recipe.mining_steps:
                        self._mine(examples)
                    if learner.step in validations:
                        self._validate()
                    if learner.step == stop or time.monotonic() - saved_at >= checkpoint_seconds:
                        self.save()
                        saved_at = time.monotonic()
                    if time.monotonic() - reported_at >= REPORT_SECONDS:
                        self._report()
                        reported_at = time.monotonic()
        self._report()

    def save(self) -> None:
        if self.ranks.is_first:
            state = self.learner.state()
            checkpoint = Checkpoint(self.settings, state, self.history, self.false_alarms)
            checkpoint.write(self.files.checkpoint)

    def _report(self) -> None:
        if self.ranks.is_first:
            write_atomically(self.files.history, json.dumps(self.history, indent=0).encode())
            plot_history(self.history, self.files.curves)

    def say(self, message: str) -> None:
        if self.progress:
            tqdm.write(message, sys.stderr)

    def _detector(self, threshold: float) -> Detector:
        return Detector(self.learner.average.to_file(), self.ranks.device, threshold)

    def _record_losses(self, recent: list[dict[str, Tensor]]) -> float:
        self.learner.check_finite()
        means = {
            name: torch.stack([own[name] for own in recent]).mean().item() for name in recent[0]
        }
        self.history.append(
            {"step": self.learner.step} | {f"loss/{name}": mean for name, mean in means.items()}
        )
        return sum(means.values())

    def _validate(self) -> None:
        if self.validation and self.ranks.is_first:
            step, figures = self.learner.step, measure(self._detector(0), self.validation)
            named = {f"validation/{name}": value for name, value in figures.items()}
            self.history.append({"step": step} | named)
            self.say(f"step {step}: validation {describe(figures)}")

    def _mine(self, examples: Sequence[Example]) -> None:
        step, ranks = self.learner.step, self.ranks
        order = np.random.default_rng([self.recipe.seed, step]).permutation(len(examples))
        indices = order[: self.recipe.mining_images]
        own = indices[ranks.index :: ranks.count].tolist()
        parts = ranks.gather(find_false_alarms(self._detector(FALSE_ALARM_SCORE), examples, own))
        found = [row for part in parts for row in part]
        self.false_alarms += found
        self.say(f"step {step}: mined {len(found)} false alarms in {len(indices)} images")

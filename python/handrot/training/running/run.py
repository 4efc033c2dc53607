"""A training run from start or checkpoint to its last step, with mining and validation."""

import hashlib
import importlib
import json
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from handrot.detector import Detector
from handrot.evaluation import evaluate
from handrot.extras import naming_extras
from handrot.files import refuse_overwrite, write_atomically
from handrot.formats import Sample
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL
from handrot.parallel import usable_cores
from handrot.training.ranks import Ranks, ranks_on_this_machine
from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import FORMAT, Checkpoint
from handrot.training.running.curves import plot_history
from handrot.training.running.learner import Learner

MOST_WORKERS = 24
LOSS_RECORDS = 50
VALIDATIONS = 4
REPORT_SECONDS = 60
# A run that began at an earlier release's shipped model goes on, and is anchored to today's.
_EARLIER_SHIPPED = {
    SHIPPED_MODEL: ("a model (c96ac6758dda)",),
    SHIPPED_LANDMARKS: ("a model (13481e40a8bb)",),
}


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


class Run(ABC):
    """Subclasses say what the learner learns from, and which detector its weights make."""

    def __init__(
        self,
        learner: Learner,
        validation: Sequence[Sample],
        settings: dict[str, Any],
        files: RunFiles,
        progress: bool,
    ) -> None:
        self.learner, self.recipe, self.ranks = learner, learner.recipe, learner.ranks
        self.validation, self.settings, self.files = validation, settings, files
        self.progress = progress and self.ranks.is_first
        self.history: list[dict[str, float]] = []
        self.false_alarms: list[list[float]] = []

    @abstractmethod
    def _data(self) -> Any:
        """What the next steps learn from."""

    @abstractmethod
    def _detector(self, threshold: float) -> Detector: ...

    def _mine(self) -> None:  # noqa: B027
        """Adds to `false_alarms`, in a run that has mining rounds."""

    def resume(self, checkpoint: Checkpoint) -> None:
        try:
            self.learner.restore(checkpoint.tensors)
        except (KeyError, RuntimeError) as error:
            raise FORMAT.damaged(str(self.files.checkpoint), error) from error
        self.history, self.false_alarms = checkpoint.history, checkpoint.false_alarms
        self.say(f"resuming at step {self.learner.step} of {self.recipe.steps}")

    def finish(self, workers: int, checkpoint_seconds: float) -> None:
        """Take the remaining steps."""
        learner, recipe = self.learner, self.recipe
        if not self.history:
            self._validate()
        saved_at = reported_at = time.monotonic()
        recent, recorded = [], learner.step
        with tqdm(total=recipe.steps, initial=learner.step, disable=not self.progress) as bar:
            for stop in (
                stop for stop in [*recipe.mining_steps, recipe.steps] if stop > learner.step
            ):
                before = learner.step
                for losses in learner.learn(self._data(), stop, workers):
                    recent.append(losses)
                    is_last = learner.step == stop or recipe.phase_at(before) != recipe.phase_at(
                        learner.step
                    )
                    if is_last or (learner.step - recorded) * LOSS_RECORDS >= recipe.steps:
                        bar.set_description(recipe.phase_at(before), refresh=False)
                        bar.set_postfix(loss=f"{self._record_losses(recent):.3f}", refresh=False)
                        recent, recorded = [], learner.step
                    bar.update(learner.step - before)
                    if learner.step in recipe.mining_steps:
                        self._mine()
                    if (
                        learner.step * VALIDATIONS // recipe.steps
                        > before * VALIDATIONS // recipe.steps
                    ):
                        self._validate()
                    if learner.step == stop or time.monotonic() - saved_at >= checkpoint_seconds:
                        self.save()
                        saved_at = time.monotonic()
                    if time.monotonic() - reported_at >= REPORT_SECONDS:
                        self._report()
                        reported_at = time.monotonic()
                    before = learner.step
        self._report()

    def save(self) -> None:
        if self.ranks.is_first:
            state = self.learner.state()
            checkpoint = Checkpoint(self.settings, state, self.history, self.false_alarms)
            checkpoint.write(self.files.checkpoint)

    def _report(self) -> None:
        if not self.ranks.is_first:
            return
        try:
            write_atomically(self.files.history, json.dumps(self.history, indent=0).encode())
            plot_history(self.history, self.files.curves)
        except PermissionError as error:  # on Windows, someone is looking at the curves
            self.say(f"{error.filename} was not updated: {error.strerror}")

    def say(self, message: str) -> None:
        if self.progress:
            tqdm.write(message, sys.stderr)

    def _record_losses(self, recent: list[dict[str, Tensor]]) -> float:
        self.learner.check_finite()
        means = {
            name: torch.stack([own[name] for own in recent]).mean().item() for name in recent[0]
        }
        self.history.append(
            {"step": self.learner.step, "steps_taken": len(recent)}
            | {f"loss/{name}": mean for name, mean in means.items()}
        )
        return sum(means.values())

    def _validate(self) -> None:
        if self.validation and self.ranks.is_first:
            step, figures = self.learner.step, measure(self._detector(0), self.validation)
            named = {f"validation/{name}": value for name, value in figures.items()}
            self.history.append({"step": step} | named)
            self.say(f"step {step}: validation {describe(figures)}")


def earlier_run(
    files: RunFiles, settings: dict[str, Any], overwrite: bool, ranks: Ranks
) -> Checkpoint | None:
    """Only the first rank needs to see the files."""
    return ranks.gather(_checkpoint_of(files, settings, overwrite) if ranks.is_first else None)[0]


def _checkpoint_of(files: RunFiles, settings: dict[str, Any], overwrite: bool) -> Checkpoint | None:
    """The same run resumes even under `overwrite`: repeating a command must not lose its work."""
    check_output(files, overwrite)
    if files.checkpoint.exists():
        earlier = {fingerprint(path): starts for path, starts in _EARLIER_SHIPPED.items()}
        try:
            return Checkpoint.read(
                files.checkpoint, settings, earlier.get(settings["the start"], ())
            )
        except ValueError:
            if not overwrite:
                raise
    return None


def check_output(files: RunFiles, overwrite: bool) -> None:
    if files.model.is_dir() or files.model == files.checkpoint:
        raise ValueError(f"the output is a file such as model.safetensors, got {files.model}")
    if not files.checkpoint.exists():
        refuse_overwrite([files.model], overwrite)


def run_settings(recipe: Recipe, start: str, data: str) -> dict[str, Any]:
    """What must be the same for a run to resume."""
    chosen = {name: v for name, v in asdict(recipe).items() if name not in ("compile", "minutes")}
    return chosen | {"the start": start, "the training data": data}


def fingerprint(path: str | os.PathLike) -> str:
    return f"a model ({hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]})"


def check_train_extra() -> None:
    """Before the run, and not after hours of it."""
    with naming_extras("train"):
        importlib.import_module("onnx")
        importlib.import_module("psutil")


def check_batch_size(recipe: Recipe, ranks: Ranks) -> None:
    if recipe.batch_size % ranks.count:
        raise ValueError(f"{ranks.count} ranks cannot share a batch of {recipe.batch_size}")


def default_workers(ranks: Ranks) -> int:
    if ranks.device.type == "cpu":
        return 0
    return max(1, min(MOST_WORKERS, usable_cores() // ranks_on_this_machine() - 1))

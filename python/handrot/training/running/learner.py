"""The state that training changes, and the steps that change it."""

import copy
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from handrot.networks import HandModel
from handrot.training.data.batches import Batch, load_batches
from handrot.training.data.hand_crops import HandCrops
from handrot.training.objective.detector import Objective, Teacher
from handrot.training.objective.landmarks import LandmarkObjective
from handrot.training.objective.precision import placed, tuned_convolutions
from handrot.training.ranks import Ranks
from handrot.training.recipe import Phase, Recipe
from handrot.training.running.checkpoint import section
from handrot.training.running.optimiser import Optimiser
from handrot.training.running.quantisation import rounded_to_int8
from handrot.training.running.replay import replayed

AVERAGE_EVERY = 4
# The averaged weights remember about this share of the steps so far.
AVERAGE_SPAN = 0.08
_UNTIMED_STEPS = 4  # of each stage, which compile and capture


class Learner:
    """Trains a `HandModel` on `Scenes`."""

    def __init__(
        self, model: Any, recipe: Recipe, ranks: Ranks, teacher: HandModel | None = None
    ) -> None:
        self.teacher = None if teacher is None else Teacher(teacher, ranks.device)
        self.model = placed(model, ranks.device)
        ranks.copy_from_first(list(self.model.parameters()))
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._averaged, self._live = (
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.average, self.model)
        )
        self.optimiser = Optimiser(self._networks(), recipe)
        self.recipe, self.ranks, self.step = recipe, ranks, 0

    def learn(self, data: Any, until: int, workers: int = 0) -> Iterator[dict[str, Tensor]]:
        """Take the steps up to `until`, and yield each one's losses without waiting for them."""
        recipe, ranks, stage = self.recipe, self.ranks, None
        for batch in self._batches(data, range(self.step, until), workers):
            if stage != recipe.stage_at(self.step):
                stage, clock = recipe.stage_at(self.step), _Clock(recipe, ranks)
                gradients = _Gradients(self, self._objective(data, stage[0]))
                differentiate = replayed(gradients, ranks.device)
                update = replayed(self.optimiser.step, ranks.device)
            seeds = np.random.SeedSequence([recipe.seed, self.step, ranks.index])
            ranks.generator.manual_seed(int(seeds.generate_state(1)[0]))
            losses = differentiate(*batch)
            ranks.average_gradients(self.model)
            self.optimiser.set_rate(recipe.rate_factor(self.step))
            update()
            before, self.step = self.step, min(until, clock.next_step(self.step))
            rounds = self.step // AVERAGE_EVERY - before // AVERAGE_EVERY
            if rounds or self.step == recipe.steps:
                share = min(1, max(rounds, 1) * AVERAGE_EVERY / (AVERAGE_SPAN * self.step))
                torch._foreach_lerp_(self._averaged, self._live, share)
            yield dict(zip(gradients.names, losses, strict=True))
            if self.step == until:
                return

    def _networks(self) -> list[nn.Module]:
        return [self.model.proposer, self.model.refiner]

    def _batches(self, scenes: Any, steps: range, workers: int) -> Iterable[tuple[Tensor, ...]]:
        return load_batches(scenes, steps, self.recipe, self.ranks, workers)

    def _objective(self, data: Any, phase: Phase) -> Objective | LandmarkObjective:
        return Objective(self.model, self.recipe, phase, self.teacher)

    def check_finite(self) -> None:
        if not torch.stack(torch._foreach_norm(self._live)).isfinite().all():
            raise ValueError(
                f"the weights are not finite at step {self.step}: lower the learning rates"
            )

    def state(self) -> dict[str, Tensor]:
        self.check_finite()
        tensors = {"step": torch.tensor(self.step)} | self.optimiser.state()
        tensors |= self.model.state_dict(prefix="model/")
        tensors |= self.average.state_dict(prefix="average/")
        return {name: value.cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.step = int(tensors["step"])
        self.model.load_state_dict(section(tensors, "model"))
        self.average.load_state_dict(section(tensors, "average"))
        self.optimiser.restore(tensors)


class LandmarkLearner(Learner):
    """Its data is `HandCrops`, from which the objective draws its own batches."""

    def _networks(self) -> list[nn.Module]:
        return [self.model]

    def _batches(self, crops: Any, steps: range, workers: int) -> Iterable[tuple[Tensor, ...]]:
        return (() for _ in steps)

    def _objective(self, crops: HandCrops, phase: Phase) -> LandmarkObjective:
        count = self.recipe.batch_size // self.ranks.count
        return LandmarkObjective(self.model, crops, self.recipe, count)


class _Clock:
    """Skips steps of the schedule where a run would otherwise outlast `recipe.minutes`."""

    def __init__(self, recipe: Recipe, ranks: Ranks) -> None:
        if recipe.minutes and ranks.count > 1:
            raise ValueError("minutes needs a single rank, since each would keep its own time")
        self._pace = recipe.steps / (60 * recipe.minutes) if recipe.minutes else 0
        self._device, self._calls, self._origin = ranks.device, 0, 0.0

    def next_step(self, step: int) -> int:
        if not self._pace:
            return step + 1
        self._calls += 1
        if self._calls % AVERAGE_EVERY == 0:
            torch.get_device_module(self._device).synchronize()
        if self._calls <= _UNTIMED_STEPS:
            self._origin = time.monotonic() - (step + 1) / self._pace
        return max(step + 1, int((time.monotonic() - self._origin) * self._pace))


class _Gradients:
    """The forward and backward pass of the stage that a learner is in."""

    def __init__(self, learner: Learner, objective: Objective | LandmarkObjective) -> None:
        self._recipe, self._optimiser, self._objective = (
            learner.recipe,
            learner.optimiser,
            objective,
        )
        phase, self._is_int8 = self._recipe.stage_at(learner.step)
        # The other stages are short, and each would take minutes to compile.
        is_main = phase == "joint" and not self._is_int8
        if self._recipe.compile and is_main and learner.ranks.device.type == "cuda":
            objective.compile_parts()
        self.names: list[str] = []

    def __call__(self, *batch: Tensor) -> Tensor:
        self._optimiser.clear()
        rounding = rounded_to_int8(self._objective) if self._is_int8 else nullcontext()
        with rounding, tuned_convolutions(self._recipe.compile):
            losses = self._objective(Batch(*batch) if batch else None)
            self.names, values = list(losses), torch.stack(list(losses.values()))
            values.sum().backward()
        return values.detach()

"""The state that training changes, and the steps that change it."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor

from handrot.networks import HandModel
from handrot.training.data.batches import Batch, load_batches
from handrot.training.data.scenes import Scenes
from handrot.training.objective.detector import Objective, Teacher
from handrot.training.objective.precision import placed, tuned_convolutions
from handrot.training.ranks import Ranks
from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import section
from handrot.training.running.optimiser import Optimiser
from handrot.training.running.quantisation import rounded_to_int8
from handrot.training.running.replay import replayed

AVERAGE_EVERY = 4
# The averaged weights remember about this share of the steps so far.
AVERAGE_SPAN = 0.08


class Learner:
    def __init__(
        self, model: HandModel, recipe: Recipe, ranks: Ranks, teacher: HandModel | None = None
    ) -> None:
        self.teacher = None if teacher is None else Teacher(teacher, ranks.device)
        self.model = placed(model, ranks.device)
        ranks.copy_from_first(list(self.model.parameters()))
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self._averaged, self._live = (
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.average, self.model)
        )
        self.optimiser = Optimiser([self.model.proposer, self.model.refiner], recipe)
        self.recipe, self.ranks, self.step = recipe, ranks, 0

    def learn(self, scenes: Scenes, until: int, workers: int = 0) -> Iterator[dict[str, Tensor]]:
        """Take the steps up to `until`, and yield each one's losses without waiting for them."""
        recipe, ranks, stage = self.recipe, self.ranks, None
        for batch in load_batches(scenes, range(self.step, until), recipe, ranks, workers):
            if stage != recipe.stage_at(self.step):
                stage = recipe.stage_at(self.step)
                gradients = _Gradients(self)
                differentiate = replayed(gradients, ranks.device)
                update = replayed(self.optimiser.step, ranks.device)
            seeds = np.random.SeedSequence([recipe.seed, self.step, ranks.index])
            ranks.generator.manual_seed(int(seeds.generate_state(1)[0]))
            losses = differentiate(*batch)
            ranks.average_gradients(self.model)
            self.optimiser.set_rate(recipe.rate_factor(self.step))
            update()
            self.step += 1
            if self.step % AVERAGE_EVERY == 0 or self.step == recipe.steps:
                share = min(1, AVERAGE_EVERY / (AVERAGE_SPAN * self.step))
                torch._foreach_lerp_(self._averaged, self._live, share)
            yield dict(zip(gradients.names, losses, strict=True))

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


class _Gradients:
    """The forward and backward pass of the stage that a learner is in."""

    def __init__(self, learner: Learner) -> None:
        recipe, self._optimiser = learner.recipe, learner.optimiser
        phase, self._is_int8 = recipe.stage_at(learner.step)
        self._objective = Objective(learner.model, recipe, phase, learner.teacher)
        # The other stages are short, and each would take minutes to compile.
        is_main = phase == "joint" and not self._is_int8
        if recipe.compile and is_main and learner.ranks.device.type == "cuda":
            self._objective.compile_parts()
        self.names: list[str] = []

    def __call__(self, *batch: Tensor) -> Tensor:
        self._optimiser.clear()
        rounding = rounded_to_int8(self._objective) if self._is_int8 else nullcontext()
        with rounding, tuned_convolutions(self._objective.recipe.compile):
            losses = self._objective(Batch(*batch))
            self.names, values = list(losses), torch.stack(list(losses.values()))
            values.sum().backward()
        return values.detach()

"""The state that training changes, and the steps that change it."""

import copy
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from handrot.networks import HandModel
from handrot.training.objective import Objective, Teacher, apply_gradients, build_optimiser, placed
from handrot.training.quantisation import rounded_to_int8
from handrot.training.ranks import Ranks
from handrot.training.recipe import Recipe
from handrot.training.scenes import Batch, Scenes, collate

AVERAGE_EVERY = 4
# The averaged weights remember about this share of the steps so far.
AVERAGE_SPAN = 0.08


def load_batches(
    scenes: Scenes, steps: range, batch_size: int, ranks: Ranks, workers: int
) -> Iterator[Batch]:
    """This rank's part of each step's scenes, on its device."""
    indices = [
        range(s * batch_size + ranks.index, (s + 1) * batch_size, ranks.count) for s in steps
    ]
    loader = DataLoader(
        scenes,
        batch_sampler=indices,  # type: ignore[arg-type]
        collate_fn=collate,
        num_workers=workers,
        pin_memory=ranks.device.type == "cuda",
    )
    for batch in loader:
        yield Batch(*(part.to(ranks.device, non_blocking=True) for part in batch))


class Learner:
    def __init__(
        self, model: HandModel, recipe: Recipe, ranks: Ranks, teacher: HandModel | None = None
    ) -> None:
        self.teacher = None if teacher is None else Teacher(teacher, ranks.device)
        self.model = placed(model, ranks.device)
        self.average = copy.deepcopy(self.model).eval().requires_grad_(False)
        self.optimiser = build_optimiser(self.model, recipe)
        self.recipe, self.ranks, self.step = recipe, ranks, 0

    def learn(self, scenes: Scenes, until: int, workers: int = 0) -> Iterator[dict[str, float]]:
        """Take the steps up to `until`, which lie in one phase, and yield each one's losses."""
        recipe, ranks = self.recipe, self.ranks
        objective: nn.Module = Objective(
            self.model, recipe, recipe.phase_at(self.step), self.teacher
        )
        if ranks.count > 1:
            objective = nn.parallel.DistributedDataParallel(objective, broadcast_buffers=False)
        for batch in load_batches(
            scenes, range(self.step, until), recipe.batch_size, ranks, workers
        ):
            seeds = np.random.SeedSequence([recipe.seed, self.step, ranks.index])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            with rounded_to_int8(objective) if recipe.is_int8_at(self.step) else nullcontext():
                losses = objective(batch)
                values = torch.stack(list(losses.values()))
                values.sum().backward()
            if not values.isfinite().all():
                raise ValueError(
                    f"the loss is not finite at step {self.step}: lower the learning rates"
                )
            networks: list[nn.Module] = [self.model.proposer, self.model.refiner]
            apply_gradients(self.optimiser, networks, recipe.rate_factor(self.step))
            self.step += 1
            if self.step % AVERAGE_EVERY == 0 or self.step == recipe.steps:
                self._update_average()
            yield dict(zip(losses, values.tolist(), strict=True))

    def _update_average(self) -> None:
        averaged, live = (
            [value for value in model.state_dict().values() if value.is_floating_point()]
            for model in (self.average, self.model)
        )
        torch._foreach_lerp_(averaged, live, min(1, AVERAGE_EVERY / (AVERAGE_SPAN * self.step)))

    def state(self) -> dict[str, Tensor]:
        tensors = {"step": torch.tensor(self.step)}
        tensors |= self.model.state_dict(prefix="model/") | self.average.state_dict(
            prefix="average/"
        )
        for index, moments in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return {name: value.cpu().contiguous() for name, value in tensors.items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.step = int(tensors["step"])
        self.model.load_state_dict(section(tensors, "model"))
        self.average.load_state_dict(section(tensors, "average"))
        parameters = [p for group in self.optimiser.param_groups for p in group["params"]]
        saved: dict[str, Any] = self.optimiser.state_dict() | {"state": {}}
        for key, value in section(tensors, "optimiser").items():
            index, name = key.split("/")
            # The fused step needs moments laid out in memory as their parameter is.
            moment = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            saved["state"].setdefault(int(index), {})[name] = moment
        self.optimiser.load_state_dict(saved)


def section(tensors: dict[str, Tensor], name: str) -> dict[str, Tensor]:
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

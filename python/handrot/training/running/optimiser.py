"""From gradients to new weights, in steps that a CUDA graph can replay."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from handrot.training.recipe import Recipe
from handrot.training.running.checkpoint import section
from handrot.training.running.muon import Muon, matrix_shape

MAX_GRADIENT_NORM = 5.0
_TRUNK_PARAMETERS = ("parts.", "shared.", "rotation.0.", "detection.0.", "detection.1.")
# Depthwise kernels and output layers have fewer rows or inputs, which do not mix as a matrix's do.
_LEAST_MATRIX_SIDE = 16
_STACK_STEP = 128


class Optimiser:
    """Trunks learn at `learning_rate` and the rest at `head_learning_rate`; only kernels decay."""

    def __init__(self, networks: Sequence[nn.Module], recipe: Recipe) -> None:
        self._networks = networks
        groups: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
        stacks: dict[int, dict[nn.Parameter, float]] = defaultdict(dict)
        for name, parameter in nn.ModuleList(networks).named_parameters():
            rate, is_kernel = self.peak_rate(name, recipe), parameter.ndim > 1
            if (
                recipe.optimiser == "muon"
                and min(parameter.shape[:2]) * is_kernel >= _LEAST_MATRIX_SIDE
            ):
                stacks[(min(matrix_shape(parameter)) - 1) // _STACK_STEP][parameter] = rate
            else:
                groups[rate, recipe.weight_decay * is_kernel].append(parameter)
        self._rate_factor = torch.zeros((), device=parameter.device)
        self._muons = [
            Muon(list(rates), list(rates.values()), recipe.weight_decay)
            for rates in stacks.values()
        ]
        self._adam = torch.optim.AdamW(
            [
                {"params": parameters, "peak_lr": rate, "weight_decay": decay}
                for (rate, decay), parameters in groups.items()
            ],
            fused=True,
            capturable=parameter.is_cuda,
        )

    def peak_rate(self, name: str, recipe: Recipe) -> float:
        is_trunk = any(part in name for part in _TRUNK_PARAMETERS)
        return recipe.learning_rate if is_trunk else recipe.head_learning_rate

    def set_rate(self, factor: float) -> None:
        self._rate_factor.fill_(factor)

    def clear(self) -> None:
        for network in self._networks:
            network.zero_grad()

    def step(self) -> Tensor:
        """Returns each network's gradient norm."""
        norms = [
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM, foreach=True)
            for network in self._networks
        ]
        for group in self._adam.param_groups:
            group["lr"] = group["peak_lr"] * self._rate_factor
        self._adam.step()
        for muon in self._muons:
            muon.step(self._rate_factor)
        return torch.stack(norms)

    def state(self) -> dict[str, Tensor]:
        tensors = {f"muon/{index}": muon.momentum for index, muon in enumerate(self._muons)}
        for index, moments in self._adam.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for number, muon in enumerate(self._muons):
            muon.momentum.copy_(tensors[f"muon/{number}"])
        parameters = [p for group in self._adam.param_groups for p in group["params"]]
        saved: dict[str, Any] = self._adam.state_dict() | {"state": {}}
        for key, value in section(tensors, "optimiser").items():
            index, name = key.split("/")
            # The fused step needs moments laid out in memory as their parameter is.
            moment = torch.empty_like(parameters[int(index)]).copy_(value) if value.ndim else value
            saved["state"].setdefault(int(index), {})[name] = moment
        self._adam.load_state_dict(saved)

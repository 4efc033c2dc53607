"""This process's place among those that `torchrun` started."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

Value = TypeVar("Value")
# The other ranks wait while the first validates.
PATIENCE = timedelta(hours=2)


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    index: int = 0
    count: int = 1

    @property
    def is_first(self) -> bool:
        return self.index == 0

    @property
    def generator(self) -> torch.Generator:
        """What random tensors on the device are drawn from."""
        if self.device.type == "cuda":
            return torch.cuda.default_generators[self.device.index]
        return torch.default_generator

    def copy_from_first(self, tensors: list[Tensor]) -> None:
        if self.count > 1:
            _as_one(tensors, lambda joined: distributed.broadcast(joined, 0))

    def average_gradients(self, model: nn.Module) -> None:
        """Not DistributedDataParallel, whose hooks would fall inside the captured backward pass."""
        if self.count > 1:
            gradients = [p.grad for p in model.parameters() if p.grad is not None]
            _as_one(gradients, lambda joined: distributed.all_reduce(joined.div_(self.count)))

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values


def ranks_on_this_machine() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@torch.no_grad()
def _as_one(tensors: list[Tensor], exchange: Callable[[Tensor], object]) -> None:
    joined = torch.cat([tensor.flatten() for tensor in tensors])
    exchange(joined)
    parts = joined.split([tensor.numel() for tensor in tensors])
    torch._foreach_copy_(tensors, list(map(Tensor.view_as, parts, tensors)))


@contextmanager
def join_ranks(device_name: str | None) -> Iterator[Ranks]:
    """`device_name` defaults to a GPU where there is one."""
    name = device_name or ("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, number = name.partition(":")
    if kind not in ("cpu", "cuda") or (number and not number.isdecimal()):
        raise ValueError(f"the device is cpu, cuda or cuda:N, got {name!r}")
    device = torch.device(kind)
    if kind == "cuda":
        device = torch.device(kind, int(number or os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            raise ValueError(f"{device} is not there: torch sees {torch.cuda.device_count()} GPUs")
        torch.cuda.set_device(device)
        torch.cuda.init()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(device)
        return
    distributed.init_process_group("nccl" if kind == "cuda" else "gloo", timeout=PATIENCE)
    try:
        yield Ranks(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()

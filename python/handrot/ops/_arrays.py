"""Lets the box ops take numpy arrays, as `Hands` holds them. Everything else must be a tensor."""

from typing import Any, TypeVar

import numpy as np
import torch

Array = TypeVar("Array", np.ndarray, torch.Tensor)


def require_tensor(name: str, value: Any, hint: str = "torch.from_numpy converts an array") -> Any:
    # What a tracer puts in a tensor's place has this method too.
    if type(value) is torch.Tensor or hasattr(value, "__torch_function__"):
        return value
    raise TypeError(f"{name} must be a torch tensor, got {type(value).__name__}; {hint}")


def to_tensor(name: str, value: Any, beside: torch.Tensor | None = None) -> torch.Tensor:
    if type(value) is torch.Tensor:
        return value
    if not isinstance(value, np.ndarray):
        return require_tensor(name, value, "a numpy array will also do")
    # The copy is for arrays that are read-only or reversed, which torch cannot share.
    tensor = torch.from_numpy(value.copy())
    return tensor if beside is None else tensor.to(beside.device)


def like(given: Array, result: torch.Tensor) -> Array:
    """An array for an array: numpy would take a tensor of one index for a single number."""
    return result.numpy() if isinstance(given, np.ndarray) else result

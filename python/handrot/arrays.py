"""Lets box arithmetic be written once for torch tensors and for numpy arrays.

Training, the GPU and the ONNX export need tensors. On the handful of boxes in one picture, numpy
takes a third of torch's time for each step, which is a tenth of a fast detection.
"""

from typing import Any, TypeVar

import numpy as np
import torch

Array = TypeVar("Array", np.ndarray, torch.Tensor)


def library_of(array: np.ndarray | torch.Tensor) -> Any:
    """numpy or torch, to be used for the functions that both spell alike."""
    return torch if isinstance(array, torch.Tensor) else np


def join(*columns: Array) -> Array:
    return library_of(columns[0]).concatenate(columns, -1)


def constant_like(array: Array, values: Any) -> Array:
    """`values` in the library, type and device of `array`."""
    if isinstance(array, np.ndarray):
        return np.asarray(values, array.dtype)
    return array.new_tensor(values)


def sigmoid(logits: Array) -> Array:
    if isinstance(logits, np.ndarray):
        return 1 / (1 + np.exp(np.minimum(-logits, 80)))
    return logits.sigmoid()

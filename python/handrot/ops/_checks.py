"""Argument checks. The native kernels trust whatever passes them."""

import torch

HALF_TYPES = (torch.float16, torch.bfloat16)
FLOAT_TYPES = (torch.float32, torch.float64, *HALF_TYPES)
IMAGE_TYPES = (torch.uint8, *FLOAT_TYPES)
INDEX_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)

# Kernels index within one map or list of boxes in 32 bits.
MOST_ELEMENTS = 2**30


def check_tensor(
    name: str,
    tensor: torch.Tensor,
    shape: tuple[int | str, ...],
    dtypes: tuple[torch.dtype, ...],
    beside: torch.Tensor | None = None,
) -> None:
    """Letters in `shape` match any size. The tensor must share a device with `beside`."""
    actual = tensor.shape
    fits = len(actual) == len(shape)
    axis = 0
    for wanted in shape:
        if fits and type(wanted) is not str:
            fits = actual[axis] == wanted
        axis += 1  # noqa: SIM113 (quicker than enumerate or zip)
    if not fits:
        layout = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise ValueError(f"{name} must have shape ({layout}), got {tuple(actual)}")
    if tensor.dtype not in dtypes:
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{name} must be one of {names}, got {tensor.dtype}")
    if (
        beside is not None
        and not (tensor.is_cpu and beside.is_cpu)
        and tensor.device != beside.device
    ):
        raise ValueError(f"{name} must be on {beside.device} like the rest, got {tensor.device}")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, got {value!r}")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {value}")


def as_dtype(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """`tensor.to(dtype)` without its microsecond when nothing changes."""
    return tensor if tensor.dtype is dtype else tensor.to(dtype)


def working_dtype(tensor: torch.Tensor) -> torch.dtype:
    """The precision in which kernels compute on `tensor`."""
    return torch.float64 if tensor.dtype is torch.float64 else torch.float32


def as_pixels(images: torch.Tensor) -> torch.Tensor:
    """Image kernels read uint8 and float32."""
    return images if images.dtype is torch.uint8 else as_dtype(images, torch.float32)

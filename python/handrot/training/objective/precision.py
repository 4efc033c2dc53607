"""How networks are laid out and computed on a device while they train."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Its range is float32's, so losses need no scaling."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=is_native)


@contextmanager
def tuned_convolutions(is_wanted: bool) -> Iterator[None]:
    """cuDNN times its kernels for each new shape, which takes over a minute in all."""
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, is_wanted
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = before


def placed[Network: torch.nn.Module](network: Network, device: torch.device) -> Network:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

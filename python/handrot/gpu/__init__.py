"""The pipeline behind `Detector(device="cuda")`.

Only graph capture needs a GPU: tests run the rest on CPU tensors, with the kernels built for the
host.
"""

from handrot.gpu.backend import GpuBackend, cuda_device

__all__ = ["GpuBackend", "cuda_device"]

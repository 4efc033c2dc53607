"""Runs the pipeline for `Detector(device="cuda")`.

Only graph capture needs a GPU: tests run the rest on CPU tensors, with the kernels built for the
host.
"""

from handrot.pipeline.cuda.runner import CudaRunner

__all__ = ["CudaRunner"]

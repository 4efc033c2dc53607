"""Prints the AP of the CPU detector, and of the CUDA path run on the host.

usage: python tests/gpu/accuracy_on_host.py DATASET

To be quick, this runs the CUDA path's own logic and resize kernel but the CPU's other kernels, and
imitates float16 by rounding the weights and each layer's output.
"""

import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import handrot
from handrot.evaluation import evaluate
from handrot.formats import read_dataset
from handrot.ops import kernels
from handrot.pipeline import cuda
from handrot.pipeline.cuda import engine, graphs

sys.path.insert(0, str(Path(__file__).parents[1]))
from gpu.on_host import host_kernels


def detector_on_host(patch):
    patch.setattr(kernels, "cuda_device", lambda name: torch.device("cpu"))
    patch.setattr(cuda, "CudaRunner", partial(cuda.CudaRunner, dtype=torch.float32))
    resize = partial(host_kernels().resize, 0, 0, print)
    patch.setattr(
        kernels,
        "resize_into",
        lambda images, canvases, size, origin, *more: resize(
            images, canvases, *size, *origin, *more
        ),
    )
    patch.setattr(engine, "_layer_for", lambda conv: engine._Convolution)
    patch.setattr(graphs.Graphs, "run", lambda self, function, *inputs: function(*inputs))
    detector = handrot.Detector(device="cuda", threshold=0)
    for layer in detector.pipeline().refiner.engine._model.half().float().modules():
        layer.register_forward_hook(lambda layer, inputs, output: output.half().float())
    return detector


def main(dataset):
    samples = read_dataset(dataset)

    def report(name, detector):
        found = detector.detect_many(sample.image for sample in samples)
        print(f"{name}: AP {evaluate(samples, found).figures()['ap']:.1f}")

    report("CPU", handrot.Detector(threshold=0))
    with pytest.MonkeyPatch.context() as patch:
        report("CUDA path", detector_on_host(patch))


if __name__ == "__main__":
    main(*sys.argv[1:])

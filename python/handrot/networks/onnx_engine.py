"""The exported 8-bit stacks on ONNX Runtime."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from handrot.networks.checks import check_tensors
from handrot.networks.engine import Engine, TorchEngine, load_network
from handrot.networks.model_file import ModelFile
from handrot.ops import kernels

# ONNX Runtime reads this once, on import, and otherwise reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_engines: "weakref.WeakSet[OnnxEngine]" = weakref.WeakSet()


class OnnxEngine:
    """An `Engine` that any number of threads may call at once."""

    def __init__(self, file: ModelFile, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # The graphs are written in their final form, and every image has a size of its own.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        # Each session has its own workers, which would otherwise spin while the next one runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        check_tensors(file)
        self._sessions = {name: _session(file, name, options) for name in file.GRAPHS}
        self._folds_red_blue = file.folds_red_blue
        _engines.add(self)

    def pyramid(self, images: Tensor) -> list[Tensor]:
        return self._run("pyramid", self._pixels(images))

    def estimate_rotation(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        features, direction = self._run("rotation", self._pixels(patches))
        return features, direction

    def detect(self, upright_features: Tensor) -> Tensor:
        return self._run("detection", upright_features.numpy().transpose(0, 2, 3, 1))[0]

    def landmarks(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        heat, whole = self._run("landmarks", self._pixels(patches))
        return heat, whole

    def output_shapes(self, name: str, shape: Sequence[int]) -> list[tuple[int, ...]]:
        """Of one graph, for an input of this shape. All are channels-last."""
        session = self._sessions[name]
        dtype = np.uint8 if session.get_inputs()[0].type == "tensor(uint8)" else np.float32
        return [output.shape for output in session.run(None, {"input": np.zeros(shape, dtype)})]

    def _pixels(self, images: Tensor) -> np.ndarray:
        pixels = np.ascontiguousarray(images.numpy().transpose(0, 2, 3, 1))
        return kernels.fold_red_blue(pixels) if self._folds_red_blue else pixels

    def _run(self, name: str, channels_last: np.ndarray) -> list[Tensor]:
        outputs = self._sessions[name].run(None, {"input": channels_last})
        return [torch.from_numpy(y.transpose(0, 3, 1, 2) if y.ndim == 4 else y) for y in outputs]


def _session(file: ModelFile, name: str, options: Any) -> onnxruntime.InferenceSession:
    if name not in file.graphs:
        raise file.damaged(f"its {name} graph is missing")
    try:
        session = onnxruntime.InferenceSession(
            file.graphs[name], options, ["CPUExecutionProvider"], enable_fallback=False
        )
        ends = [end.name for end in session.get_inputs()], len(session.get_outputs())
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise file.damaged(f"its {name} graph cannot be loaded: {error}") from error
    if ends != (["input"], file.GRAPHS[name]):
        raise file.damaged(f"its {name} graph has the wrong inputs or outputs")
    return session


def cpu_engine(file: ModelFile, threads: int) -> Engine:
    """The 8-bit engine, or torch for a model that has no export."""
    return OnnxEngine(file, threads) if file.graphs else TorchEngine(load_network(file))


def _abandon_sessions() -> None:
    """A forked child lacks the sessions' workers, and freeing a session waits for them forever."""
    for engine in _engines:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)

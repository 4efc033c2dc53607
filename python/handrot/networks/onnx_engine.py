"""The exported 8-bit graphs on ONNX Runtime."""

import ctypes
import os
import weakref
from collections.abc import Sequence

import numpy as np

from handrot.networks.exported_engine import ExportedEngine, Graph

# ONNX Runtime reads this once, on import, and otherwise reports its use over the network.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_sessions: "weakref.WeakSet[onnxruntime.InferenceSession]" = weakref.WeakSet()


class OnnxEngine(ExportedEngine):
    def _load(self, serialised: bytes, threads: int) -> tuple[Graph, int]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # The graphs are written in their final form, and every image has a size of its own.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False
        # Each session has its own workers, which would otherwise spin while the next one runs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(
            serialised, options, ["CPUExecutionProvider"], enable_fallback=False
        )
        _sessions.add(session)
        (source,) = session.get_inputs()
        return lambda array: session.run(None, {source.name: array}), len(session.get_outputs())

    def output_shapes(self, name: str, shape: Sequence[int]) -> list[tuple[int, ...]]:
        """Of one graph, for an input of this shape. All are channels-last."""
        blank = np.zeros(shape, np.float32 if name == "detection" else np.uint8)
        return [output.shape for output in self._graphs[name](blank)]


def _abandon_sessions() -> None:
    """A forked child lacks the sessions' workers, and freeing a session waits for them forever."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_sessions)

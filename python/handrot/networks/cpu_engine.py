"""Which engine runs a model on this CPU."""

from handrot.networks.engine import Engine, TorchEngine, load_network
from handrot.networks.model_file import ModelFile
from handrot.networks.native_engine import NativeEngine
from handrot.ops import kernels


def cpu_engine(file: ModelFile, threads: int) -> Engine:
    if not file.graphs:
        return TorchEngine(load_network(file))
    if kernels.Network is not None:
        return NativeEngine(file, threads)
    from handrot.networks.onnx_engine import OnnxEngine

    return OnnxEngine(file, threads)

"""Export of the convolution stacks to 8-bit ONNX, for the CPU engine. Needs the onnx package."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from tqdm import tqdm

from handrot.images import ImageLike
from handrot.networks.export.calibration import calibration_views
from handrot.networks.export.layers import trace_layers
from handrot.networks.export.onnx_graph import build_graph
from handrot.networks.export.pruning import drop_idle_channels
from handrot.networks.export.quantisation import measure
from handrot.networks.hand_model import HandModel
from handrot.networks.landmarks import LandmarkNet
from handrot.networks.model_file import LandmarkFile, ModelFile
from handrot.networks.refiner import turn_upright

CALIBRATION_IMAGES = 256
_BATCH = 16


@torch.no_grad()
def export_model(
    model: HandModel, images: Sequence[ImageLike], seed: int = 0, progress: bool = False
) -> ModelFile:
    """The model as a file that the CPU engine runs.

    `images` are ordinary pictures with hands, which set the range of each layer; a seeded choice
    of 256 is used. The large trunk is not exported: its file runs in torch.
    """
    file = model.to_file()
    if model.architecture.trunk != "small":
        return file
    # The stored weights, so that exporting the file again gives the same graphs.
    model = HandModel.load(file)
    scenes, patches = calibration_views(model, images, CALIBRATION_IMAGES, seed)
    upright = [turn_upright(*model.refiner.estimate_rotation(x)) for x in _batches(patches)]
    stacks: dict[str, tuple[nn.Module, str, list[Tensor]]] = {
        "pyramid": (model.proposer, "pyramid", _batches(scenes)),
        "rotation": (model.refiner, "estimate_rotation", _batches(patches)),
        "detection": (model.refiner.detection, "forward", upright),
    }
    for name, (net, method, batches) in tqdm(stacks.items(), "export", disable=not progress):
        file.graphs[name] = _graph(net, method, batches, border=int(name == "pyramid"))
    return file


@torch.no_grad()
def export_landmarks(network: LandmarkNet, patches: Tensor) -> LandmarkFile:
    """As `export_model`, calibrated on uint8 patches of hands."""
    file = network.to_file()
    if network.architecture.trunk != "large":
        file.graphs["landmarks"] = _graph(LandmarkNet.load(file), "forward", _batches(patches))
    return file


def _graph(net: nn.Module, method: str, batches: list[Tensor], border: int = 0) -> bytes:
    stack = trace_layers(net, method)
    statistics = measure(stack, batches)
    drop_idle_channels(stack, statistics)
    return build_graph(stack, statistics, border)


def _batches(pixels: Tensor) -> list[Tensor]:
    return [batch / 255 for batch in pixels.split(_BATCH)]

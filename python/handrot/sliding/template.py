"""What a HOG detector has learned, and its file."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import torch

from handrot import ops
from handrot.files import write_atomically
from handrot.tensor_files import TensorFormat

FORMAT = TensorFormat("handrot-hog-detector", 1)
CHANNELS = ops.HOG_CHANNELS["uoctti"]
CASCADE_CELL_RATIOS = (4, 2, 1)


@dataclass(frozen=True, eq=False)
class Template:
    """One SVM. In a cascade, only the windows that reach `threshold` go on to the next."""

    cell_size: int
    weights: torch.Tensor
    """(1, 31, rows, columns)"""
    bias: torch.Tensor
    """(1,)"""
    threshold: float = 0.0

    @property
    def window(self) -> tuple[int, int]:
        """Width and height in pixels."""
        return self.weights.shape[3] * self.cell_size, self.weights.shape[2] * self.cell_size

    def score(self, features: torch.Tensor) -> torch.Tensor:
        return ops.score_windows(features, self.weights, self.bias)


def check_stages(templates: tuple[Template, ...], object_size: tuple[float, float]) -> None:
    """The native cascade relies on this."""
    if len(templates) not in (1, len(CASCADE_CELL_RATIOS)):
        raise ValueError(f"a detector has one template or three, got {len(templates)}")
    finest = templates[-1]
    for template, ratio in zip(templates[::-1], CASCADE_CELL_RATIOS[::-1], strict=False):
        weights, bias = template.weights, template.bias
        well_formed = (
            weights.ndim == 4
            and weights.shape[:2] == (1, CHANNELS)
            and bias.shape == (1,)
            and not math.isnan(template.threshold)
            and all(
                part.dtype == torch.float32 and part.is_contiguous() and part.isfinite().all()
                for part in (weights, bias)
            )
        )
        if not well_formed or min(template.window) < 1:
            raise ValueError(f"a template is finite float32 (1, {CHANNELS}, h, w) with one bias")
        if template.cell_size != ratio * finest.cell_size or template.window != finest.window:
            raise ValueError("a cascade's templates share one window, and halve the cell each time")
    if len(object_size) != 2 or not all(0 < side < torch.inf for side in object_size):
        raise ValueError(f"the object's size is a positive width and height, got {object_size}")


def write_templates(
    path: str | os.PathLike, templates: tuple[Template, ...], object_size: tuple[float, float]
) -> None:
    tensors: dict[str, torch.Tensor] = {}
    for index, template in enumerate(templates):
        tensors |= {f"{index}.weights": template.weights, f"{index}.bias": template.bias}
    stages = [{"cell_size": each.cell_size, "threshold": each.threshold} for each in templates]
    header = {"object_size": object_size, "stages": stages}
    write_atomically(path, FORMAT.to_bytes(header, tensors))


def read_templates(path: str | os.PathLike) -> tuple[tuple[Template, ...], tuple[float, float]]:
    if not Path(path).exists():
        raise FileNotFoundError(f"there is no model file at {path}")
    header, tensors = FORMAT.from_bytes(FORMAT.read_bytes(path), os.fspath(path))
    try:
        templates = tuple(
            Template(
                int(stage["cell_size"]),
                tensors[f"{index}.weights"],
                tensors[f"{index}.bias"],
                float(stage["threshold"]),
            )
            for index, stage in enumerate(header["stages"])
        )
        check_stages(templates, header["object_size"])
    except (KeyError, TypeError, ValueError) as error:
        raise FORMAT.damaged(os.fspath(path), error) from error
    return templates, tuple(header["object_size"])

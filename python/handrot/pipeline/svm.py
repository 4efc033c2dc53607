"""The paper's proposals: one linear SVM for each cluster of aspect ratios, in a sliding window."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from handrot import ops
from handrot.networks.engine import Engine
from handrot.networks.model_file import ModelFile
from handrot.pipeline.propose import Proposals
from handrot.pipeline.svm_features import ConvPyramid, FeatureMap, FeaturePyramid, HogPyramid

CLUSTERS = 8
SHIPPED_HOG_SVM = Path(__file__).parent / "weights" / "hog-svm.safetensors"
MOST_WINDOWS = 7_000
WINDOW_OVERLAP = 0.64
# The network moves a box onto a hand nearby, so its few windows are better spread out.
NETWORK_OVERLAP = 0.4
_CANDIDATES_A_WINDOW = 24


@dataclass(frozen=True)
class SvmBank:
    """The SVMs. A window's logit is its template's score plus `size_prior` times log(1 / scale)."""

    weights: Tensor
    """(8, C, cells, cells)"""
    bias: Tensor
    """(8,)"""
    box_sizes: Tensor
    """(8, 2) width and height on a level."""
    thresholds: Tensor
    """(8,) the least logit of each template's windows."""
    size_prior: Tensor
    """() large windows are few, so each is likelier to hold a hand."""

    @classmethod
    def from_extras(cls, extras: dict[str, Tensor], name: str) -> "SvmBank":
        if f"{name}.weights" not in extras:
            raise ValueError(
                f"this model has no {name} proposer: `handrot train` fits one, as does "
                "handrot.training.svm_fitting.refit_conv_svm"
            )
        return cls(*(extras[f"{name}.{field.name}"].float() for field in fields(cls)))

    def to_extras(self, name: str) -> dict[str, Tensor]:
        return {f"{name}.{field.name}": getattr(self, field.name) for field in fields(self)}

    def logits(self, features: FeatureMap) -> np.ndarray:
        """(8, rows, columns)"""
        bias = self.bias - self.size_prior * np.log(features.scale)
        return ops.score_windows(features.values, self.weights, bias).numpy()[0]


class Candidates(NamedTuple):
    xyxy: Tensor
    logits: Tensor


class SvmProposer:
    def __init__(
        self, bank: SvmBank, features: FeaturePyramid, min_hand_size: float | None = None
    ) -> None:
        self._bank, self._features, self._min_hand_size = bank, features, min_hand_size

    @classmethod
    def named(
        cls, name: str, file: ModelFile, engine: Engine, min_hand_size: float | None
    ) -> "SvmProposer":
        if name == "conv-svm":
            return cls(SvmBank.from_extras(file.extras, name), ConvPyramid(engine), min_hand_size)
        bank = SvmBank.from_extras(ModelFile.read(SHIPPED_HOG_SVM).extras, name)
        return cls(bank, HogPyramid(), min_hand_size)

    def propose(self, rgb: np.ndarray) -> Proposals:
        height, width = rgb.shape[:2]
        count = self._features.window_budget(height, width, self._min_hand_size)
        return _best_apart(self._candidates(rgb, count, one_a_place=True), NETWORK_OVERLAP, count)

    def windows(self, rgb: np.ndarray) -> Proposals:
        """The long list, as the paper counts it: the best windows that pass the thresholds."""
        return _best_apart(self._candidates(rgb, MOST_WINDOWS), WINDOW_OVERLAP, MOST_WINDOWS)

    def _candidates(self, rgb: np.ndarray, wanted: int, one_a_place: bool = False) -> Candidates:
        """Enough of the best windows that `wanted` of them outlast suppression."""
        most = _CANDIDATES_A_WINDOW * wanted
        least = self._bank.thresholds.numpy()[:, None, None]
        sizes = self._bank.box_sizes.numpy()
        found = np.empty((0, 5), np.float32)
        height, width = rgb.shape[:2]
        first_scale = self._features.first_scale(height, width, self._min_hand_size)
        for features in self._features.maps(rgb, first_scale):
            logits = self._bank.logits(features)
            passes = logits >= least
            if one_a_place:
                passes &= logits == logits.max(0)
            chosen = np.flatnonzero(passes)
            chosen = chosen[_highest(logits.take(chosen), most)]
            cluster, row, column = np.unravel_index(chosen, logits.shape)
            centers = features.first_center + np.column_stack([column, row]) * features.step
            half = sizes[cluster] / (2 * features.scale)
            rows = np.column_stack([centers - half, centers + half, logits.take(chosen)])
            found = np.concatenate([found, rows], dtype=np.float32)
            if len(found) >= most:
                found = found[_highest(found[:, 4], most)]
                least = np.maximum(least, found[:, 4].min())
        return Candidates(torch.from_numpy(found[:, :4]), torch.from_numpy(found[:, 4]))


def _highest(values: np.ndarray, count: int) -> np.ndarray | slice:
    return np.argpartition(values, -count)[-count:] if len(values) > count else slice(None)


def _best_apart(candidates: Candidates, overlap: float, count: int) -> Proposals:
    kept = ops.nms(*candidates, overlap, count)
    low, high = candidates.xyxy[kept].split(2, 1)
    boxes = torch.cat([(low + high) / 2, high - low, low.new_zeros(len(kept), 1)], 1)
    return Proposals.of_one_image(boxes.numpy(), candidates.logits[kept].sigmoid().numpy())

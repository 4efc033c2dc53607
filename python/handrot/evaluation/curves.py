"""Precision-recall curves and average precision, for any kind of object."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Curve:
    """Precision and recall after each detection, by falling score. All values are 0..1."""

    score: np.ndarray
    precision: np.ndarray
    recall: np.ndarray

    @classmethod
    def from_hits(cls, scores: ArrayLike, hits: ArrayLike, total: int) -> Curve:
        """From each detection's score and whether it is right, and the number of true objects."""
        scores = np.asarray(scores, np.float64)
        order = np.argsort(-scores, kind="stable")
        found = np.asarray(hits, bool)[order].cumsum()
        return cls(scores[order], found / np.arange(1, len(found) + 1), found / max(total, 1))

    @property
    def best_precision(self) -> np.ndarray:
        """The envelope: the best precision at this recall or any higher."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def ap(self) -> float:
        """The area under the envelope."""
        return float(self.best_precision @ np.diff(self.recall, prepend=0))

    @property
    def ap_11_point(self) -> float:
        """The envelope's mean at recall 0, 0.1, ... 1, as in PASCAL VOC 2007."""
        levels = np.linspace(0, 1, 11)
        return float(np.mean([self.precision[self.recall >= r].max(initial=0) for r in levels]))

    @property
    def max_recall(self) -> float:
        return float(self.recall.max(initial=0))


def plot_curves(curves: Mapping[str, Curve], path: str | os.PathLike[str], title: str = "") -> None:
    """Save a precision-recall plot, with the mapping's keys as its legend."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    lines = [axes.plot(100 * c.recall, 100 * c.precision)[0] for c in curves.values()]
    axes.set(xlim=(0, 100), ylim=(0, 101), xlabel="Recall (%)", ylabel="Precision (%)")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    for text in axes.legend(lines, list(curves), loc="lower left").get_texts():
        text.set_parse_math(False)
    figure.savefig(path, dpi=150)

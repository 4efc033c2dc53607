"""Recall and MABO of a proposer, against the number of windows an image."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from handrot import geometry
from handrot.detector import Detector
from handrot.evaluation.hands import BIG_AREA, MATCH_IOU
from handrot.formats import Sample
from handrot.images import to_rgb
from handrot.pipeline.propose import Proposals
from handrot.pipeline.svm import MOST_WINDOWS, SvmProposer

BUDGETS = (1, 3, 10, 30, 100, 300, 1000, 3000, MOST_WINDOWS)
PAPER = {"windows": 7644, "recall": 99.9, "mabo": 74.1}


@dataclass(frozen=True, eq=False)
class ProposalReport:
    """Column j is for the best `BUDGETS[j]` windows of each image."""

    windows: np.ndarray
    """(images, budgets) how many there were."""
    best_iou: np.ndarray
    """(hands, budgets) each hand's overlap with its closest window."""
    big: np.ndarray
    """(hands,) whether it is a big hand by Oxford's protocol."""

    def rows(self) -> list[dict[str, float]]:
        """Mean windows an image, recall and MABO in percent, for each budget that adds some."""
        groups = {"": self.best_iou}
        if self.big.any():
            groups["_big"] = self.best_iou[self.big]
        rows = []
        for column, windows in enumerate(self.windows.mean(0).tolist()):
            row = {"windows": windows}
            for suffix, best_iou in groups.items():
                row[f"recall{suffix}"] = 100 * float((best_iou[:, column] >= MATCH_IOU).mean())
                row[f"mabo{suffix}"] = 100 * float(best_iou[:, column].mean())
            rows.append(row)
            if (self.windows[:, column] == self.windows[:, -1]).all():
                break
        return rows


def long_list(detector: Detector, image: str | os.PathLike) -> Proposals:
    """Every window of the detector's proposer, of which an SVM passes only a few on."""
    runner = detector.pipeline().runner
    proposer = getattr(runner, "proposer", None)
    with runner.running():
        if isinstance(proposer, SvmProposer):
            return proposer.windows(to_rgb(image))
        return runner.propose(runner.load(image, "rgb"))()


def evaluate_proposals(samples: Sequence[Sample], proposals: Iterable[Proposals]) -> ProposalReport:
    """Overlaps are between upright envelopes, as in the paper."""
    windows, best_iou, big = [], [], []
    for sample, (boxes, *_) in zip(samples, proposals, strict=True):
        hands = torch.from_numpy(sample.boxes[~sample.doubtful])
        iou = geometry.box_iou(
            geometry.envelope(hands)[:, None], torch.from_numpy(geometry.envelope(boxes))
        )
        running_best = np.maximum.accumulate(np.pad(iou.numpy(), [(0, 0), (1, 0)]), axis=1)
        windows.append(np.minimum(BUDGETS, len(boxes)))
        best_iou.append(running_best[:, windows[-1]])
        big.append((hands[:, 2] * hands[:, 3] > BIG_AREA).numpy())
    if not sum(map(len, big)):
        raise ValueError("the dataset has no labelled hands to score against")
    return ProposalReport(np.stack(windows), np.concatenate(best_iou), np.concatenate(big))


def plot_proposals(
    reports: Mapping[str, ProposalReport], path: str | os.PathLike, title: str = ""
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    captions = {"recall": "Recall at IoU 0.5 (%)", "mabo": "MABO (%)"}
    for axes, (measure, caption) in zip(figure.subplots(1, 2), captions.items(), strict=True):
        for index, (name, report) in enumerate(reports.items()):
            rows = report.rows()
            windows = [row["windows"] for row in rows]
            for key, style, hands in ((measure, "o-", "all"), (f"{measure}_big", "o--", "big")):
                if key in rows[0]:
                    values, label = [row[key] for row in rows], f"{name}, {hands} hands"
                    axes.plot(windows, values, style, color=f"C{index}", markersize=3, label=label)
        axes.plot(PAPER["windows"], PAPER[measure], "k*", label="Deng et al., on Oxford test")
        axes.set(xscale="log", ylim=(0, 102), xlabel="Windows an image", ylabel=caption)
        axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=150)

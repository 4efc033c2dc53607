"""The figures of finished runs, as Markdown tables."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from alignment.photos import Photo
from alignment.runs import labelled_degrees
from handrot import ops
from handrot.evaluation import evaluate
from handrot.evaluation.curves import Curve
from handrot.geometry import envelope, wrap_degrees
from handrot.hands import Hands
from handrot.pipeline.suppress import FINAL_OVERLAP

BASELINE = "no-alignment"
SCORE, TURN = 5, 6
RESAMPLES = 1000
ERROR_BANDS = (0, 15, 45, 181)


class Scored:
    """One run's rows on one set of photos."""

    def __init__(self, rows: Tensor, photos: Sequence[Photo]) -> None:
        parts = rows.split([len(photo.proposals) for photo in photos])
        kept = [part[ops.nms(envelope(part), part[:, SCORE], FINAL_OVERLAP)] for part in parts]
        found = [Hands.from_boxes(part[:, :5].numpy(), part[:, SCORE].numpy()) for part in kept]
        report = evaluate([photo.sample for photo in photos], found)
        self.figures, self._curve = report.figures(), report.curve
        # The curve has an entry for each detection, since Oxford has no doubtful labels.
        order = np.argsort(-torch.cat(kept)[:, SCORE].numpy(), kind="stable")
        self._owners = np.repeat(np.arange(len(photos)), list(map(len, kept)))[order]
        self._hands = np.array([len(photo.sample.boxes) for photo in photos])

    def ap_of_resample(self, counts: np.ndarray) -> float:
        """AP when each photo occurs so many times."""
        repeats, hits = counts[self._owners], np.diff(self._curve.recall, prepend=0) > 0
        scores = self._curve.score.repeat(repeats)
        return 100 * Curve.from_hits(scores, hits.repeat(repeats), counts @ self._hands).ap


def tables(answers: Mapping[str, Sequence[Tensor]], photos: Sequence[Photo]) -> Iterator[str]:
    """Lines for one set of photos, from each variant's rows for each of its seeds."""
    random, count = np.random.default_rng(0), len(photos)
    resamples = random.multinomial(count, np.full(count, 1 / count), RESAMPLES)
    runs = {name: [Scored(rows, photos) for rows in seeds] for name, seeds in answers.items()}
    resampled = {
        name: np.array([[run.ap_of_resample(counts) for counts in resamples] for run in seeds])
        for name, seeds in runs.items()
    }
    labelled = torch.cat(list(map(labelled_degrees, photos)))

    yield (
        "| Variant | AP | Each seed | Gain (95% interval) | Within 10 / 20 / 30 degrees "
        "| Turn within 30 | Its scores alone | Its boxes alone |\n" + "|---" * 8 + "|"
    )
    for name, seeds in runs.items():
        rivals = runs[BASELINE][: len(seeds)]
        gain = _mean(seeds) - _mean(rivals)
        gains = resampled[name].mean(0) - resampled[BASELINE][: len(seeds)].mean(0)
        low, high = np.percentile(gains, [2.5, 97.5])
        pairs = list(zip(answers[name], answers[BASELINE], strict=False))
        scores = [Scored(_with_scores(rival, own), photos) for own, rival in pairs]
        boxes = [Scored(_with_scores(own, rival), photos) for own, rival in pairs]
        errors = torch.stack([_turn_errors(rows, labelled) for rows in answers[name]])
        yield _row(
            name,
            f"{_mean(seeds):.1f}",
            ", ".join(f"{run.figures['ap']:.1f}" for run in seeds),
            f"{gain:+.1f} ({low:+.1f} to {high:+.1f})",
            " / ".join(f"{_mean(seeds, f'within_{limit}'):.1f}" for limit in (10, 20, 30)),
            f"{100 * (errors[~errors.isnan()] <= 30).float().mean():.1f}",
            *(f"{_mean(mixed) - _mean(rivals):+.1f}" for mixed in (scores, boxes)),
        )
    if "joint" in answers:
        yield from _by_turn_error(answers["joint"], answers[BASELINE], labelled)


def _by_turn_error(
    joint: Sequence[Tensor], baseline: Sequence[Tensor], labelled: Tensor
) -> Iterator[str]:
    """How the proposals on hands fare, by the error of the joint variant's rotation network."""
    yield (
        "\n| Error of the turn | Share | Score, joint | Score, no alignment "
        "| Within 30, joint | Within 30, no alignment |\n" + "|---" * 6 + "|"
    )
    labelled, both = labelled.repeat(len(joint)), [torch.cat(list(r)) for r in (joint, baseline)]
    errors = _turn_errors(both[0], labelled)
    for low, high in pairwise(ERROR_BANDS):
        band = (errors >= low) & (errors < high)
        right = [wrap_degrees(rows[band, 4] - labelled[band]).abs() <= 30 for rows in both]
        yield _row(
            f"{low} to {min(high, 180)}",
            f"{100 * band.sum() / (~errors.isnan()).sum():.0f}",
            *(f"{rows[band, SCORE].mean():.2f}" for rows in both),
            *(f"{100 * is_right.float().mean():.0f}" for is_right in right),
        )


def _turn_errors(rows: Tensor, labelled: Tensor) -> Tensor:
    return wrap_degrees(rows[:, TURN] - labelled).abs()


def _with_scores(rows: Tensor, other: Tensor) -> Tensor:
    return torch.column_stack([rows[:, :SCORE], other[:, SCORE]])


def _mean(runs: Sequence[Scored], figure: str = "ap") -> float:
    return float(np.mean([run.figures.get(figure, 0) for run in runs]))


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"

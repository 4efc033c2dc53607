"""Collects negative windows from the very feature maps on which they were scored."""

import numpy as np

from handrot.sliding.pyramid import cut_windows, find_peaks

# A negative that scores less lies outside the SVM's margin, and would change nothing.
MARGIN = -1.0


class HardestWindows:
    """Keeps the `count` windows with the highest scores of all that it is offered."""

    def __init__(self, count: int, shape: tuple[int, ...]) -> None:
        self._count = count
        self._floor = MARGIN
        self._features = [np.empty((0, *shape[-3:]), np.float32)]
        self._scores = [np.empty(0, np.float32)]
        self._held = 0

    def offer(self, features: np.ndarray, scores: np.ndarray, most: int) -> None:
        """Take at most `most` peaks of `scores`, the (h, w) map of `features` (C, H, W)."""
        rows, columns = find_peaks(scores, self._floor)
        if not len(rows):
            return
        best = np.argsort(-scores[rows, columns], kind="stable")[:most]
        rows, columns = rows[best], columns[best]
        self._features.append(cut_windows(features, rows, columns, self._features[0].shape))
        self._scores.append(scores[rows, columns])
        self._held += len(rows)
        if self._held > 2 * self._count:
            self._drop_easiest()

    def take(self) -> np.ndarray:
        self._drop_easiest()
        return np.concatenate(self._features)

    def _drop_easiest(self) -> None:
        if self._held <= self._count:
            return
        self._floor = float(np.sort(np.concatenate(self._scores))[-self._count - 1])
        for index, scores in enumerate(self._scores):
            harder = scores > self._floor
            self._features[index], self._scores[index] = (
                self._features[index][harder],
                scores[harder],
            )
        self._held = sum(map(len, self._scores))


def random_windows(
    features: np.ndarray, shape: tuple[int, ...], count: int, rng: np.random.Generator
) -> np.ndarray:
    """`count` windows of `features` (C, H, W), which must hold at least one."""
    rows, columns = (rng.integers(features.shape[i] - shape[i] + 1, size=count) for i in (-2, -1))
    return cut_windows(features, rows, columns, shape)

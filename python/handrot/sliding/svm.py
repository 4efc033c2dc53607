"""A linear SVM whose training set can grow between fits."""

import numpy as np

from handrot.sliding._dual_descent import descend  # type: ignore[import-not-found, unused-ignore]

MOST_SWEEPS = 40
PASSES_A_SWEEP = 12
# A row this far from leaving its bound sits out until the next sweep over all rows.
SHRINKING_SLACK = 0.1


class LinearSvm:
    """Minimises |w|^2 / 2 + b^2 / 2 + sum(cost * hinge loss) over rows less their first mean.

    Centring makes the descent converge several times sooner on non-negative features, such as
    HOG, and leaves the bias little to do, so that regularising it costs nothing.
    """

    def __init__(self, width: int, capacity: int, rng: np.random.Generator) -> None:
        # The last column is the constant that carries the bias. Unused rows are never paged in.
        self._rows = np.empty((capacity, width + 1), np.float32)
        self._weights = np.zeros(width + 1, np.float32)
        self._labels, self._costs, self._squared_norms, self._duals = np.zeros((4, capacity))
        self._mean: np.ndarray | None = None
        self._count = self._prepared = 0
        self._rng = rng

    def add(self, features: np.ndarray, *, positive: bool, cost: float) -> None:
        """Append examples, (N, ...) with `width` values each."""
        added = slice(self._count, self._count + len(features))
        self._rows[added, :-1] = features.reshape(len(features), len(self._weights) - 1)
        self._rows[added, -1] = 1
        self._labels[added] = 1 if positive else -1
        self._costs[added] = cost
        self._count = added.stop

    def fit(self, tolerance: float = 0.1) -> tuple[np.ndarray, float]:
        """Weights and bias for uncentred features, starting from the last solution."""
        mean = self._prepare_new_rows()
        gradients = np.zeros(self._count)
        for _ in range(MOST_SWEEPS):
            active = np.arange(self._count)
            if self._descend(active, gradients) < tolerance:
                break
            for _ in range(PASSES_A_SWEEP):
                active = active[self._violations(active, gradients) > -SHRINKING_SLACK]
                if self._descend(active, gradients) < tolerance / 2:
                    break
        weights = self._weights[:-1].copy()
        return weights, float(self._weights[-1] - weights @ mean)

    def _prepare_new_rows(self) -> np.ndarray:
        new = slice(self._prepared, self._count)
        rows = self._rows[new]
        if self._mean is None:
            self._mean = rows[:, :-1].mean(0)
        rows[:, :-1] -= self._mean
        self._squared_norms[new] = np.einsum("ij,ij->i", rows, rows)
        self._prepared = self._count
        return self._mean

    def _descend(self, active: np.ndarray, gradients: np.ndarray) -> float:
        """One pass in random order. Returns the largest violation of optimality."""
        problem = (self._rows, self._labels, self._costs, self._squared_norms)
        order = self._rng.permutation(active).astype(np.int64)
        descend(*problem, order, self._duals, self._weights, gradients)
        return float(self._violations(active, gradients).max(initial=0))

    def _violations(self, active: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """How hard each dual is pulled away from where it is; negative when a bound holds it."""
        duals, gradient = self._duals[active], gradients[active]
        at_ceiling = duals == self._costs[active]
        return np.where(duals == 0, -gradient, np.where(at_ceiling, gradient, np.abs(gradient)))

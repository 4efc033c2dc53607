import numpy as np
import pytest
from sklearn.svm import SVC, LinearSVC

from handrot.sliding.svm import LinearSvm


def overlapping_classes(count, width, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.where(np.arange(count) < count // 3, 1, -1)
    features = rng.random((count, width)) + 0.08 * labels[:, None] * rng.normal(size=width)
    return features.astype(np.float32), labels


def objective(weights, bias, features, labels, cost):
    return (
        weights @ weights / 2 + cost * np.maximum(0, 1 - labels * (features @ weights + bias)).sum()
    )


def filled(features, labels, cost, seed=0):
    svm = LinearSvm(features.shape[1], 1000, np.random.default_rng(seed))
    svm.add(features[labels > 0], positive=True, cost=cost)
    svm.add(features[labels < 0], positive=False, cost=cost)
    return svm


@pytest.mark.parametrize("width", [5, 32, 75])
@pytest.mark.parametrize("cost", [0.02, 1.0])
def test_reaches_the_objective_of_liblinear(width, cost):
    features, labels = overlapping_classes(600, width)
    features -= features.mean(0)
    weights, bias = filled(features, labels, cost).fit(tolerance=1e-3)
    peer = LinearSVC(C=cost, loss="hinge", tol=1e-6, max_iter=10**6).fit(features, labels)

    def with_bias_term(w, b):
        return objective(w, b, features, labels, cost) + b**2 / 2

    expected = with_bias_term(peer.coef_[0], peer.intercept_[0])
    assert with_bias_term(weights, bias) == pytest.approx(expected, rel=1e-3)


def test_default_tolerance_is_near_the_svm_with_a_free_bias():
    features, labels = overlapping_classes(900, 60)
    weights, bias = filled(features, labels, 0.5).fit()
    peer = SVC(C=0.5, kernel="linear").fit(features, labels)
    expected = objective(peer.coef_[0], peer.intercept_[0], features, labels, 0.5)
    assert objective(weights, bias, features, labels, 0.5) == pytest.approx(expected, rel=0.02)


def test_adding_rows_after_a_fit_equals_fitting_them_together():
    features, labels = overlapping_classes(900, 40)
    grown = filled(features[:600], labels[:600], 0.5)
    grown.fit()
    grown.add(features[600:], positive=False, cost=0.5)
    together = objective(*filled(features, labels, 0.5).fit(1e-3), features, labels, 0.5)
    assert objective(*grown.fit(1e-3), features, labels, 0.5) == pytest.approx(together, rel=5e-3)


def test_the_seed_fixes_the_result():
    features, labels = overlapping_classes(300, 20)
    first, second = (filled(features, labels, 1.0, seed=3).fit() for _ in range(2))
    np.testing.assert_array_equal(first[0], second[0])

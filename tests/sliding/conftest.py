import numpy as np
import pytest

from handrot import HogDetector
from handrot.sliding import training
from sliding_scenes import clutter, crops, every_positive_view


@pytest.fixture(scope="module", autouse=True)
def small_training_sets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, "RANDOM_NEGATIVES", 1000)
        patch.setattr(training, "POSITIVE_VIEWS", 400)
        patch.setattr(training, "_SMALLEST_VIEWS", 300)
        yield


@pytest.fixture(scope="session")
def scenes():
    rng = np.random.default_rng(1)
    return [clutter(rng) for _ in range(12)]


@pytest.fixture(scope="session")
def signs():
    return crops(np.random.default_rng(0))


@pytest.fixture(scope="module")
def sign_detector(signs, scenes):
    with every_positive_view():
        return HogDetector.train(signs, scenes, mining_rounds=2, progress=False)

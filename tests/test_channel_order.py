import numpy as np
import pytest

from handrot.channel_order import bgr_evidence, looks_bgr
from handrot.images import find_images, to_rgb


def test_a_swap_reverses_the_evidence(scene):
    assert bgr_evidence(scene) == pytest.approx(-bgr_evidence(scene[..., ::-1]), abs=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (3, 500), (200, 300)])
@pytest.mark.parametrize("brightest", [0, 255])
def test_grey_pictures_give_no_evidence(shape, brightest):
    grey = np.random.default_rng(0).integers(0, brightest + 1, (*shape, 1), np.uint8)
    assert bgr_evidence(np.broadcast_to(grey, (*shape, 3))) == pytest.approx(0, abs=1e-3)


def test_most_film_frames_are_told_apart(shared_data):
    images = [to_rgb(path) for path in find_images(shared_data / "oxford/validation_dataset")[::4]]
    assert np.mean([looks_bgr(image) for image in images]) < 0.05
    assert np.mean([looks_bgr(image[..., ::-1]) for image in images]) > 0.8

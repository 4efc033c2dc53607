from dataclasses import replace

import numpy as np
import pytest

from hand_checks import assert_found
from handrot import Detector
from handrot.demo import draw_scene
from handrot.pipeline import PRESETS, build_pipeline, propose
from handrot.pipeline.regions import doubtful_regions


@pytest.mark.parametrize("seed", range(30))
def test_regions_cover_every_doubtful_window_once(seed):
    random = np.random.default_rng(seed)
    height, width = 32 * random.integers(12, 30, 2)
    logits = np.full((-(-height // 64) * 4, -(-width // 64) * 4), -6, np.float32)
    rows, columns = (random.integers(side // 16, size=seed % 4) for side in (height, width))
    logits[rows, columns] = -2
    covered = np.zeros((height, width), int)
    for region in doubtful_regions(logits, height, width):
        assert all(end % 32 == 0 for part in region for end in (part.start, part.stop))
        covered[region] += 1
    assert covered.max() == min(1, len(rows)) and covered[16 * rows, 16 * columns].all()


def test_doubt_everywhere_asks_for_the_whole_canvas():
    assert doubtful_regions(np.zeros((32, 40), np.float32), 480, 640) is None


@pytest.fixture
def scanned(monkeypatch):
    """The pixels of each scan."""
    areas, score_levels = [], propose.score_levels

    def counting(engine, windows, canvases, mirrored):
        areas.append(canvases[0, 0].numel())
        return score_levels(engine, windows, canvases, mirrored)

    monkeypatch.setattr(propose, "score_levels", counting)
    return areas


def test_a_small_hand_beside_a_large_one_is_found_with_less_scanning(detector, scanned):
    boxes = [(150, 300, 130, 185, 10), (540, 90, 32, 46, -30)]
    assert_found(detector.detect(draw_scene(boxes, (640, 480))), boxes, degrees=30)
    assert sum(scanned) < 640 * 480


def test_a_picture_of_small_hands_is_scanned_whole(detector):
    scene = draw_scene(
        [(100 + 140 * n, 90 + 100 * n, 21, 30, 20 * n) for n in range(4)], (640, 480)
    )
    pipeline = detector.pipeline()
    search = replace(detector.search, preset=replace(PRESETS["balanced"], guided=False))
    whole = build_pipeline(pipeline.file, None, search, "cpu", 1).find(scene, "rgb", 0.4)
    assert len(whole) > 1
    np.testing.assert_array_equal(detector.detect(scene).boxes, whole.boxes)


def test_min_hand_size_scans_everything(scanned):
    Detector(min_hand_size=24).detect(draw_scene([(150, 300, 130, 185, 10)], (640, 480)))
    assert max(scanned) == 640 * 480

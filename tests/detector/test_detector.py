import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count, islice

import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image

import handrot
from hand_checks import assert_found, assert_same
from handrot import Detector, ImageError
from handrot.cli import main
from handrot.demo import DEMO_HANDS, draw_hand, draw_scene
from handrot.pipeline import canvas

MODELS = ["fast", "balanced", "accurate"]


@pytest.fixture(scope="module")
def detectors():
    return {model: Detector(model, threads=1) for model in MODELS}


@pytest.mark.parametrize("model", MODELS)
def test_finds_the_drawn_hands(detectors, scene, model):
    hands = detectors[model].detect(scene)
    assert_found(hands, DEMO_HANDS, degrees=10)
    assert (np.diff(hands.score) <= 0).all()


@pytest.mark.parametrize("degrees", range(-150, 181, 30))
def test_angle_around_the_circle_on_a_photograph(detector, degrees):
    photo, box = skimage.data.rocket().copy(), (200, 200, 90, 130, degrees)
    draw_hand(photo, box)
    assert_found(detector.detect(photo)[:1], [box], degrees=12)


def test_forms_of_one_picture_agree(fast_detector, scene, tmp_path):
    Image.fromarray(scene).save(path := tmp_path / "scene.PNG")
    expected = fast_detector.detect(scene)
    for form in (path, path.read_bytes(), scene / 255, torch.tensor(scene).permute(2, 0, 1)):
        assert_same(fast_detector.detect(form), expected)
    assert_same(fast_detector.detect(scene[..., ::-1], color="bgr"), expected)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (33, 31), (240, 320)])
def test_blank_pictures_have_no_hands(detectors, model, shape):
    hands = detectors[model].detect(np.zeros(shape, np.uint8))
    assert len(hands) == 0 and hands.center.shape == (0, 2)


def test_a_forgotten_bgr_gives_the_same_hands(detector):
    photo = skimage.data.rocket().copy()
    draw_hand(photo, (200, 200, 90, 130, 30))
    assert_same(detector.detect(photo[..., ::-1]), detector.detect(photo))
    frames = [photo] * 2
    for bgr, rgb in zip(detector.track(frames, color="bgr"), detector.track(frames), strict=True):
        assert_same(bgr, rgb)


def test_works_after_bad_input(detector, scene):
    for bad, error in [(b"junk", ImageError), (None, TypeError), ("none.jpg", FileNotFoundError)]:
        with pytest.raises(error):
            detector.detect(bad)
    assert_found(detector.detect(scene), DEMO_HANDS)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "quick"},
        {"preset": "fast"},
        {"threshold": 40},
        {"threshold": float("nan")},
        {"proposals": "yolo"},
        {"device": "gpu"},
        {"threads": 0},
        {"max_hands": 1.5},
        {"min_hand_size": -1},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Detector(**options)


@pytest.mark.parametrize("model", MODELS)
def test_threshold_only_filters(model):
    photo, detector = skimage.data.astronaut()[::2, ::2].copy(), Detector(model, threshold=0)
    draw_hand(photo, (190, 150, 40, 58, 30))
    everything = detector.detect(photo)
    for detector.threshold in (0.05, 0.4, 0.7):
        assert_same(detector.detect(photo), everything[everything.score >= detector.threshold])


def test_max_hands_keeps_the_best(detector, scene):
    assert_same(Detector(max_hands=2).detect(scene), detector.detect(scene)[:2])


@pytest.mark.parametrize("model", ["balanced", "accurate"])
def test_a_crowd_is_not_cut_short(detectors, model):
    boxes = [(70 + 120 * x, 60 + 150 * y, 52, 74, 9 * x - 40) for x in range(10) for y in range(6)]
    assert_found(detectors[model].detect(draw_scene(boxes, (1220, 930))), boxes, degrees=30)


@pytest.mark.parametrize("model", MODELS)
def test_touching_hands_stay_apart(detectors, model):
    boxes = [(288, 208, 90, 130, 40), (352, 272, 90, 130, 50)]
    assert_found(detectors[model].detect(draw_scene(boxes)), boxes)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("side", [64, 224, 900])
def test_a_tight_crop(detectors, model, side):
    box = (side / 2, side / 2, side * 0.48, side * 0.7, 20)
    assert_found(detectors[model].detect(draw_scene([box], (side, side))), [box])


@pytest.mark.parametrize("options", [{"model": "accurate"}, {"model": "fast", "min_hand_size": 40}])
def test_a_small_hand_in_a_large_photo(options):
    box = (2900, 1100, 33, 46, -60)
    assert_found(Detector(**options).detect(draw_scene([box], (4000, 3000))), [box])


def test_enlarging_past_the_pixel_limit_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        Detector(min_hand_size=5).detect(np.zeros((6000, 6000, 3), np.uint8))


def test_tiles_find_hands_on_their_seams(detector, monkeypatch):
    monkeypatch.setattr(canvas, "TILE", 448)
    boxes = [(192, 192, 70, 100, 30), (384, 300, 70, 100, -100), (576, 100, 60, 86, 0)]
    assert_found(detector.detect(draw_scene(boxes)), boxes)


def test_the_native_ops_are_called(detector, scene):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        detector.detect(scene)
    names = ["score_windows", "nms", "upright_patches", "derotate"]
    assert {f"handrot::{name}" for name in names} <= {event.name for event in profile.events()}


@pytest.mark.parametrize("threads", [1, 3])
def test_detect_many_is_lazy_and_ordered_when_the_frame_is_refilled(threads):
    def refilled():
        frame = np.empty((240, 320, 3), np.uint8)
        for step in count():
            frame[:] = draw_scene([(80 + 25 * step, 110, 60, 86, 0)], (320, 240))
            yield frame

    found = islice(Detector("fast", threads=threads).detect_many(refilled()), 6)
    np.testing.assert_allclose([hands.center[0, 0] for hands in found], range(80, 230, 25), atol=8)


@pytest.mark.parametrize("threads", [1, 3])
def test_detect_many_raises_in_the_bad_images_turn(scene, threads):
    results = Detector("fast", threads=threads).detect_many([scene, scene, b"junk", scene])
    assert [len(next(results)), len(next(results))] == [3, 3]
    with pytest.raises(ImageError):
        next(results)


def test_one_image_is_not_taken_for_many(detector, scene):
    for one in ("photo.jpg", scene):
        with pytest.raises(TypeError, match="several images"):
            detector.detect_many(one)


def test_threads_share_a_detector(scene):
    detector, before = Detector("fast", threads=2), torch.get_num_threads()
    images = [scene[: 480 - 20 * n, 10 * n :] for n in range(6)] * 4
    with ThreadPoolExecutor(4) as pool:
        for image, hands in zip(images, pool.map(detector.detect, images), strict=True):
            assert_same(hands, detector.detect(image))
    assert torch.get_num_threads() == before


def test_torch_defaults_do_not_change_the_result(detector, scene):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            hands = Detector().detect(scene)
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(hands, detector.detect(scene))


def test_demo_keeps_an_earlier_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["demo"]) == main(["demo"]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"handrot-demo.png", "handrot-demo-2.png"}
    assert "Hands: 3" in capsys.readouterr().out


def test_public_names_are_listed_and_resolve():
    code = "import handrot; print(*dir(handrot)); handrot.tracking.Tracker"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"Detector", "Hands", "HogDetector", "ops", "tracking"} <= set(names)
    assert "importlib" not in names and all(getattr(handrot, name) for name in names)


def test_a_tight_box_stays_inside_the_picture(detector):
    scene = draw_scene([(25, 100, 80, 116, 10)], (240, 200))
    (hand,) = detector.detect(scene)
    left, top, right, bottom = hand.tight_xyxy.astype(int)
    assert hand.image_size == (240, 200) and left == 0 > hand.xyxy[0]
    assert scene[top:bottom, left:right].size

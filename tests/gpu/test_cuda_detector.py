"""`Detector(device="cuda")` against the CPU detector on the same unquantised weights."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from itertools import islice, repeat

import numpy as np
import pytest
import torch

import handrot
from gpu.stand_in import cuda_detector_on_host
from handrot.demo import draw_scene
from handrot.geometry import wrap_degrees
from handrot.images import ImageError, write_image
from handrot.networks import SHIPPED_LANDMARKS, SHIPPED_MODEL, LandmarkFile, ModelFile
from handrot.pipeline import canvas, presets
from handrot.pipeline.cuda import graphs, lookahead, patches, propose, runner
from handrot.pipeline.cuda.engine import FusedEngine
from handrot.pipeline.svm import SvmProposer

TWO_HANDS = draw_scene([(45, 60, 34, 50, -25), (115, 55, 32, 46, 110)], (160, 120))
ONE_HAND = draw_scene([(85, 60, 40, 58, 170)], (160, 120), seed=1)
TALL = draw_scene([(50, 70, 38, 54, 40)], (101, 143), seed=2)
BLANK = np.full((30, 40, 3), 115, np.uint8)


@cache
def weights():
    return replace(ModelFile.read(SHIPPED_MODEL), graphs={})


def on_cpu(preset="fast", **options):
    landmarks = replace(LandmarkFile.read(SHIPPED_LANDMARKS), graphs={})
    return handrot.Detector(weights(), preset=preset, landmarks=landmarks, **options)


@pytest.fixture
def on_cuda(cuda):
    @contextmanager
    def make(preset="fast", dtype=torch.float32, **options):
        with cuda_detector_on_host(dtype) if cuda == "host" else nullcontext():
            yield handrot.Detector(preset, device="cuda", **options)

    return make


@pytest.fixture
def device(cuda):
    return "cuda" if cuda == "gpu" else "cpu"


@pytest.fixture
def small_batches(monkeypatch):
    for module in (runner, propose):
        monkeypatch.setattr(module, "CANVAS_COUNTS", (1, 3))
    monkeypatch.setattr(patches, "PATCH_COUNTS", (2, 4))


def assert_same_hands(actual, expected, pixels=0.5, degrees=1.0, score=0.01):
    assert len(actual) == len(expected)
    actual, expected = (hands[np.argsort(hands.center[:, 0])] for hands in (actual, expected))
    np.testing.assert_allclose(actual.boxes[:, :4], expected.boxes[:, :4], atol=pixels)
    np.testing.assert_allclose(actual.score, expected.score, atol=score)
    np.testing.assert_allclose(actual.landmarks, expected.landmarks, atol=pixels)
    for axis in ("angle", "knuckle_angle"):
        error = wrap_degrees(getattr(actual, axis) - getattr(expected, axis))
        assert (abs(error) <= degrees).all()


def assert_alike(actual, expected):
    """For a canvas that is larger than the CPU's, and so has other grey around the picture."""
    assert_same_hands(actual, expected, pixels=4, degrees=8, score=0.06)


@pytest.mark.parametrize("preset", ["fast", "balanced", "accurate"])
def test_finds_the_hands_that_the_cpu_finds(on_cuda, preset):
    expected = on_cpu(preset).detect(TWO_HANDS)
    assert len(expected) == 2
    with on_cuda(preset) as detector:
        assert_alike(detector.detect(TWO_HANDS), expected)


@pytest.mark.parametrize("thorough", [False, True])
def test_equals_the_cpu_where_the_canvases_are_the_same(on_cuda, monkeypatch, thorough):
    preset = presets.Preset((160, 96), (0.05, 0.05), mirrored=thorough, second_pass=thorough)
    monkeypatch.setitem(presets.PRESETS, "fast", preset)
    expected = on_cpu().detect(TWO_HANDS)
    assert len(expected) >= 2
    with on_cuda() as detector:
        assert_same_hands(detector.detect(TWO_HANDS), expected)


def test_half_precision_changes_little(on_cuda):
    expected = on_cpu().detect(TWO_HANDS)
    with on_cuda(dtype=torch.float16) as detector:
        assert_same_hands(detector.detect(TWO_HANDS), expected, pixels=1, degrees=2)


def test_half_precision_has_room_for_the_landmark_network():
    """Measured on the starkest pictures, with the batch norms folded in as on a GPU."""
    peaks = []
    with cuda_detector_on_host():
        engine = FusedEngine(LandmarkFile.read(SHIPPED_LANDMARKS), "cpu", torch.float32)
        for layer in engine._model.modules():
            if not list(layer.children()):
                layer.register_forward_hook(lambda *call: peaks.append(call[2].abs().max()))
        for cell in (1, 8):
            noise = 255 * torch.randint(2, (1, 3, 128 // cell, 128 // cell), dtype=torch.uint8)
            engine.landmarks(noise.repeat_interleave(cell, 2).repeat_interleave(cell, 3))
    peaks += [weights.abs().max() for weights in engine._model.state_dict().values()]
    assert 6 < max(peaks) < torch.finfo(torch.float16).max / 50


@pytest.mark.parametrize("too_few", [None, "PROPOSALS_AHEAD", "HANDS_AHEAD"])
def test_looking_ahead_changes_no_result(on_cuda, cuda, monkeypatch, too_few):
    # A GPU sums float16 in another order for another number of patches.
    limits = (0.1, 0.2, 0.002) if cuda == "host" else ()
    if too_few:
        monkeypatch.setattr(lookahead, too_few, 1)
    with on_cuda() as detector:
        actual = detector.detect(TWO_HANDS)
        detector.pipeline().runner._lookahead = None
        assert len(actual) == 2
        assert_same_hands(actual, detector.detect(TWO_HANDS), *limits)


def test_patches_are_taken_in_parts_that_fit_the_graphs(on_cuda, monkeypatch):
    boxes = np.tile([[45, 60, 34, 50, -25], [115, 55, 32, 46, 110]], (2, 1))[:3]
    expected = on_cpu().detect(TWO_HANDS, boxes=boxes)
    monkeypatch.setattr(patches, "PATCH_COUNTS", (2, 4))
    monkeypatch.setattr(graphs, "MOST_PIXELS", 4 * 104 * 104)
    monkeypatch.setattr(graphs, "_BUFFER_BYTES", 3 * graphs.MOST_PIXELS)
    with on_cuda() as detector:
        assert_same_hands(detector.detect(TWO_HANDS, boxes=boxes), expected)


def test_shapes_past_the_last_graph_give_the_same_hands(on_cuda, monkeypatch, captures):
    monkeypatch.setattr(graphs, "MOST_GRAPHS", 0)
    with on_cuda("balanced") as detector:
        assert_alike(detector.detect(TWO_HANDS), on_cpu("balanced").detect(TWO_HANDS))
    assert not captures


def test_a_batch_of_one_size_keeps_its_order(on_cuda, captures):
    images = [ONE_HAND, TWO_HANDS, ONE_HAND]
    with on_cuda("balanced") as detector:
        results = list(detector.detect_many(images))
    assert captures[0] == "_scan_and_suppress"
    for actual, expected in zip(results, on_cpu("balanced").detect_many(images), strict=True):
        assert_alike(actual, expected)


def test_tiles_answer_for_their_own_part(on_cuda, monkeypatch, request):
    propose.tiles_of.cache_clear()
    request.addfinalizer(propose.tiles_of.cache_clear)
    monkeypatch.setattr(canvas, "TILE", 192)
    monkeypatch.setattr(canvas, "TILE_MARGIN", 32)
    monkeypatch.setattr(propose, "CANVAS_SIDES", (96, 128, 160, 192))
    expected = on_cpu().detect(TWO_HANDS)
    assert len(expected) == 2
    with on_cuda() as detector:
        assert_same_hands(detector.detect(TWO_HANDS), expected)


@pytest.mark.parametrize(
    ("room", "windows_a_proposal"),
    [(1, 1024), (4, 1), (128, 8)],
    ids=["too many proposals", "too many windows", "the best windows are enough"],
)
def test_a_crowd_is_given_more_room(on_cuda, monkeypatch, room, windows_a_proposal):
    for module in (runner, propose):
        monkeypatch.setattr(module, "USUAL_ROOM", room)
    monkeypatch.setattr(propose, "_WINDOWS_A_PROPOSAL", windows_a_proposal)
    expected = on_cpu().detect(TWO_HANDS)
    assert len(expected) == 2
    with on_cuda() as detector:
        assert_same_hands(detector.detect(TWO_HANDS), expected)
        blank, crowd = detector.detect_many([BLANK, TWO_HANDS])
    assert not blank
    assert_same_hands(crowd, expected)


def test_batches_of_mixed_sizes_keep_their_order(on_cuda, small_batches, device):
    images = [TWO_HANDS, TALL, ONE_HAND, BLANK, ONE_HAND, TWO_HANDS, BLANK]
    expected = list(on_cpu().detect_many(images))
    assert [len(hands) for hands in expected] == [2, 1, 1, 0, 1, 2, 0]
    images[4] = torch.from_numpy(ONE_HAND).permute(2, 0, 1).to(device)
    with on_cuda() as detector:
        for actual, wanted in zip(detector.detect_many(images), expected, strict=True):
            assert_alike(actual, wanted)
        assert list(detector.detect_many([])) == []


@pytest.mark.parametrize("as_tensor", [False, True])
def test_a_source_may_refill_its_frame(on_cuda, small_batches, device, as_tensor):
    def frames():
        frame = torch.empty(3, 120, 160, dtype=torch.uint8, device=device if as_tensor else "cpu")
        for scene in (TWO_HANDS, ONE_HAND):
            frame.copy_(torch.from_numpy(scene).permute(2, 0, 1))
            yield frame if as_tensor else frame.permute(1, 2, 0).numpy()

    with on_cuda() as detector:
        assert [len(hands) for hands in detector.detect_many(frames())] == [2, 1]


def test_a_bad_file_raises_in_its_turn(on_cuda, tmp_path):
    write_image(tmp_path / "good.png", ONE_HAND)
    with on_cuda() as detector:
        results = detector.detect_many([tmp_path / "good.png", b"not an image", TWO_HANDS])
        assert len(next(results)) == 1
        with pytest.raises(ImageError, match="not a JPEG"):
            next(results)
        assert len(detector.detect(ONE_HAND)) == 1


def test_detect_many_is_lazy(on_cuda, small_batches):
    with on_cuda() as detector:
        assert [len(hands) for hands in islice(detector.detect_many(repeat(BLANK)), 2)] == [0, 0]


def test_a_tensor_on_the_device_is_read_in_place(on_cuda, device):
    rgba = torch.zeros(120, 160, 4, dtype=torch.uint8, device=device).permute(2, 0, 1)
    rgba[:3] = torch.from_numpy(ONE_HAND).permute(2, 0, 1)
    with on_cuda() as detector:
        assert (
            detector.pipeline().runner.load(rgba, "rgb").images[0].pixels.data_ptr()
            == rgba.data_ptr()
        )
        assert_same_hands(detector.detect(rgba), detector.detect(ONE_HAND), 0, 0, 0)


def test_every_form_of_tensor_loads_as_on_the_cpu(on_cuda, device):
    rgb = torch.randint(256, (3, 5, 7), dtype=torch.uint8)
    forms = [rgb, rgb[0], rgb[:1], rgb / 255, (rgb / 255).half(), (rgb / 255).requires_grad_()]
    forms.append((rgb.int() * 257).to(torch.uint16))
    with on_cuda() as detector:
        for image in forms:
            for color in ("rgb", "bgr"):
                pixels = detector.pipeline().runner.load(image.to(device), color).images[0].pixels
                expected = handrot.images.to_rgb(image, color)
                np.testing.assert_array_equal(pixels.permute(1, 2, 0).cpu(), expected)


def test_bad_tensors_are_refused(on_cuda, device):
    bad = {
        "NaN": torch.full((3, 4, 4), torch.nan),
        "divide by 255": torch.full((3, 4, 4), 200.0),
        "empty": torch.zeros(3, 0, 4),
        "channels-last": torch.zeros(8, 8, 3),
        "ambiguous": torch.zeros(3, 4, 4, dtype=torch.int32),
    }
    with on_cuda() as detector:
        for message, image in bad.items():
            with pytest.raises(ImageError, match=message):
                detector.detect(image.to(device))
        assert len(detector.detect(torch.zeros(3, 1, 1, device=device))) == 0


def test_new_image_sizes_reuse_graphs(on_cuda, captures):
    with on_cuda() as detector:
        for width in range(30, 48, 3):
            detector.detect(np.zeros((width - 7, width, 3), np.uint8))
    assert captures == [
        "_scan_and_suppress",
        "_refiner_squares",
        "refiner_views",
        "_landmark_squares",
        "landmark_views",
    ]


def test_an_svm_proposer_feeds_the_refiner(on_cuda, monkeypatch):
    whole = SvmProposer.propose

    def best_few(*arguments):
        return whole(*arguments).take(slice(12))

    monkeypatch.setattr(SvmProposer, "propose", best_few)
    options = {"proposals": "hog-svm", "threshold": 0, "max_hands": 1}
    expected = on_cpu(**options).detect(ONE_HAND)
    assert len(expected) == 1
    with on_cuda(**options) as detector:
        assert_alike(detector.detect(ONE_HAND), expected)


def test_tracking(on_cuda):
    expected = list(on_cpu().track([ONE_HAND] * 3))[-1]
    with on_cuda() as detector:
        actual = list(detector.track([ONE_HAND] * 3))[-1]
    assert_same_hands(actual, expected)
    assert actual.track_id.tolist() == [1]


def test_threads_and_pickles(on_cuda):
    with on_cuda() as detector, ThreadPoolExecutor(2) as pool:
        copy = pickle.loads(pickle.dumps(detector))
        counts = pool.map(lambda image: len(copy.detect(image)), [TWO_HANDS, ONE_HAND] * 2)
        assert list(counts) == [2, 1, 2, 1]

"""The CUDA ops and detector beside their peers. Times include the launch from Python."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

import handrot
from handrot import ops
from handrot.benchmark.inputs import random_boxes, random_directions
from handrot.demo import draw_scene
from handrot.evaluation import evaluate
from handrot.formats import read_dataset

from .data import DATA, needs_data
from .test_ops import derotate_by_grid_sample, photo

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CALLS = 10


def finished(function):
    """Several calls and one wait, whose cost would otherwise flatter every ratio."""

    def run():
        for _ in range(CALLS):
            function()
        torch.cuda.synchronize()

    return run


@pytest.fixture
def gpu_race(race):
    def run(ours, peers=None, targets=None, per=1):
        peers = {name: finished(peer) for name, peer in (peers or {}).items()}
        return race(finished(ours), peers, targets, per=CALLS * per)

    return run


def against(value, limit, unit):
    return f"{value:.3g} {unit} [target: at most {limit}{'' if value <= limit else ', MISSED'}]"


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
class TestDerotate:
    @pytest.fixture
    def inputs(self, dtype, layout):
        features = torch.randn(2048, 256, 13, 13, dtype=dtype, device="cuda")
        return features.contiguous(memory_format=layout), random_directions(2048).to(features)

    def test_derotate_forward(self, gpu_race, report, inputs):
        peers = {
            "a copy": inputs[0].clone,
            "grid_sample": partial(derotate_by_grid_sample, *inputs),
        }
        seconds = gpu_race(partial(ops.derotate, inputs[0], inputs[1].float()), peers)
        report(against(seconds["handrot"] / seconds["a copy"], 1.25, "copies"))

    @pytest.mark.parametrize("gradients", ["features", "features and direction"])
    def test_derotate_with_backward(self, gpu_race, inputs, gradients):
        wanted = [x.requires_grad_() for x in inputs[: 1 if gradients == "features" else 2]]
        grad = torch.randn_like(inputs[0])

        def run(derotate):
            torch.autograd.grad(derotate(*inputs), wanted, grad)

        peers = {"grid_sample": partial(run, derotate_by_grid_sample)}
        gpu_race(partial(run, ops.derotate), peers, {"grid_sample": 4})


@pytest.mark.parametrize("spacing", ["spread", "clustered"])
@pytest.mark.parametrize("count", [2000, 20000])
def test_nms(gpu_race, count, spacing):
    peer = pytest.importorskip("torchvision").ops.nms
    inputs = *(x.cuda() for x in random_boxes(count, clustered=spacing == "clustered")), 0.5
    gpu_race(partial(ops.nms, *inputs), {"torchvision": partial(peer, *inputs)}, {"torchvision": 3})


@pytest.mark.parametrize("count", [2000, 20000])
def test_nms_rotated(gpu_race, count):
    gpu_race(partial(ops.nms_rotated, *(x.cuda() for x in random_boxes(count, rotated=True)), 0.5))


@pytest.mark.parametrize("channels", [1, 3])
def test_hog_an_image_of_32_at_1080p(gpu_race, report, channels):
    image = torch.from_numpy(photo(1920, 1080)).cuda().permute(2, 0, 1)[:channels]
    seconds = gpu_race(partial(ops.hog, image.repeat(32, 1, 1, 1), 8), per=32)
    report(against(seconds["handrot"] * 1e3, 0.05, "ms"))


@pytest.mark.parametrize("templates", [1, 8])
def test_score_windows(gpu_race, templates):
    shapes = (32, 31, 80, 107), (templates, 31, 6, 6), (templates,)
    inputs = [torch.rand(shape, device="cuda") for shape in shapes]
    gpu_race(partial(ops.score_windows, *inputs), {"conv2d": partial(F.conv2d, *inputs)})


def test_upright_patches(gpu_race):
    image = torch.from_numpy(photo(1000, 1000)).cuda().permute(2, 0, 1)
    boxes = random_boxes(256, rotated=True)[0] * torch.tensor([1, 1, 2.4, 2.4, 1])
    gpu_race(partial(ops.upright_patches, image, boxes.cuda(), 104))


@pytest.mark.parametrize("landmarks", [True, False], ids=["landmarks", "boxes"])
def test_balanced_one_frame(race, report, landmarks):
    detector = handrot.Detector(device="cuda", landmarks=landmarks)
    seconds = race(partial(detector.detect, draw_scene()))
    report(against(seconds["handrot"] * 1e3, 2, "ms"))


@pytest.mark.parametrize("landmarks", [True, False], ids=["landmarks", "boxes"])
def test_balanced_a_frame_in_batches(race, report, landmarks):
    detector = handrot.Detector(device="cuda", landmarks=landmarks)
    frames = [draw_scene(seed=seed) for seed in range(16)] * 64
    seconds = race(lambda: list(detector.detect_many(frames)), per=len(frames))
    report(against(seconds["handrot"] * 1e3, 0.25, f"ms, or {1 / seconds['handrot']:.0f} a second"))


@needs_data
def test_balanced_oxford_ap(report):
    samples = read_dataset(DATA / "oxford" / "test_dataset")

    def average_precision(device):
        found = handrot.Detector(device=device, threshold=0).detect_many(s.image for s in samples)
        return evaluate(samples, found).figures()["ap"]

    cpu, cuda = map(average_precision, ("cpu", "cuda"))
    report(f"AP {cuda:.1f}, {cpu:.1f} on the CPU: {against(abs(cuda - cpu), 0.5, 'apart')}")

"""What only a real GPU can show."""

import weakref

import numpy as np
import pytest
import torch

import handrot
from gpu.devices import NEEDS_GPU
from handrot import ops
from handrot.demo import draw_scene
from ops.inputs import directions, rotated_boxes, upright_boxes

pytestmark = [pytest.mark.gpu, NEEDS_GPU]

CALLS = {
    "hog": (lambda images: ops.hog(images, 8), lambda: [torch.rand(2, 3, 64, 80)]),
    "score_windows": (
        ops.score_windows,
        lambda: [torch.rand(1, 9, 20, 20), torch.rand(7, 9, 3, 3)],
    ),
    "nms_padded": (
        lambda boxes, scores: ops.nms_padded(boxes, scores, 0.4, 900),
        lambda: [upright_boxes(5000, 400)[None], torch.rand(1, 5000)],
    ),
    "nms_padded, rotated": (
        lambda boxes, scores: ops.nms_padded(boxes, scores, 0.4, 50),
        lambda: [rotated_boxes(200, 90).view(2, 100, 5), torch.rand(2, 100)],
    ),
    "box_iou_rotated": (ops.box_iou_rotated, lambda: [rotated_boxes(9, 30), rotated_boxes(7, 30)]),
    "upright_patches": (
        lambda image, boxes: ops.upright_patches(image, boxes, 16),
        lambda: [torch.rand(3, 50, 50), rotated_boxes(4, 50)],
    ),
    "derotate": (ops.derotate, lambda: [torch.rand(3, 64, 13, 13), directions(3)]),
    "derotate_backward": (
        lambda *inputs: torch.ops.handrot.derotate_backward(*inputs, "bilinear", True)[1],
        lambda: [*torch.rand(2, 3, 64, 13, 13), directions(3)],
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_graph_can_capture_each_op(name):
    """A launch on another stream, or a wait, would fail the capture or leave a stale result."""
    call, make_inputs = CALLS[name]
    inputs = [tensor.cuda() for tensor in make_inputs()]
    call(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = call(*inputs)
    for tensor, fresh in zip(inputs, make_inputs(), strict=True):
        tensor.copy_(fresh)
    graph.replay()
    assert torch.equal(result, call(*inputs))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
@pytest.mark.parametrize("name", CALLS)
def test_ops_follow_their_tensors_to_another_device(name):
    call, make_inputs = CALLS[name]
    inputs = make_inputs()
    first, second = (call(*(tensor.cuda(index) for tensor in inputs)) for index in (0, 1))
    assert second.device.index == 1 and torch.cuda.current_device() == 0
    assert torch.equal(first.cpu(), second.cpu())


def test_the_detector_waits_for_the_stream_that_makes_its_input():
    detector = handrot.Detector(device="cuda")
    scene = torch.from_numpy(draw_scene()).permute(2, 0, 1).cuda()
    expected, frame = len(detector.detect(scene)), torch.zeros_like(scene)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        assert len(detector.detect(frame.copy_(scene))) == expected > 0


def test_a_dropped_detector_frees_its_graphs_without_the_collector():
    detector = handrot.Detector(device="cuda")
    detector.detect(draw_scene())
    graphs = weakref.ref(detector.pipeline().runner._graphs)
    del detector
    assert graphs() is None


def test_new_image_sizes_take_no_more_memory_or_graphs(captures):
    detector, scene = handrot.Detector(device="cuda"), draw_scene(size=(900, 700))
    random = np.random.default_rng(0)

    def run(count):
        for height, width in random.integers((450, 650), (700, 900), (count, 2)):
            detector.detect(scene[:height, :width])
        return torch.cuda.memory_reserved()

    settled = run(100)
    assert run(300) <= settled + 64 * 2**20
    assert len(captures) <= 19

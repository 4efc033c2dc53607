"""Each op beside its fastest peer, and beside what the hardware allows."""

import ctypes
import hashlib
import importlib.util
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch
import torch.nn.functional as F

from handrot import ops
from handrot._opencv import cv2
from handrot.benchmark.inputs import random_boxes, random_directions
from ops import vlfeat


def build_peer(config, name, *options):
    """The library built from peers/NAME.cpp for this CPU, or None if it does not compile."""
    source = Path(__file__).parent / "peers" / f"{name}.cpp"
    command = ["c++", "-std=c++17", "-O3", "-march=native", "-shared", "-fPIC", source, *options]
    digest = hashlib.sha256(source.read_bytes() + repr(options).encode()).hexdigest()[:12]
    library = config.cache.mkdir("peers") / f"{name}-{digest}.so"
    try:
        if not library.exists():
            subprocess.run([*command, "-o", library], check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    return ctypes.CDLL(library)


@pytest.fixture(scope="module")
def dlib(pytestconfig):
    return build_peer(pytestconfig, "dlib_hog", "-DNDEBUG", "-ldlib")


@pytest.fixture(scope="module")
def fma_peak(pytestconfig):
    width = {"base": 16, "avx2": 32, "avx512": 64}[ops.instruction_set()]
    return build_peer(pytestconfig, "fma_peak", f"-DVECTOR_BYTES={width}", "-ffp-contract=fast")


def memory_limit(*tensors):
    """A copy, between buffers that already exist, that moves as many bytes as the tensors hold."""
    source = torch.zeros(sum(tensor.nbytes for tensor in tensors) // 8)
    return {"copy speed": partial(torch.zeros_like(source).copy_, source)}


def photo(width, height):
    """Turned copies: an enlargement is too smooth, and rows that repeat too predictable."""
    tile = skimage.data.astronaut()
    rows = [
        np.hstack([np.rot90(tile, row + column) for column in range(width // 512 + 1)])
        for row in range(height // 512 + 1)
    ]
    return np.ascontiguousarray(np.vstack(rows)[:height, :width])


@pytest.mark.parametrize(("width", "height"), [(640, 480), (1920, 1080)])
@pytest.mark.parametrize(
    ("pixels", "cell"),
    [("grey", 8), ("grey", 6), ("grey", 4), ("grey", 3), ("float", 8), ("colour", 8)],
)
def test_hog(race, dlib, width, height, pixels, cell):
    image = photo(width, height)
    if pixels != "colour":
        image = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)[..., None]
    unit = np.ascontiguousarray(image.transpose(2, 0, 1) / np.float32(255))
    if pixels == "float":
        image = image / np.float32(255)
    images = torch.from_numpy(image).permute(2, 0, 1)[None]
    arguments = (ctypes.c_long(height), ctypes.c_long(width), image[0, 0].nbytes, cell)
    if dlib:
        dlib.hog(ctypes.c_void_p(image.ctypes.data), *arguments)
    race(
        partial(ops.hog, images, cell),
        {
            "dlib": dlib and partial(dlib.hog, None, *arguments),
            "VLFeat": vlfeat.library() and partial(vlfeat.hog, unit, cell),
        },
        {"dlib": 6, "VLFeat": 25} if (pixels, cell) == ("grey", 8) else {"dlib": 4},
        memory_limit(images, ops.hog(images, cell)),
    )


@pytest.mark.parametrize(
    ("shape", "templates", "side", "layout", "target"),
    [
        ((31, 80, 107), 1, 6, "planar", 8),
        ((31, 80, 107), 8, 6, "planar", 1.5),
        ((31, 80, 107), 1, 6, "channels-last", None),
        ((31, 80, 107), 8, 6, "channels-last", None),
        ((31, 14, 18), 1, 6, "planar", None),
        ((64, 34, 42), 1, 3, "channels-last", None),
        ((64, 34, 42), 7, 3, "channels-last", None),
    ],
    ids=str,
)
def test_score_windows(race, fma_peak, threads, shape, templates, side, layout, target):
    features, bias = torch.rand(1, *shape), torch.rand(templates)
    weights = torch.randn(templates, shape[0], side, side)
    if layout == "channels-last":
        features = features.contiguous(memory_format=torch.channels_last)
    products = ops.score_windows(features, weights, bias).numel() * weights[0].numel()
    peak = (ctypes.c_long(products // threads), ctypes.c_float(0.5))
    race(
        partial(ops.score_windows, features, weights, bias),
        {"conv2d": partial(F.conv2d, features, weights, bias)},
        target and {"conv2d": target},
        {"peak FMA rate": fma_peak and partial(fma_peak.multiply_add, *peak)},
    )


@pytest.mark.parametrize("spacing", ["spread", "clustered"])
@pytest.mark.parametrize("count", [100, 2000, 20000])
def test_nms(race, count, spacing):
    boxes, scores = random_boxes(count, clustered=spacing == "clustered")
    peer = None
    if importlib.util.find_spec("torchvision"):
        from torchvision.ops import nms

        peer = partial(nms, boxes, scores, 0.5)
        assert torch.equal(ops.nms(boxes, scores, 0.5), peer())
    target = 8 if spacing == "spread" and count > 100 else 2
    race(
        partial(ops.nms, boxes, scores, 0.5),
        {"torchvision": peer},
        {"torchvision": target},
        memory_limit(boxes, scores),
    )


@pytest.mark.parametrize("spacing", ["spread", "clustered"])
@pytest.mark.parametrize("count", [2000, 20000])
def test_nms_rotated(race, count, spacing):
    boxes, scores = random_boxes(count, clustered=spacing == "clustered", rotated=True)
    rectangles = [((x, y), (w, h), angle) for x, y, w, h, angle in boxes.tolist()]
    race(
        partial(ops.nms_rotated, boxes, scores, 0.5),
        {"OpenCV": partial(cv2.dnn.NMSBoxesRotated, rectangles, scores.tolist(), 0, 0.5)},
        {"OpenCV": 30} if spacing == "spread" else None,
        memory_limit(boxes, scores),
    )


def derotate_by_grid_sample(features, direction):
    cos, sin = direction.unbind(1)
    zero = torch.zeros_like(cos)
    matrix = torch.stack([cos, -sin, zero, sin, cos, zero], 1).view(-1, 2, 3)
    grid = F.affine_grid(matrix, features.shape, align_corners=False)
    return F.grid_sample(features, grid, align_corners=False)


@pytest.mark.parametrize("passes", ["forward", "with backward"])
@pytest.mark.parametrize("layout", ["planar", "channels-last"])
@pytest.mark.parametrize(
    ("shape", "target"),
    [((256, 256, 13, 13), 12), ((32, 64, 7, 7), 4), ((2, 64, 13, 13), None)],
    ids=str,
)
def test_derotate(race, shape, target, layout, passes):
    features, direction = torch.randn(shape), random_directions(shape[0])
    if layout == "channels-last":
        features = features.contiguous(memory_format=torch.channels_last)
    grad = torch.randn_like(features)
    inputs = [tensor.requires_grad_(passes != "forward") for tensor in (features, direction)]

    def run(derotate):
        upright = derotate(*inputs)
        return upright if passes == "forward" else torch.autograd.grad(upright, inputs, grad)

    race(
        partial(run, ops.derotate),
        {"grid_sample": partial(run, derotate_by_grid_sample)},
        target and {"grid_sample": target},
        memory_limit(*[features] * (2 if passes == "forward" else 5)),
    )


@pytest.mark.parametrize("side", [100, 200, 400, 2000])
def test_upright_patches(race, side):
    """OpenCV samples the same box at full resolution, then shrinks it by averaging."""
    image = photo(4000, 3000)
    boxes = torch.tensor([[2000.0, 1500, side, side, 30]])
    matrix = cv2.getRotationMatrix2D((2000, 1500), 30, 1)
    matrix[:, 2] += (side / 2 - 2000, side / 2 - 1500)

    def by_opencv():
        turned = cv2.warpAffine(image, matrix, (side, side))
        return cv2.resize(turned, (104, 104), interpolation=cv2.INTER_AREA)

    tensor = torch.from_numpy(image).permute(2, 0, 1)
    race(
        partial(ops.upright_patches, tensor, boxes, 104),
        {"OpenCV": by_opencv},
        limits=memory_limit(torch.empty(3, side + 104, side, dtype=torch.uint8)),
    )


def scaled_job(name, scale):
    if name == "hog":
        image = torch.from_numpy(photo(1920, 1080 * scale)[..., 1].copy())
        return partial(ops.hog, image[None, None], 8)
    if name == "score_windows":
        return partial(
            ops.score_windows, torch.rand(1, 31, 80 * scale, 107), torch.rand(1, 31, 6, 6)
        )
    if name == "derotate":
        count = 256 * scale
        return partial(ops.derotate, torch.rand(count, 256, 13, 13), random_directions(count))
    boxes = random_boxes(20000 * scale, rotated=name != "nms", extent=1000 * scale**0.5)
    return partial(getattr(ops, name), *boxes, 0.5)


@pytest.mark.parametrize("name", ["hog", "score_windows", "nms", "nms_rotated", "derotate"])
def test_ten_times_the_job(race, name):
    race(scaled_job(name, 1), {"itself on ten times the job": scaled_job(name, 10)})
